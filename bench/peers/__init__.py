"""PyTorch's form of each operator, in a module of the operator's name with a class `Operator`."""

import importlib
from collections.abc import Callable

import torch

Inputs = dict[str, torch.Tensor]
Form = Callable[..., torch.Tensor]


class Peer:
    # Takes the converted inputs by name. This is what is timed, and in f64 it is the reference.
    run: Form
    compiles = True  # whether torch.compile can trace it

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

    def exact(self, **inputs: torch.Tensor) -> torch.Tensor:
        """What an exact operator must equal, from the converted inputs. This is not timed."""
        return self.run(**inputs)


def load(operator: str, keys: dict[str, str]) -> Peer:
    try:
        peer: Peer = importlib.import_module(f"bench.peers.{operator}").Operator(keys)
    except ModuleNotFoundError as error:
        raise RuntimeError(f"{operator} has no peer: {error}") from None
    return peer
