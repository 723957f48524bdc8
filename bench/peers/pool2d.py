"""PyTorch's pooling, which keeps its input's layout."""

import torch
from torch.nn import functional

from bench.peers import Form, Peer


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.is_mean = keys["mode"] == "mean"
        self.window = [
            [int(side) for side in keys[key].split("x")] for key in ("kernel", "stride", "padding")
        ]
        image = [int(keys["h"]), int(keys["w"])]
        if keys["whole"] == "1":
            self.window[:2] = image, image
        self.is_global = self.window[0] == image and not any(self.window[2])

    def run(self, input: torch.Tensor) -> torch.Tensor:
        pool = functional.avg_pool2d if self.is_mean else functional.max_pool2d
        return pool(input, *self.window)

    def alternatives(self) -> dict[str, Form]:
        reduce = torch.mean if self.is_mean else torch.amax
        return {"global": lambda input: reduce(input, (2, 3), True)} if self.is_global else {}
