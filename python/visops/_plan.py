"""Plans: a kernel with the operands that are bound to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from visops._arrays import Array, address, check_place, describe, is_foreign, is_torch, located
from visops._cache import Calls, Miss, repeat
from visops._call import PACKED, PyTorch
from visops._imports import untraced
from visops._kernel import Kernel, KernelInfo, Operands, Packed
from visops._native import Error
from visops._routes import hides_memory, is_direct, run_directly, run_in_pytorch
from visops._selection import follow_recipe
from visops._shortcut import Arguments

Placement = tuple[list[int], int]  # strides, and the bytes past an aligned address


class Plan:
    """Call it with its operands, by position or by name. Several outputs come as a tuple."""

    def __init__(
        self,
        kernel: Kernel,
        bound: Operands | None = None,
        packed: Packed | None = None,
        trained: tuple[Array, ...] = (),
    ) -> None:
        self._kernel = kernel
        self._bound = bound or {}
        self._packed = packed
        self._trained = trained  # those of the packed weights that need a gradient
        self._calls: Calls = {}
        self.device = kernel.device
        self.problem = kernel.problem
        self.source = kernel.source
        self.reason = kernel.reason
        self.sku = kernel.sku
        self.pin = kernel.pin
        self.workspace_size = kernel.workspace_size
        self.guarantee = kernel.guarantee
        self.operands = kernel.operands

    def __repr__(self) -> str:
        return f"<visops.Plan {self.problem} ({self.source})>"

    def _with_bound(self, operands: Operands) -> Operands:
        """None stands for an operand that is not given."""
        given = {name: array for name, array in operands.items() if array is not None}
        for name in given:
            if name not in self._kernel.names:
                taken = ", ".join(operand.name for operand in self.operands)
                raise Error(f"unknown operand '{name}': the plan takes {taken}")
        return {**self._bound, **given}

    def _named(self, arrays: tuple[Array, ...], by_name: Operands) -> Operands:
        packed = self._kernel.weights if self._packed is not None else ()
        names = [
            o.name for o in self.operands if o.name not in self._bound and o.name not in packed
        ]
        if len(arrays) > len(names):
            raise Error(f"{len(arrays)} operands are too many: the plan takes {', '.join(names)}")
        by_position = {names[index]: array for index, array in enumerate(arrays)}
        for name in by_position:
            if name in by_name:
                raise Error(f"{name} is given both by position and by name")
        return {**by_position, **by_name}

    def __call__(self, /, *arrays: Array, **operands: Array) -> Array:
        """Positions follow `operands`, without those that are bound.

        Outputs that are not given are allocated like the inputs.
        """
        mode = PyTorch.mode()
        if mode is not None and (result := repeat(self._calls, mode, arrays, operands)) is not None:
            return result
        named = self._named(arrays, operands) if arrays else operands
        given = self._with_bound(named)
        if not given:
            raise Error(f"{self.operands[0].name} is missing")
        if not is_direct(given, self._trained):
            return run_in_pytorch(self._kernel, given, self._packed, self._trained)
        # No check would see a packed weight start to need a gradient again.
        calls = {} if mode and self._trained else self._calls
        held = self._bound | ({PACKED: self._packed.data} if self._packed else {})
        miss = Miss(calls, mode, Arguments(list(named), arrays, operands, held), selects=False)
        return run_directly(self._kernel, given, self._packed, miss)

    def kernel_for(self, /, *arrays: Array, **operands: Array) -> KernelInfo:
        """Which kernel a call with these operands would take. Only their shapes count."""
        return self._kernel.describe(self._with_bound(self._named(arrays, operands)))

    def bind(self, **constants: Array) -> Plan:
        """The same plan with these operands fixed. Once all its weights are, they are packed.

        Pass None for an optional weight that is to stay out.
        """
        given, weights = self._with_bound(constants), self._kernel.weights
        has_all = all(name in given or name in constants for name in weights)
        packs = has_all and any(name in given for name in weights)
        if not hides_memory(given):
            return self._bind_memory(given, packs)
        if not packs:
            return Plan(self._kernel, given, self._packed, self._trained)
        # Weights that cannot be packed are copied all the same.
        copies = {name: _copied(name, given[name]) for name in weights if name in given}
        return Plan(self._kernel, {**given, **copies})

    @untraced
    def _bind_memory(self, given: Operands, packs: bool) -> Plan:
        kernel = self._kernel
        for name, array in given.items():
            describe(name, array)
            check_place(name, array, self.device)
        weights = {name: given[name] for name in kernel.weights if name in given}
        others = {name: array for name, array in given.items() if name not in weights}
        align = 1 if packs else kernel.align
        readable = {name: _readable(kernel, name, each, align) for name, each in weights.items()}
        if not packs:
            return Plan(kernel, others | readable, self._packed, self._trained)
        trained = tuple(each for each in weights.values() if is_torch(each) and each.requires_grad)
        return Plan(kernel, others, kernel.pack(others | readable), trained)

    def bind_checkpoint(self, checkpoint: Mapping[str, Array], prefix: str = "") -> Plan:
        """`bind` with the weights of the module named `prefix`, from a state dictionary."""
        found = self._kernel.find_weights(checkpoint, prefix)
        return self.bind(**dict.fromkeys(self._kernel.weights) | found) if found else self

    def __copy__(self) -> Plan:
        copy = object.__new__(Plan)
        copy.__dict__.update(self.__dict__)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return {
            "recipe": self._kernel.recipe,
            "choice": (self.sku, self.source, self.reason),
            "bound": {name: _as_leaf(array) for name, array in self._bound.items()},
            "placements": _placements(self._bound, self._kernel.align),
            "packed": self._packed,
            "trained": tuple(each if each.is_leaf else _stand_in(each) for each in self._trained),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        packed = state["packed"]
        kernel = follow_recipe(state["recipe"], packed.layout if packed else "")
        bound = _relaid(kernel, state["bound"], state.get("placements", {}))
        Plan.__init__(self, kernel, bound, packed, state["trained"])
        sku, source, reason = state["choice"]
        if sku == self.sku:
            self.source, self.reason = source, reason


def _copied(name: str, weight: Array) -> Array:
    import visops._dispatch as dispatch

    return dispatch.as_tensor(name, weight).clone()


def _readable(kernel: Kernel, name: str, weight: Array, align: int) -> Array:
    """A mapped file holds weights at any address, and a tensor may owe a negation."""
    if is_torch(weight):
        weight = weight.resolve_neg()
    if is_foreign(weight) or not address(weight) % max(align, weight.itemsize):
        return weight
    return kernel.conformed(name, weight)


def _placements(operands: Operands, align: int) -> dict[str, Placement]:
    """Of those that visops could copy."""
    if hides_memory(operands):
        return {}
    tensors = {name: located(name, each) for name, each in operands.items() if not is_foreign(each)}
    return {name: (t.strides[: t.rank], (t.data or 0) % align) for name, t in tensors.items()}


def _relaid(kernel: Kernel, copies: Operands, originals: Mapping[str, Placement]) -> Operands:
    """A copy may lose its alignment, and a pickled NumPy array the strides that it had."""
    return copies | {
        name: kernel.conformed(name, copies[name])
        for name, placement in _placements(copies, kernel.align).items()
        if placement != originals.get(name)
    }


def _as_leaf(array: Array) -> Array:
    """PyTorch copies no tensor that has a history."""
    return array.detach().requires_grad_() if is_torch(array) and not array.is_leaf else array


def _stand_in(weight: Array) -> Array:
    return weight.new_empty(0, device="cpu", requires_grad=True)
