"""GELU in either form."""

import torch

from bench.peers import Peer


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.approximate = "tanh" if keys["form"] == "tanh" else "none"

    def run(self, input: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.gelu(input, approximate=self.approximate)
