"""torchvision's RoIAlign. It copies a channels-last input itself, and always writes NCHW."""

import math

import torch
import torchvision

from bench.peers import Inputs, Peer


def _log_uniform(count: int, low: float, high: float) -> torch.Tensor:
    return torch.empty(count, dtype=torch.float64).uniform_(math.log(low), math.log(high)).exp()


def draw_boxes(count: int, images: int, height: int, width: int, scale: float) -> torch.Tensor:
    """Rows of (image, x1, y1, x2, y2), as the head of bench/workloads.txt describes them."""
    side = _log_uniform(count, 4, 40 if scale <= 1 / 16 else 28)
    stretch = _log_uniform(count, 0.5, 2).sqrt()
    halves = torch.stack([side * stretch, side / stretch], dim=1) / 2
    extent = torch.tensor([width, height], dtype=torch.float64)
    centres = torch.rand(count, 2, dtype=torch.float64) * extent
    image = (torch.arange(count) * images // count).double()
    first, last = (centres - halves).clamp(min=0), (centres + halves).minimum(extent)
    return torch.cat([image[:, None], first / scale, last / scale], dim=1)


def _kernel_dtype(features: torch.Tensor) -> torch.dtype:
    """torchvision wants boxes in its input's dtype. It has no bf16, which autocast runs in f32."""
    return torch.float32 if features.dtype == torch.bfloat16 else features.dtype


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.pooled = tuple(int(bins) for bins in keys["pooled"].split("x"))
        self.scale = float(keys["scale"])
        self.sampling = int(keys["sampling"])
        self.aligned = keys["aligned"] == "1"

    def structure(self, inputs: Inputs) -> None:
        images, _, height, width = inputs["input"].shape
        boxes = draw_boxes(len(inputs["rois"]), images, height, width, self.scale)
        inputs["rois"].copy_(boxes.to(_kernel_dtype(inputs["input"])))

    def convert(self, inputs: Inputs) -> Inputs:
        return inputs | {"rois": inputs["rois"].to(_kernel_dtype(inputs["input"]))}

    def run(self, input: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        pooled = torchvision.ops.roi_align(
            input.to(rois.dtype), rois, self.pooled, self.scale, self.sampling, self.aligned
        )
        return pooled.to(input.dtype)
