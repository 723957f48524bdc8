"""GroupNorm, then the activation. Eager PyTorch on CUDA copies NHWC to NCHW and back."""

import torch

from bench.peers import Peer
from bench.peers._images import ACTIVATIONS, MEMORY_FORMATS


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.groups = int(keys["groups"])
        self.eps = float(keys["eps"])
        self.activate = ACTIVATIONS[keys["act"]]
        self.memory_format = MEMORY_FORMATS[keys["layout"]]

    def run(self, input: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
        normal = torch.nn.functional.group_norm(input, self.groups, gamma, beta, self.eps)
        return self.activate(normal).contiguous(memory_format=self.memory_format)
