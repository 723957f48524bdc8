"""An activation, and then a sum or a product."""

import torch
from torch.nn import functional

from bench.peers import Peer
from bench.peers._images import ACTIVATIONS


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        # The shared ones work in place, which would overwrite the input.
        self.activate = (ACTIVATIONS | {"relu": torch.relu, "silu": functional.silu})[keys["act"]]
        self.combine = torch.mul if keys["op"] == "multiply" else torch.add

    def run(self, input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return self.combine(self.activate(input), other)
