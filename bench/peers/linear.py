"""The linear layer, on cuBLAS or PyTorch's CPU BLAS, with the clips as Gemma writes them."""

import torch
from torch.nn import functional

from bench.peers import Inputs, Peer
from bench.peers._images import ACTIVATIONS


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.activate = ACTIVATIONS[keys["act"]]
        self.spread = int(keys["in"]) ** 0.5

    def structure(self, inputs: Inputs) -> None:
        """Each bound is one value, which cuts off a few in a hundred."""
        for side, spread in (("input", 1), ("output", self.spread)):
            for name, value in ((f"{side}_min", -2), (f"{side}_max", 2.5)):
                if name in inputs:
                    inputs[name] = inputs[name].new_tensor(value * spread)

    def run(
        self,
        input: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None = None,
        **bounds: torch.Tensor,
    ) -> torch.Tensor:
        def clip(x: torch.Tensor, side: str) -> torch.Tensor:
            return torch.clamp(x, bounds[f"{side}_min"], bounds[f"{side}_max"]) if bounds else x

        return clip(self.activate(functional.linear(clip(input, "input"), weight, bias)), "output")
