"""torch.nn.RNN."""

import functools

import torch

from bench.peers._recurrent import Recurrent


class Operator(Recurrent):
    def __init__(self, keys: dict[str, str]) -> None:
        super().__init__(keys, functools.partial(torch.nn.RNN, nonlinearity=keys["act"]))
