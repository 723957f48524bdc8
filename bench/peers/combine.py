"""An activation, and then a sum or a product."""

import torch

from bench.peers import Peer
from bench.peers._images import OUT_OF_PLACE


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.activate = OUT_OF_PLACE[keys["act"]]
        self.combine = torch.mul if keys["op"] == "multiply" else torch.add

    def run(self, input: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return self.combine(self.activate(input), other)
