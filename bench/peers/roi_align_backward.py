"""The kernel that autograd calls for torchvision's RoIAlign: it clears, then adds atomically."""

import torch
import torchvision  # noqa: F401 (it registers the operator)

from bench.peers._boxes import Pooling


class Operator(Pooling):
    features = "grad_output"

    def run(self, grad_output: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        sizes = *self.pooled, self.n, self.c, self.h, self.w
        gradient = torch.ops.torchvision._roi_align_backward(
            grad_output.to(rois.dtype), rois, self.scale, *sizes, self.sampling, self.aligned
        )
        return gradient.to(grad_output.dtype)
