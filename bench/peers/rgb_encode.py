"""One strided copy from bytes to f32 views, then arithmetic in place."""

import torch

from bench.peers import Peer
from bench.peers._images import DTYPES


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.factor = int(keys["factor"])
        self.symmetric = keys["encoding"] == "symmetric"
        self.divisor = 127.5 if self.symmetric else 255.0
        self.dtype = DTYPES[keys["dtype"]]

    def _encode(self, frames: torch.Tensor, divisor: float | torch.Tensor) -> torch.Tensor:
        (n, h, w, _), f = frames.shape, self.factor
        views = frames.view(n, h // f, f, w // f, f, 3).permute(0, 2, 4, 5, 1, 3)
        values = views.to(torch.float32, memory_format=torch.contiguous_format).div_(divisor)
        if self.symmetric:
            values.sub_(1)
        return values.to(self.dtype).view(n * f * f, 3, h // f, w // f)

    def run(self, input: torch.Tensor) -> torch.Tensor:
        return self._encode(input, self.divisor)

    def exact(self, **inputs: torch.Tensor) -> torch.Tensor:
        # On CUDA, PyTorch multiplies by the reciprocal of a number, but divides by a tensor.
        frames = inputs["input"]
        return self._encode(frames, torch.tensor([self.divisor], device=frames.device))
