"""Converts the frames to f32, resizes, crops, normalises in one step, rounds and pads."""

import functools
from typing import Any

import torch

from bench.peers import Form, Inputs, Peer
from bench.peers import _image_libraries as libraries
from bench.peers._frames import Frames
from bench.peers._resize import resize

LIBRARIES = (":bytes", ":pillow", ":opencv")  # which torch.compile cannot improve


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.steps = Frames(keys)
        self.filter, self.antialias = keys["filter"], keys["antialias"] == "1"
        self.rounds = keys["round"] == "pillow"
        self.for_pillow = self.rounds and keys["format"] != "nv12"

    def convert(self, inputs: Inputs) -> Inputs:
        device = inputs["input"].device
        more: dict[str, Any] = {"constants": self.steps.constants().to(device, torch.float32)}
        if self.for_pillow and self.device == "cpu":
            more["images"] = libraries.to_images(inputs["input"].numpy())
        return inputs | more

    def _in_floats(
        self,
        order: torch.memory_format,
        input: torch.Tensor,
        constants: torch.Tensor,
        chroma: torch.Tensor | None = None,
        images: object = None,
    ) -> torch.Tensor:
        dtype = constants.dtype
        if chroma is None:
            x = self.steps.planes(input).to(dtype, memory_format=order)
        elif order == torch.channels_last:
            x = self.steps.planes(self.steps.from_nv12(input.to(dtype), chroma.to(dtype), 3))
        else:
            x = self.steps.from_nv12(input.to(dtype), chroma.to(dtype), 1)
        x = self.steps.crop(resize(x, self.steps.size, self.antialias, self.filter))
        return self.steps.finish(x.clamp(0, 255).round() if self.rounds else x, constants)

    def run(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self._in_floats(torch.channels_last, **inputs)

    def _in_bytes(self, input: torch.Tensor, constants: torch.Tensor, **_: Any) -> torch.Tensor:
        """As torchvision does on the CPU, with shorter coefficients than Pillow's."""
        x = resize(self.steps.planes(input), self.steps.size, self.antialias, self.filter)
        return self.steps.finish(self.steps.crop(x), constants)

    def alternatives(self) -> dict[str, Form]:
        forms: dict[str, Form] = {
            "planar": functools.partial(self._in_floats, torch.contiguous_format)
        }
        if self.device == "cpu" and self.for_pillow:
            forms |= {"bytes": self._in_bytes, "pillow": libraries.pillow_form(self.steps)}
        if self.device == "cpu" and (opencv := libraries.opencv_form(self.steps)):
            forms["opencv"] = opencv
        return forms

    def compiled_forms(self) -> dict[str, Form]:
        return {name: form for name, form in self.forms().items() if name not in LIBRARIES}

    def _by_pillow(self, input: torch.Tensor, constants: torch.Tensor) -> torch.Tensor:
        images = libraries.to_images(input.cpu().numpy())
        return libraries.pillow_form(self.steps)(images, constants.cpu()).to(input.device)

    def exact(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self._by_pillow(inputs["input"], inputs["constants"])

    def in_dtype(self, dtype: torch.dtype, inputs: Inputs) -> torch.Tensor:
        constants = self.steps.constants().to(inputs["input"].device, dtype)
        if self.for_pillow:
            return self._by_pillow(inputs["input"], constants)
        return self.run(**inputs, constants=constants)
