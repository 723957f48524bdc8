"""LayerNorm of rows, with its residual."""

import torch

from bench.peers._tokens import RowNorm


class Operator(RowNorm):
    def normalise(
        self, x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor | None
    ) -> torch.Tensor:
        return torch.nn.functional.layer_norm(x, gamma.shape, gamma, beta, self.eps)
