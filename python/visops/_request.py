"""Requests: problem lines that leave out the keys which a call's arrays give."""

from visops._arrays import check_kind, located, place
from visops._imports import untraced
from visops._kernel import Kernel, Operands
from visops._selection import shared_selector


@untraced
def select_for(line: str, given: Operands) -> Kernel:
    """On the device of the first array."""
    for name, array in given.items():
        check_kind(name, array)
    tensors = {name: located(name, array) for name, array in given.items()}
    return shared_selector(place(*next(iter(given.items())))).select_for(line, tensors)


class Request:
    """It stands for a kernel in PyTorch's graphs, where only a run knows the tensors."""

    def __init__(self, line: str, names: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        self.recipe, self.names, self.outputs = line, names, outputs
