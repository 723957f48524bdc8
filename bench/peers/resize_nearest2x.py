"""Nearest-neighbour interpolation, which keeps its input's layout."""

import torch

from bench.peers import Peer


class Operator(Peer):
    def run(self, input: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.interpolate(input, scale_factor=2, mode="nearest")
