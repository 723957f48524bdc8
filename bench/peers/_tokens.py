"""What the peers of a transformer's block share."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.peers import Form, Inputs, Peer
from bench.peers._images import ACTIVATIONS


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> torch.Tensor:
    """On [batch, tokens, heads, width]. The result lies in that order where a fused kernel ran."""
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(*heads_first, **options).transpose(1, 2)


def with_each_backend(form: Form) -> dict[str, Form]:
    """Each backend in turn goes first, and the others take what it declines."""
    backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]
    rest = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

    def preferring(order: list[SDPBackend]) -> Form:
        def run(**inputs: torch.Tensor) -> torch.Tensor:
            with sdpa_kernel(order + rest, set_priority=True):
                return form(**inputs)

        return run

    if not torch.cuda.is_available():
        return {}
    return {"cudnn": preferring(backends), "flash": preferring(backends[::-1])}


class RowNorm(Peer):
    def __init__(self, keys: dict[str, str]) -> None:
        self.eps = float(keys["eps"])
        self.activate = ACTIVATIONS[keys["act"]]
        self.add, self.gives_sum = keys["add"], keys["sum"] == "1"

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
    ) -> Any:
        total = input + addend if self.add == "before" else input
        output = self.activate(self.normalise(total, gamma, beta))
        if self.add == "after":
            return output + addend
        return (output, total) if self.gives_sum else output
