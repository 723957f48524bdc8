"""torch.nn.GRU."""

import torch

from bench.peers._recurrent import Recurrent


class Operator(Recurrent):
    def __init__(self, keys: dict[str, str]) -> None:
        super().__init__(keys, torch.nn.GRU)
