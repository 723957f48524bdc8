"""What the resampling peers share."""

import torch
from torch.nn import functional


def sides(text: str) -> tuple[int, ...]:
    return tuple(int(side) for side in text.split("x"))


def resize(images: torch.Tensor, size: tuple[int, ...], antialias: bool = False) -> torch.Tensor:
    return functional.interpolate(images, size, mode="bilinear", antialias=antialias)
