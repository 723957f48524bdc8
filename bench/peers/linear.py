"""The linear layer, on cuBLAS or PyTorch's CPU BLAS."""

import torch

from bench.peers import Peer


class Operator(Peer):
    def run(self, input: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(input, weight)
