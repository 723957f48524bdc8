"""PyTorch's form of each operator, in a module of the operator's name with a class `Operator`."""

import importlib
from collections.abc import Callable

import torch

Inputs = dict[str, torch.Tensor]
Outputs = tuple[torch.Tensor, ...]
Form = Callable[..., torch.Tensor]

PLAIN = ":plain"  # ends the suffix of a form that is compiled without coordinate descent


class Peer:
    # Takes the converted inputs by name. This is what is timed, and in f64 it is the reference.
    run: Form
    device = "cpu"  # or "cuda"; it is set after __init__
    compiles = True  # whether torch.compile can trace it
    synchronises = False  # if so, neither a CUDA graph nor torch.compile can take it whole

    def __init__(self, keys: dict[str, str]) -> None:
        """Takes every key of the problem line."""

    def structure(self, inputs: Inputs) -> None:
        """Overwrites the inputs that must not be noise, with values that both sides can hold.

        It may also remove an optional operand, which neither side then gets.
        """

    def convert(self, inputs: Inputs) -> Inputs:
        """The same values in the form that PyTorch wants. This is not timed."""
        return inputs

    def alternatives(self) -> dict[str, Form]:
        """Other ways to write `run` that are faster somewhere, by name. All are timed."""
        return {}

    def forms(self) -> dict[str, Form]:
        """`run` and its alternatives, by the suffix of their contenders' names."""
        return {"": self.run} | {f":{name}": form for name, form in self.alternatives().items()}

    def compiled_forms(self) -> dict[str, Form]:
        """Those that are also timed under torch.compile."""
        return self.forms() if self.compiles and not self.synchronises else {}

    def as_operands(self, outputs: Outputs) -> Outputs:
        """What `run` gave, in the form of the operator's outputs. This is not timed."""
        return outputs

    def in_dtype(self, dtype: torch.dtype, inputs: Inputs) -> torch.Tensor:
        """`run` on wider copies of the inputs, as a reference. This is not timed."""
        widened = {name: t.to(dtype) if t.is_floating_point() else t for name, t in inputs.items()}
        return self.run(**self.convert(widened))

    def exact(self, **inputs: torch.Tensor) -> torch.Tensor:
        """What an exact operator must equal, from the converted inputs. This is not timed."""
        return self.run(**inputs)


def load(operator: str, keys: dict[str, str], device: str) -> Peer:
    try:
        peer: Peer = importlib.import_module(f"bench.peers.{operator}").Operator(keys)
    except ModuleNotFoundError as error:
        raise RuntimeError(f"{operator} has no peer: {error}") from None
    peer.device = device
    return peer
