"""torch.flip, which copies."""

import torch

from bench.peers import Peer


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.axes = [int(axis) for axis in keys["axes"].split(",")]

    def run(self, input: torch.Tensor) -> torch.Tensor:
        return torch.flip(input, self.axes)
