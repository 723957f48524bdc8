"""What the peers of a transformer's block share."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.peers import Form, Inputs, Peer
from bench.peers._images import ACTIVATIONS

BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> torch.Tensor:
    """On [batch, tokens, heads, width]. The result lies in that order where a fused kernel ran."""
    if q.dtype == torch.float64 and q.shape[2] > 1 and options.get("attn_mask") is None:
        # No fused kernel takes the reference, and all heads' scores may not fit the memory.
        heads = zip(*(each.split(1, 2) for each in (q, k, v)), strict=True)
        return torch.cat([attend(*head, **options) for head in heads], 2)
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*heads_first, **options).transpose(1, 2)


def with_backend(form: Form, name: str) -> Form:
    """That backend goes first, and the others take what it declines."""
    first = BACKENDS[name]
    order = [first, *(each for each in BACKENDS.values() if each != first), SDPBackend.MATH]

    def run(**inputs: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(order, set_priority=True):
            return form(**inputs)

    return run


class RowNorm(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.eps = float(keys["eps"])
        self.activate = ACTIVATIONS[keys["act"]]
        self.add, self.gives_sum = keys["add"], keys["sum"] == "1"
        self.is_sandwich = keys["sandwich"] == "1"

    def structure(self, inputs: Inputs) -> None:
        """Each bound is one value, which cuts off a few in a hundred."""
        for name, value in (("output_min", -3), ("output_max", 3.5)):
            if name in inputs:
                inputs[name] = inputs[name].new_tensor(value)

    def normalise(
        self, x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor | None
    ) -> torch.Tensor:
        raise NotImplementedError

    def convert(self, inputs: Inputs) -> Inputs:
        return {name: tensor.to(inputs["input"].dtype) for name, tensor in inputs.items()}

    def run(
        self,
        input: torch.Tensor,
        gamma: torch.Tensor,
        beta: torch.Tensor | None = None,
        addend: Any = None,
        branch_gamma: Any = None,
        **bounds: torch.Tensor,
    ) -> Any:
        if self.is_sandwich:
            input = self.normalise(input, branch_gamma, None)
        total = input + addend if self.add == "before" else input
        output = self.activate(self.normalise(total, gamma, beta))
        if self.add == "after":
            output = output + addend
        if bounds:
            output = torch.clamp(output, bounds["output_min"], bounds["output_max"])
        return (output, total) if self.gives_sum else output
