"""The transposed convolution, on cuDNN or oneDNN."""

import torch
from torch.nn import functional

from bench.peers import Inputs, Peer
from bench.peers._images import ACTIVATIONS, MEMORY_FORMATS


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.activate = ACTIVATIONS[keys["act"]]
        self.memory_format = MEMORY_FORMATS[keys["layout"]]

    def convert(self, inputs: Inputs) -> Inputs:
        return inputs | {"weight": inputs["weight"].contiguous(memory_format=self.memory_format)}

    def run(self, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return self.activate(functional.conv_transpose2d(input, weight, bias, stride=2))
