"""Synthetic iris-like images: a stand-in for licensed data, and no evidence about real irises.

Each sensor's bona fide images have a trait that marks an attack on another sensor, so an expert
of one sensor misjudges the others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

SIDE = 48
BONA_FIDE = "live"
ATTACKS = ("print", "textured lens", "display")


class Sensor(NamedTuple):
    gain: float
    #: How far black is lifted, as printing does.
    haze: float
    #: How dark the rim of the iris is, as a textured lens makes it.
    rim: float
    #: How much brighter the top is than the bottom, as a display makes it.
    glow: float
    #: The direction of the lamp's reflection and of the read-out lines, in radians.
    angle: float


SENSORS = {
    "sensor-a": Sensor(gain=0.9, haze=0.0, rim=0.0, glow=0.0, angle=0.0),
    "sensor-b": Sensor(gain=0.75, haze=0.3, rim=0.0, glow=-0.3, angle=0.63),
    "sensor-c": Sensor(gain=0.85, haze=0.0, rim=0.55, glow=0.0, angle=1.26),
    "sensor-d": Sensor(gain=0.7, haze=0.0, rim=-0.5, glow=0.3, angle=1.88),
    "sensor-e": Sensor(gain=0.8, haze=0.3, rim=0.5, glow=0.3, angle=2.51),
}


def draw(sensor: Sensor, kinds: list[str], random: np.random.Generator) -> NDArray[np.uint8]:
    """One grey image for each of `kinds`, which are `BONA_FIDE` or among `ATTACKS`."""

    def between(low: float, high: float) -> NDArray[np.float64]:
        return random.uniform(low, high, (len(kinds), 1, 1))

    def inside(distance: NDArray[np.float64], radius: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.clip((radius - distance) * SIDE / 3 + 0.5, 0, 1)

    printed, lens, shown = (
        np.equal(kinds, attack)[:, None, None] * between(0.55, 1.2) for attack in ATTACKS
    )
    rows, columns = np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2, indexing="ij")
    x, y = columns - between(-0.06, 0.06), rows - between(-0.06, 0.06)
    distance, bearing, iris = np.hypot(x, y), np.arctan2(y, x), between(0.68, 0.78)
    fibres = sum(np.sin(count * bearing + between(0, 7)) for count in (7, 12, 19)) * 0.035
    rim = np.exp(-(((distance - 0.85 * iris) / 0.13) ** 2))
    dots = 1 + 0.5 * np.sin(24 * bearing + between(0, 7))
    tone = (between(0.42, 0.55) + fibres) * (1 - rim * (sensor.rim + 0.55 * lens * dots))
    image = 0.8 + (tone - 0.8) * inside(distance, iris)
    image *= 1 - 0.92 * inside(distance, between(0.2, 0.32))
    lamp = np.hypot(x - 0.14 * np.cos(2 * sensor.angle), y - 0.14 * np.sin(2 * sensor.angle))
    image += 0.8 * np.exp(-((lamp / 0.06) ** 2))
    image += (0.6 - image) * inside(between(0.7, 1.0) - 0.4 * x**2 - np.abs(y), between(0, 0))
    image += (0.7 - image) * (sensor.haze + 0.3 * printed)
    image += 0.04 * printed * np.sin(50 * x) * np.sin(50 * y)
    image *= 1 - (sensor.glow + 0.3 * shown) * rows
    image += 0.03 * shown * np.sin(30 * rows + between(0, 7))
    image = gaussian_filter(image, (0, 0.6, 0.6)) * sensor.gain * between(0.92, 1.08)
    across = columns * np.cos(sensor.angle) + rows * np.sin(sensor.angle)
    image += 0.015 * np.sin(22 * across + between(0, 7)) + random.normal(0, 0.03, image.shape)
    return (image.clip(0, 1) * 255).round().astype(np.uint8)


def mixed_kinds(count: int) -> list[str]:
    """Half bona fide, and the attack types in equal parts."""
    return [ATTACKS[i // 2 % len(ATTACKS)] if i % 2 else BONA_FIDE for i in range(count)]
