"""The isolated head's templates of the geometry, against plain loops and on synthetic features."""

import numpy as np
import pytest
import torch

from slrdeploy.training.drawn.clips import stage_inputs
from slrdeploy.training.models import templates
from slrdeploy.training.models.sign_network import IsolatedSigns, SignHead
from slrdeploy.training.models.templates import GeometryTemplates

STEPS, WIDTH = 4, 6


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fitted(signs):
    matcher = GeometryTemplates(STEPS, WIDTH, len(signs) + 1)
    matcher.fit_whitening(signs)
    for number, clips in enumerate(signs, 1):
        matcher.remember(number, clips)
    return matcher


def test_likeness_equals_plain_loops_with_another_square_root_of_the_covariance():
    signs = [torch.randn(count, STEPS, WIDTH) + torch.randn(STEPS, WIDTH) for count in (1, 3, 5)]
    clip, arrays = torch.randn(STEPS, WIDTH), [each.double().numpy() for each in signs]
    deviations = np.concatenate([each - each.mean(0) for each in arrays]).reshape(-1, WIDTH)
    covariance = np.cov(deviations.T, bias=True) + templates.LEAST_VARIANCE * np.eye(WIDTH)
    root, centre = np.linalg.cholesky(np.linalg.inv(covariance)), np.concatenate(arrays).mean((0, 1))

    def unit(vectors):
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    wanted = [0]
    for clips in arrays:
        template, own = unit(unit((clips - centre) @ root).mean(0)), unit((clip.numpy() - centre) @ root)
        matches = [
            [own[i] @ template[j] - templates.SHIFT_COST * abs(i - j) / STEPS for j in range(STEPS)]
            for i in range(STEPS)
        ]
        wanted.append(np.mean([*map(max, matches), *map(max, zip(*matches, strict=True))]))
    np.testing.assert_allclose(fitted(signs)(clip[None])[0], wanted, atol=1e-5)


def test_a_direction_in_which_one_signs_clips_differ_counts_for_little():
    """Two signs differ a little in one feature, and all clips differ a lot in another."""
    spread, apart = torch.tensor([0.02, 2, 0.02, 0.02, 0.02, 0.02]), 0.5 * torch.eye(WIDTH)[0]

    def clips(side):
        return side * apart + torch.randn(20, 1, WIDTH).expand(-1, STEPS, -1) * spread

    matcher = fitted([clips(1), clips(-1)])
    assert matcher(clips(1))[:, 1].min() > 0.8
    assert matcher(clips(-1))[:, 1].max() < -0.8


def test_a_sign_done_a_little_late_is_more_like_it_than_one_done_backwards():
    sign = torch.eye(STEPS, WIDTH)[None]
    late, backwards = sign[:, [0, 0, 1, 2]], sign.flip(1)
    same, shifted, reversed_ = fitted([sign, -sign])(torch.cat([sign, late, backwards]))[:, 1]
    assert same == pytest.approx(1)
    assert shifted > reversed_ + 0.1


@pytest.fixture
def head():
    return SignHead(IsolatedSigns(members=1, width=8, geometry_templates=True), classes=3)


@pytest.fixture
def drawn():
    """Two clips by each of three signers."""
    spec = IsolatedSigns().spec({"framing": "body"}, ["A", "B"])
    return [torch.from_numpy(stage_inputs(spec, 32, at)[""]["keypoints"]).unflatten(0, (2, 16)) for at in range(3)]


@torch.no_grad()
def test_the_geometry_chooses_among_the_signs_and_leaves_no_sign_its_probability(head, drawn):
    head.set_templates({1: drawn[0], 2: drawn[1]})
    with_geometry = head(drawn[1][0])[0].exp().tolist()
    head.geometry_templates = None
    without = head(drawn[1][0])[0].exp().tolist()
    assert with_geometry[0] == pytest.approx(without[0], abs=1e-6)
    assert with_geometry[2] > without[2] + 0.1


def test_new_clips_change_the_whitening_only_if_every_template_can_be_made_anew(head, drawn):
    first, second, third = drawn
    head.set_templates({1: first, 2: second})
    before = {name: value.clone() for name, value in head.geometry_templates.state_dict().items()}
    head.set_templates({2: third})
    assert torch.equal(head.geometry_templates.whitening, before["whitening"])
    assert (head.geometry_templates.means == before["means"]).flatten(1).all(1).tolist() == [True, True, False]
    head.set_templates({1: first, 2: third})
    assert not torch.equal(head.geometry_templates.whitening, before["whitening"])
