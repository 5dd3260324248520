"""Draws one person in one room."""

import cv2
import numpy as np

from slrdeploy.runtime.arrays import Array, Pixels

WIDTH, HEIGHT = 320, 240
_SUBPIXEL = 4
_FINGER_ANGLES = np.radians([-60, -20, -3, 13, 30])
_FINGER_LENGTHS = np.array([0.17, 0.2, 0.22, 0.2, 0.17])


class Signer:
    """The seed decides the body, skin, clothes, room, dominant hand and pace."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 1])
        self.speed = float(rng.uniform(0.8, 1.25))
        self._unit = HEIGHT * rng.uniform(0.29, 0.35)  # the shoulder width
        self._neck = np.array([WIDTH / 2, HEIGHT * 0.44]) + rng.uniform(-7, 7, 2)
        self._left_handed = rng.random() < 0.2
        self._reach, self._hand_size = rng.uniform(0.92, 1.08), rng.uniform(1.0, 1.2)
        tone = rng.random()
        self._skin = np.array([250, 215, 185]) * tone + np.array([135, 90, 60]) * (1 - tone)
        self._shirt = rng.uniform(10, 200, 3)
        while np.abs(self._shirt - self._skin).max() < 70:
            self._shirt = rng.uniform(10, 200, 3)
        self._long_sleeves = rng.random() < 0.6
        self._scene = self._room(rng)
        self._draw_body(rng)

    def draw(self, hands: Array) -> tuple[Pixels, Array]:
        """An image and its 27 keypoints, for the states of the dominant and the other hand."""
        image = self._scene.copy()
        points = np.ones((27, 3), np.float32)
        points[0, :2] = self._at(np.array([0, -0.52]))
        for state, is_left in ((hands[1], not self._left_handed), (hands[0], self._left_handed)):
            side = np.array([1 if is_left else -1, 1])  # The signer's left is the picture's right.
            shoulder, wrist = np.array([0.5, 0.0]), state[:2] * self._reach
            elbow = np.array([0.68 + 0.15 * wrist[0], 0.62 + 0.12 * wrist[1]])
            arm = self._at(np.array([shoulder, elbow, wrist]) * side)
            hand = self._at((wrist + self._fingers(state[2], state[3:])) * side)
            self._line(image, arm[0], arm[1], self._shirt * 0.8, 0.22)
            self._line(image, arm[1], arm[2], self._shirt * 0.7 if self._long_sleeves else self._skin * 0.9, 0.16)
            for color, extra in ((self._skin * 0.45, 0.03), (self._skin, 0.0)):
                for base, tip in zip(hand[1::2], hand[2::2], strict=True):
                    self._line(image, hand[0], base, color, 0.09 + extra)
                    self._line(image, base, tip, color, 0.04 + extra)
            points[1 if is_left else 2 : 7 : 2, :2] = arm
            root = 7 if is_left else 17
            points[root : root + 10, :2] = np.delete(hand, 1, axis=0)  # The thumb's base is not among the 27.
        return image, points

    def _fingers(self, tilt: float, stretch: Array) -> Array:
        """The wrist, then each finger's base and tip, relative to the wrist."""
        angles = np.radians(tilt) + _FINGER_ANGLES
        directions = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
        bases = directions * np.array([0.11, 0.19, 0.19, 0.19, 0.18])[:, None]
        tips = bases + directions * (_FINGER_LENGTHS * (1.1 * stretch - 0.1))[:, None]
        joints: Array = np.concatenate([np.zeros((1, 2)), np.stack([bases, tips], axis=1).reshape(10, 2)])
        return joints * self._hand_size

    @staticmethod
    def _room(rng: np.random.Generator) -> Array:
        corners = np.clip(rng.uniform(50, 220, 3) + rng.normal(0, 20, (2, 2, 3)), 0, 255)
        room = cv2.resize(corners.astype(np.uint8), (WIDTH, HEIGHT))
        for _ in range(rng.integers(0, 7)):
            corner = rng.integers(-20, (WIDTH, HEIGHT))
            opposite = corner + rng.integers(10, 90, 2)
            cv2.rectangle(room, corner.tolist(), opposite.tolist(), rng.uniform(30, 230, 3).tolist(), -1)
        return room

    def _draw_body(self, rng: np.random.Generator) -> None:
        def oval(x: float, y: float, across: float, down: float, color: Array) -> None:
            size = self._fixed(np.array([across, down]) * self._unit)
            centre = self._fixed(self._at(np.array([x, y])))
            cv2.ellipse(self._scene, centre, size, 0, 0, 360, color.tolist(), -1, cv2.LINE_AA, _SUBPIXEL)

        waist = rng.uniform(0.4, 0.55)
        torso = self._at(np.array([[-0.55, -0.08], [0.55, -0.08], [waist, 2.2], [-waist, 2.2]]))
        cv2.fillConvexPoly(self._scene, torso.astype(np.int32), self._shirt.tolist(), cv2.LINE_AA)
        hair = rng.uniform(10, 70) * np.array([1.3, 1.0, 0.8])
        oval(0, -0.15, 0.12, 0.16, self._skin * 0.8)
        oval(0, -0.64, 0.31, rng.uniform(0.32, 0.4), hair)
        oval(0, -0.55, 0.26, 0.34, self._skin * 0.9)
        for x in (-0.11, 0.11):
            oval(x, -0.5, 0.09, 0.08, self._skin)
            oval(x, -0.63, 0.08, 0.05, self._skin * 0.62)
            oval(x, -0.62, 0.045, 0.02, hair * 0.6)
            oval(x, -0.69, 0.07, 0.012, hair)
        oval(0, -0.57, 0.03, 0.1, self._skin)
        oval(0, -0.46, 0.055, 0.018, self._skin * 0.6)
        oval(0, -0.36, 0.09, 0.025, self._skin * np.array([0.65, 0.4, 0.4]))

    def _at(self, body_points: Array) -> Array:
        pixels: Array = self._neck + body_points * self._unit
        return pixels

    @staticmethod
    def _fixed(point: Array) -> tuple[int, int]:
        x, y = point.tolist()
        return round(x * 2**_SUBPIXEL), round(y * 2**_SUBPIXEL)

    def _line(self, image: Pixels, start: Array, end: Array, color: Array, width: float) -> None:
        thickness = max(round(width * self._unit), 1)
        cv2.line(image, self._fixed(start), self._fixed(end), color.tolist(), thickness, cv2.LINE_AA, _SUBPIXEL)
