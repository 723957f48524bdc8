"""A copy in another type, after a multiply-add in f32 if there is one."""

import torch

from bench.peers import Peer
from bench.peers._images import DTYPES


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.dtype = DTYPES[keys["dtype"]]
        self.scale, self.shift = float(keys["scale"]), float(keys["shift"])

    def run(self, input: torch.Tensor) -> torch.Tensor:
        if input.dtype == torch.float64:
            return input * self.scale + self.shift
        if (self.scale, self.shift) == (1, 0):
            return input.to(self.dtype, copy=True)
        return (input.float() * self.scale + self.shift).to(self.dtype)
