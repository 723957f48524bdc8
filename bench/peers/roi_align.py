"""torchvision's RoIAlign. It copies a channels-last input itself, and always writes NCHW."""

import torch
import torchvision

from bench.peers._boxes import Pooling


class Operator(Pooling):
    features = "input"

    def run(self, input: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        pooled = torchvision.ops.roi_align(
            input.to(rois.dtype), rois, self.pooled, self.scale, self.sampling, self.aligned
        )
        return pooled.to(input.dtype)
