"""One strided copy from the views to f32 frames, then arithmetic in place."""

import torch

from bench.peers import Peer


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.factor = int(keys["factor"])
        self.symmetric = keys["encoding"] == "symmetric"
        self.to_bytes = keys["out"] == "u8"

    def run(self, input: torch.Tensor) -> torch.Tensor:
        (views, _, h, w), f = input.shape, self.factor
        pixels = input.view(views // (f * f), f, f, 3, h, w).permute(0, 4, 1, 5, 2, 3)
        levels = pixels.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        if self.symmetric:
            levels.clamp_(-1, 1).add_(1).mul_(127.5).round_()
        else:
            levels.mul_(255)
            if self.to_bytes:
                levels.clamp_(0, 255).round_()
        frames = levels.view(views // (f * f), h * f, w * f, 3)
        return frames.to(torch.uint8) if self.to_bytes else frames
