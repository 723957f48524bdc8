"""LayerNorm between two permutations, which are free in NHWC; or spelled out, as SAM has it."""

import torch

from bench.peers import Form, Peer
from bench.peers._images import ACTIVATIONS, MEMORY_FORMATS


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.eps = float(keys["eps"])
        self.activate = ACTIVATIONS[keys["act"]]
        self.memory_format = MEMORY_FORMATS[keys["layout"]]

    def run(self, input: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
        pixels = input.permute(0, 2, 3, 1)
        normal = torch.nn.functional.layer_norm(pixels, gamma.shape, gamma, beta, self.eps)
        images = self.activate(normal).permute(0, 3, 1, 2)
        return images.contiguous(memory_format=self.memory_format)

    def _spelled_out(
        self, input: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor
    ) -> torch.Tensor:
        centred = input - input.mean(1, keepdim=True)
        normal = centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + self.eps)
        return self.activate(gamma[:, None, None] * normal + beta[:, None, None])

    def alternatives(self) -> dict[str, Form]:
        return {"sam": self._spelled_out} if self.memory_format == torch.contiguous_format else {}
