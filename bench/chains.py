"""A case's calls, on our side and the peer's: its feeders', if it has any, and then its own.

A feeder's output is the attention's operands that its label names, side by side as further heads.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import torch

import visops
from bench import peers
from bench.peers import Form, Inputs, Outputs, Peer
from bench.programs import Case, Device
from bench.timing import Call

SHARED = ("cos", "sin")  # the feeders' other inputs are their own
OPERANDS = {"rope": ("input", "gamma", *SHARED), "rms_norm": ("input", "gamma", "beta")}


def allocate(operand: visops.Operand, device: Device) -> torch.Tensor:
    dtype = getattr(torch, operand.dtype)
    return torch.empty_strided(operand.shape, operand.strides, dtype=dtype, device=device.name)


def _in_chain(fed: str, name: str) -> str:
    return name if name in SHARED else f"{fed}_{name}"


def _inputs_of(fed: str, names: Iterable[str], inputs: Inputs) -> Inputs:
    return {name: inputs[_in_chain(fed, name)] for name in names if _in_chain(fed, name) in inputs}


def _as_fed(case: Case, fed: str, tokens: torch.Tensor) -> Inputs:
    batch, heads, width = (int(case.keys[key]) for key in ("batch", "heads", "width"))
    parts = tokens.reshape(batch, -1, len(fed) * heads, width).chunk(len(fed), 2)
    return {name: parts[index] for index, name in enumerate(fed)}


def _names(plan: visops.Plan, *roles: str) -> list[str]:
    return [operand.name for operand in plan.operands if operand.role in roles]


def _outputs(plan: visops.Plan, device: Device) -> Inputs:
    return {o.name: allocate(o, device) for o in plan.operands if o.role == "output"}


def _bind(plan: visops.Plan, inputs: Inputs, outputs: Inputs) -> "functools.partial[Outputs]":
    """As an engine would call it: with packed weights, into outputs of its own."""
    weights, others = (
        {name: inputs[name] for name in _names(plan, role) if name in inputs}
        for role in ("weight", "input")
    )
    return functools.partial(plan.bind(**weights), **others, **outputs)


class Chain:
    def __init__(self, case: Case, select: Callable[[str], visops.Plan]) -> None:
        self._case = case
        self._feeders = {fed: select(feeder.problem) for fed, feeder in case.feeders.items()}
        self.plan = select(case.problem)
        self._between: dict[
            str, Inputs
        ] = {}  # every call reuses them, as the peer's allocator does
        renamed = {
            _in_chain(fed, operand.name): operand
            for fed, plan in self._feeders.items()
            for operand in plan.operands
            if operand.role != "output"
        }
        self.operands = [dataclasses.replace(o, name=name) for name, o in renamed.items()]
        self.operands += [o for o in self.plan.operands if o.name not in set("".join(case.feeders))]

    def bind(self, inputs: Inputs, device: Device) -> Call:
        feeders = []
        for fed, plan in self._feeders.items():
            own = _inputs_of(fed, _names(plan, "input", "weight"), inputs)
            if fed not in self._between:
                self._between[fed] = _outputs(plan, device)
            feeders.append(_bind(plan, own, self._between[fed]))
            inputs = inputs | _as_fed(self._case, fed, self._between[fed]["output"])
        last = _bind(self.plan, inputs, _outputs(self.plan, device))

        def call() -> Outputs:
            for feeder in feeders:
                feeder()
            return last()

        return call


class FedPeer(Peer):
    """The compiler gets the whole chain, to fuse what it can."""

    def __init__(self, case: Case, device: Device) -> None:
        if any(feeder.operator not in OPERANDS for feeder in case.feeders.values()):
            raise RuntimeError(f"only {' and '.join(OPERANDS)} can feed an attention")
        self._case = case
        self._last = peers.load(case.operator, case.keys, device.kind)
        self._feeders = {
            fed: peers.load(feeder.operator, feeder.keys, device.kind)
            for fed, feeder in case.feeders.items()
        }
        self._operands = {fed: OPERANDS[each.operator] for fed, each in case.feeders.items()}

    def structure(self, inputs: Inputs) -> None:
        self._last.structure(inputs)
        for fed, feeder in self._feeders.items():
            drawn = _inputs_of(fed, self._operands[fed], inputs)
            kept = dict(drawn)
            feeder.structure(kept)
            for name in drawn.keys() - kept.keys():
                del inputs[_in_chain(fed, name)]

    def convert(self, inputs: Inputs) -> Inputs:
        return self._last.convert(inputs)

    def _before(self, attend: Form, suffix: str = "") -> Form:
        taken = {_in_chain(fed, name) for fed, names in self._operands.items() for name in names}
        forms = {fed: p.forms().get(suffix, p.run) for fed, p in self._feeders.items()}

        def run(**inputs: torch.Tensor) -> torch.Tensor:
            operands = {name: tensor for name, tensor in inputs.items() if name not in taken}
            for fed, form in forms.items():
                # Each operand apart, so that PyTorch's attention gets it dense.
                own = _inputs_of(fed, self._operands[fed], inputs)
                for name, part in _as_fed(self._case, fed, own["input"]).items():
                    output = form(**{**own, "input": part.flatten(0, 1)})
                    operands[name] = output.reshape(part.shape)
            return attend(**operands)

        return run

    def run(self, **inputs: torch.Tensor) -> torch.Tensor:
        return self._before(self._last.run)(**inputs)

    def compiled_forms(self) -> dict[str, Form]:
        attentions = self._last.forms()
        pairs = [("", ""), ("", ":flipped"), ("", ":joined")]
        if ":cudnn" in attentions:
            pairs = [(":cudnn", ":flipped"), (":cudnn", ":joined"), (":flash", ":joined")]
        return {last + first: self._before(attentions[last], first) for last, first in pairs}
