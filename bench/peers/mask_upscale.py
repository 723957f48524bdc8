"""The mask decoder's upscaling, with either of layer_norm2d's forms."""

import functools

import torch
from torch.nn import functional

from bench.peers import Form, Inputs, Peer, layer_norm2d
from bench.peers._images import MEMORY_FORMATS


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.norm = layer_norm2d.Operator(keys | {"act": "gelu"})
        self.memory_format = MEMORY_FORMATS[keys["layout"]]

    def structure(self, inputs: Inputs) -> None:
        """As in a trained model, each step's results are of the size of its inputs."""
        for name in ("conv1_weight", "conv2_weight"):
            inputs[name] *= len(inputs[name]) ** -0.5

    def convert(self, inputs: Inputs) -> Inputs:
        return inputs | {
            name: inputs[name].contiguous(memory_format=self.memory_format)
            for name in ("conv1_weight", "conv2_weight")
        }

    def _upscale(self, norm: Form, **t: torch.Tensor) -> torch.Tensor:
        x = functional.conv_transpose2d(t["input"], t["conv1_weight"], t["conv1_bias"], stride=2)
        x = norm(x + t["skip1"] if "skip1" in t else x, t["ln_gamma"], t["ln_beta"])
        x = functional.conv_transpose2d(x, t["conv2_weight"], t["conv2_bias"], stride=2)
        x = functional.gelu(x + t["skip0"] if "skip0" in t else x)
        return (t["hyper"] @ x.flatten(2)).unflatten(2, x.shape[2:]) if "hyper" in t else x

    def run(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self._upscale(self.norm.run, **inputs)

    def alternatives(self) -> dict[str, Form]:
        forms = self.norm.alternatives()
        return {name: functools.partial(self._upscale, norm) for name, norm in forms.items()}
