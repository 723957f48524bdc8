"""The convolution, on cuDNN or oneDNN."""

from typing import Any

import torch
from torch.nn import functional

from bench.peers import PLAIN, Form, Inputs, Peer
from bench.peers._images import ACTIVATIONS, MEMORY_FORMATS


class Operator(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.kernel, self.stride, self.padding, end, self.dilation = (
            [int(side) for side in keys[key].split("x")]
            for key in ("kernel", "stride", "padding", "padding_end", "dilation")
        )
        self.border = None  # for uneven padding, which PyTorch's convolution does not take
        if end != self.padding:
            self.border, self.padding = (self.padding[1], end[1], self.padding[0], end[0]), [0, 0]
        self.groups, self.upsamples = int(keys["groups"]), keys["upsample"] == "1"
        self.act, self.add = keys["act"], keys["add"]
        self.memory_format = MEMORY_FORMATS[keys["layout"]]
        self.dtype = keys["dtype"]

    def structure(self, inputs: Inputs) -> None:
        """As in a trained model, the sums are about as large as the input."""
        inputs["weight"] *= max(inputs["weight"].shape[1:].numel(), 1) ** -0.5

    def convert(self, inputs: Inputs) -> Inputs:
        converted = {name: tensor.to(inputs["input"].dtype) for name, tensor in inputs.items()}
        weight = converted["weight"].contiguous(memory_format=self.memory_format)
        return converted | {"weight": weight}

    def in_dtype(self, dtype: torch.dtype, inputs: Inputs) -> torch.Tensor:
        """cuDNN would spend seconds on trying its kernels for a call that is made once."""
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            return super().in_dtype(dtype, inputs)

    def _source(self, input: torch.Tensor) -> torch.Tensor:
        x = functional.interpolate(input, scale_factor=2.0) if self.upsamples else input
        return functional.pad(x, self.border) if self.border else x

    def _finish(self, sums: torch.Tensor, addend: Any) -> torch.Tensor:
        result = ACTIVATIONS[self.act](sums + addend if self.add == "before" else sums)
        return result + addend if self.add == "after" else result

    def run(
        self, input: torch.Tensor, weight: torch.Tensor, bias: Any = None, addend: Any = None
    ) -> torch.Tensor:
        window = self.stride, self.padding, self.dilation, self.groups
        return self._finish(functional.conv2d(self._source(input), weight, bias, *window), addend)

    def _fused(self, input: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
        window = self.stride, self.padding, self.dilation, self.groups
        return torch.cudnn_convolution_relu(self._source(input), weight, bias, *window)

    def _product(
        self, input: torch.Tensor, weight: torch.Tensor, bias: Any = None, addend: Any = None
    ) -> torch.Tensor:
        pixels, (kh, kw) = self._source(input).permute(0, 2, 3, 1), self.kernel
        n, h, w, c = pixels.shape
        whole = pixels[:, : h // kh * kh, : w // kw * kw].reshape(n, h // kh, kh, w // kw, kw * c)
        rows = whole.transpose(2, 3).flatten(3)
        sums = functional.linear(rows, weight.permute(0, 2, 3, 1).flatten(1), bias)
        result = self._finish(sums.permute(0, 3, 1, 2), addend)
        return result.contiguous(memory_format=self.memory_format)

    def alternatives(self) -> dict[str, Form]:
        forms: dict[str, Form] = {}
        if self.device == "cuda" and (self.act, self.add) == ("relu", "none"):
            forms |= {} if self.dtype == "bf16" else {"fused": self._fused}
        tiles = self.kernel == self.stride != [1, 1] and self.dilation == [1, 1]
        if tiles and self.groups == 1 and not any(self.padding):
            forms["product"] = self._product
        return forms

    def compiled_forms(self) -> dict[str, Form]:
        """Coordinate descent has left the pass after the convolution several times too slow."""
        forms = {suffix: form for suffix, form in self.forms().items() if suffix != ":fused"}
        return forms | {suffix + PLAIN: form for suffix, form in forms.items()}
