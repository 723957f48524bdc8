"""PyTorch's bilinear interpolation."""

import torch

from bench.peers import Peer
from bench.peers._resize import resize, sides


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.size = sides(keys["size"])
        self.antialias = keys["antialias"] == "1"

    def run(self, input: torch.Tensor) -> torch.Tensor:
        return resize(input, self.size, self.antialias)
