"""PyTorch's two nearest-neighbour interpolations."""

import torch
from torch.nn import functional

from bench.peers import Peer
from bench.peers._resize import sides


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.size = sides(keys["size"])
        self.mode = {"floor": "nearest", "centre": "nearest-exact"}[keys["rule"]]

    def run(self, input: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(input, self.size, mode=self.mode)
