"""Photographs for the tests of preprocess. They are read from scikit-image's package."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

Image = pytest.importorskip("PIL.Image")

NAMES = ("astronaut.png", "coffee.png", "chelsea.png", "rocket.jpg", "hubble_deep_field.jpg")


def photograph(name):
    """[h, w, 3] in RGB."""
    package = find_spec("skimage")
    if not package:
        pytest.skip("scikit-image has the photographs")
    return np.array(Image.open(Path(package.origin).parent / "data" / name).convert("RGB"))


def mosaic(h, w):
    """Of any size, and as sharp as its photograph."""
    tile = photograph("coffee.png")
    return np.tile(tile, (h // len(tile) + 1, w // tile.shape[1] + 1, 1))[:h, :w].copy()
