"""PyTorch's pixel_shuffle and pixel_unshuffle, with the result in the input's layout."""

import torch
from torch.nn import functional

from bench.peers import Peer
from bench.peers._images import MEMORY_FORMATS


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        is_inverse = keys["inverse"] == "1"
        self.shuffle = functional.pixel_unshuffle if is_inverse else functional.pixel_shuffle
        self.factor, self.memory_format = int(keys["factor"]), MEMORY_FORMATS[keys["layout"]]

    def run(self, input: torch.Tensor) -> torch.Tensor:
        return self.shuffle(input, self.factor).contiguous(memory_format=self.memory_format)
