"""The linear layer, on cuBLAS or PyTorch's CPU BLAS, with the clips as Gemma writes them."""

from typing import Any

import torch
from torch.nn import functional

from bench.peers import Inputs, Peer
from bench.peers._images import ACTIVATIONS, OUT_OF_PLACE

NORMS = {"layer": functional.layer_norm, "rms": functional.rms_norm}


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.activate = (OUT_OF_PLACE if keys["gate"] == "1" else ACTIVATIONS)[keys["act"]]
        self.add, self.gates = keys["add"], keys["gate"] == "1"
        self.norm, self.eps = NORMS.get(keys["norm"]), float(keys["eps"])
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
        addend: Any = None,
        gain: torch.Tensor | None = None,
        **bounds: torch.Tensor,
    ) -> torch.Tensor:
        def clip(x: torch.Tensor, side: str) -> torch.Tensor:
            low = bounds.get(f"{side}_min")
            return x if low is None else torch.clamp(x, low, bounds[f"{side}_max"])

        x = self.norm(input, input.shape[-1:], eps=self.eps) if self.norm else input
        sums = functional.linear(clip(x, "input"), weight, bias)
        if self.gates:
            first, second = clip(sums, "output").chunk(2, -1)
            result = self.activate(first) * second
        else:
            result = clip(self.activate(sums + addend if self.add == "before" else sums), "output")
        if gain is not None:
            result = result * gain
        return result + addend if self.add == "after" else result
