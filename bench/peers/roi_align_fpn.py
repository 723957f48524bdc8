"""The steps of torchvision's MultiScaleRoIAlign, which itself lacks `aligned`."""

import math

import torch
import torchvision
from torchvision.ops.poolers import LevelMapper

from bench.peers._boxes import Pooling


class Operator(Pooling):
    features = "level0"
    synchronises = True

    def __init__(self, keys: dict[str, str]) -> None:
        super().__init__(keys)
        size, finest = float(keys["canonical_size"]), round(-math.log2(self.scale))
        coarsest = finest + int(keys["levels"]) - 1
        self.assign = LevelMapper(finest, coarsest, size, int(keys["canonical_level"]))
        self.sides = (16 * self.scale * size / 224, 700 * self.scale * size / 224)

    def run(self, rois: torch.Tensor, **levels: torch.Tensor) -> torch.Tensor:
        assigned = self.assign([rois[:, 1:]])
        output = levels["level0"].new_zeros(len(rois), self.c, *self.pooled)
        for i in range(len(levels)):
            chosen = torch.where(assigned == i)[0]
            features = levels[f"level{i}"].to(rois.dtype)
            output[chosen] = torchvision.ops.roi_align(
                features, rois[chosen], self.pooled, self.scale / 2**i, self.sampling, self.aligned
            ).to(output.dtype)
        return output
