"""RMSNorm of rows, with its residual. PyTorch's has no beta."""

import torch

from bench.peers import Inputs
from bench.peers._tokens import RowNorm


class Operator(RowNorm):
    def structure(self, inputs: Inputs) -> None:
        super().structure(inputs)
        del inputs["beta"]

    def normalise(
        self, x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor | None
    ) -> torch.Tensor:
        return torch.nn.functional.rms_norm(x, gamma.shape, gamma, self.eps)
