"""Converts the frames to f32, resizes, normalises in one step, rounds and pads."""

import torch
from torch.nn import functional

from bench.peers import Form, Inputs, Peer
from bench.peers._images import DTYPES, MEMORY_FORMATS
from bench.peers._resize import resize, sides


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.size = height, width = sides(keys["size"])
        (top, left), canvas = sides(keys["offset"]), sides(keys["canvas"])
        self.padding = (left, canvas[1] - left - width, top, canvas[0] - top - height)
        self.fill = float(keys["fill"])
        self.antialias = keys["antialias"] == "1"
        self.reverses = keys["order"] == "bgr"
        self.dtype, self.format = DTYPES[keys["dtype"]], MEMORY_FORMATS[keys["layout"]]
        mean, std = (
            torch.tensor([float(x) for x in keys[key].split(",")], dtype=torch.float64).expand(3)
            for key in ("mean", "std")
        )
        self.affine = torch.stack([1 / (255 * std), -mean / std]).view(2, 3, 1, 1)

    def convert(self, inputs: Inputs) -> Inputs:
        return inputs | {"affine": self.affine.to(inputs["input"].device, torch.float32)}

    def _steps(self, input: torch.Tensor, affine: torch.Tensor, order: object) -> torch.Tensor:
        frames = input.permute(0, 3, 1, 2).to(affine.dtype, memory_format=order)
        x = resize(frames, self.size, self.antialias)
        x = torch.addcmul(affine[1], x.flip(1) if self.reverses else x, affine[0])
        x = x if affine.dtype == torch.float64 else x.to(self.dtype)
        x = functional.pad(x, self.padding, value=self.fill) if any(self.padding) else x
        return x.contiguous(memory_format=self.format)

    def run(self, input: torch.Tensor, affine: torch.Tensor) -> torch.Tensor:
        return self._steps(input, affine, torch.channels_last)

    def _planar(self, input: torch.Tensor, affine: torch.Tensor) -> torch.Tensor:
        return self._steps(input, affine, torch.contiguous_format)

    def alternatives(self) -> dict[str, Form]:
        return {"planar": self._planar}

    def in_dtype(self, dtype: torch.dtype, inputs: Inputs) -> torch.Tensor:
        return self.run(inputs["input"], self.affine.to(inputs["input"].device, dtype))
