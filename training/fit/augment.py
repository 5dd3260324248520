"""Random changes that leave a clip's glosses the same."""

import numpy as np
import torch
from torch import Tensor

from slrdeploy.runtime.arrays import Array
from slrdeploy.runtime.model.skeleton import STAMF_27, Skeleton
from slrdeploy.runtime.model.spec import Spec
from slrdeploy.runtime.pipeline.key_frames import interpolate_keypoints


def rescaled_times(frames: int, least: int, spec: Spec, amount: float, rng: np.random.Generator) -> Array:
    """Which frames to show: up to `amount` more or fewer, but `least` at least; an isolated clip keeps its count."""
    if spec.view.frames:
        first, last = rng.uniform(-amount / 2, amount / 2, 2) * frames + (0, frames - 1)
        return np.clip(np.linspace(first, last, frames).round(), 0, frames - 1).astype(int)
    count = max(round(frames * rng.uniform(1 - amount, 1 + amount)), least)
    return np.linspace(0, frames - 1, count).round().astype(int)


def mirror_keypoints(keypoints: Array, side: int, skeleton: Skeleton = STAMF_27) -> Array:
    """The keypoints that a pose network would find in the mirrored picture: left and right swap."""
    mirrored = keypoints[..., skeleton.mirrored, :].copy()
    mirrored[..., 0] = side - 1 - mirrored[..., 0]
    return mirrored


def key_frames(count: int, most: int, rng: np.random.Generator) -> list[int]:
    """Some of `count` frames, at a random stride of up to `most`. The first and the last are among them."""
    stride = int(rng.integers(most)) + 1
    return sorted({0, *range(rng.integers(stride), count, stride), count - 1})


def thin_keypoints(keypoints: Array, most: int, rng: np.random.Generator) -> Array:
    """As if pose had run only on key frames."""
    count = len(keypoints)
    keys = key_frames(count, most, rng)
    return keypoints if len(keys) == count else interpolate_keypoints(keypoints[keys], keys, np.zeros(count))


def between_key_frames(features: Tensor, is_key: Tensor) -> Tensor:
    """Features for all of a batch's frames, from those of its key frames, with which each clip begins and ends."""
    if len(features) == len(is_key):
        return features
    rows = torch.arange(len(is_key), device=is_key.device)
    keys, before = rows[is_key], is_key.cumsum(0) - 1
    after = before + ~is_key
    share = (rows - keys[before]) / (keys[after] - keys[before]).clamp(min=1)
    return features[before].lerp(features[after], share[:, None].to(features.dtype))


def jitter_keypoints(keypoints: Array, deviation: float, rng: np.random.Generator) -> Array:
    """Noise of `deviation` pixels on each point, and a slight slant and stretch of the whole clip."""
    if not deviation:
        return keypoints
    moved = keypoints.copy()
    moved[..., :2] = moved[..., :2] @ (np.eye(2) + rng.normal(0, 0.04, (2, 2)))
    moved[..., :2] += rng.normal(0, deviation, moved[..., :2].shape)
    return moved


def jitter_features(features: Tensor, lengths: Tensor, amount: float) -> Tensor:
    """Noise like INT8's: one part stays through a clip, as its background does, and one changes with each frame."""
    noise = [
        clip.std(0, correction=0) * (torch.randn_like(clip[:1]) + torch.randn_like(clip))
        for clip in features.detach().split(lengths.tolist())
    ]
    return features + amount * torch.cat(noise)


def color_change(count: int, amount: float, rng: np.random.Generator) -> Array:
    """`count` affine maps of RGB, [count, 4, 3], which vary brightness, contrast, saturation and tint."""
    gray = np.full((3, 3), 1 / 3)
    saturation, contrast = rng.uniform(1 - amount, 1 + amount, (2, count, 1, 1))
    matrix = contrast * (gray + saturation * (np.eye(3) - gray)) + rng.normal(0, amount / 6, (count, 3, 3))
    offset = 128 * (1 - matrix.sum(axis=1, keepdims=True)) + rng.uniform(-80, 80, (count, 1, 1)) * amount
    return np.concatenate([matrix, offset], axis=1, dtype=np.float32)


def recolor(pixels: Tensor, change: Tensor) -> Tensor:
    """Apply one map to each of the images [N, H, W, 3]."""
    with torch.autocast(pixels.device.type, enabled=False):
        return (
            torch.baddbmm(change[:, 3:], pixels.flatten(1, 2).float(), change[:, :3]).clamp(0, 255).view(pixels.shape)
        )
