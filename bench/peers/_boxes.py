"""Boxes as the head of bench/workloads.txt describes them, and the keys that pool them."""

import math

import torch

from bench.peers import Inputs, Peer


def _log_uniform(count: int, low: float, high: float) -> torch.Tensor:
    return torch.empty(count, dtype=torch.float64).uniform_(math.log(low), math.log(high)).exp()


def draw_corners(count: int, sides: tuple[float, float], extent: torch.Tensor) -> torch.Tensor:
    """Rows of (x1, y1, x2, y2) with their centres within `extent`, which is width and height."""
    side = _log_uniform(count, *sides)
    stretch = _log_uniform(count, 0.5, 2).sqrt()
    halves = torch.stack([side * stretch, side / stretch], dim=1) / 2
    centres = torch.rand(count, 2, dtype=torch.float64) * extent
    return torch.cat([centres - halves, centres + halves], dim=1)


def _kernel_dtype(features: torch.Tensor) -> torch.dtype:
    """torchvision wants boxes in its input's dtype. It has no bf16, which autocast runs in f32."""
    return torch.float32 if features.dtype == torch.bfloat16 else features.dtype


class Pooling(Peer):
    features: str  # an input that has the problem's dtype

    def __init__(self, keys: dict[str, str]) -> None:
        self.n, self.c, self.h, self.w = (int(keys[key]) for key in "nchw")
        self.pooled = tuple(int(bins) for bins in keys["pooled"].split("x"))
        self.scale = float(keys["scale"])
        self.sampling = int(keys["sampling"])
        self.aligned = keys["aligned"] == "1"
        self.sides = (4.0, 40.0 if self.scale <= 1 / 16 else 28.0)  # in cells

    def structure(self, inputs: Inputs) -> None:
        count = len(inputs["rois"])
        extent = torch.tensor([self.w, self.h], dtype=torch.float64)
        corners = draw_corners(count, self.sides, extent).clamp(min=0).minimum(extent.repeat(2))
        image = (torch.arange(count) * self.n // count).double()
        rows = torch.cat([image[:, None], corners / self.scale], dim=1)
        inputs["rois"].copy_(rows.to(_kernel_dtype(inputs[self.features])))

    def convert(self, inputs: Inputs) -> Inputs:
        return inputs | {"rois": inputs["rois"].to(_kernel_dtype(inputs[self.features]))}
