"""What the resampling peers share."""

import torch
from torch.nn import functional

from bench.peers import Peer


def sides(text: str) -> tuple[int, ...]:
    return tuple(int(side) for side in text.split("x"))


def resize(
    images: torch.Tensor,
    size: tuple[int, ...],
    antialias: bool = False,
    mode: str = "bilinear",
    corners: bool = False,
) -> torch.Tensor:
    return functional.interpolate(
        images, size, mode=mode, align_corners=corners, antialias=antialias
    )


class Resize(Peer):
    mode: str

    def __init__(self, keys: dict[str, str]) -> None:
        self.size = sides(keys["size"])
        self.antialias, self.corners = keys["antialias"] == "1", keys["corners"] == "1"

    def run(self, input: torch.Tensor) -> torch.Tensor:
        return resize(input, self.size, self.antialias, self.mode, self.corners)
