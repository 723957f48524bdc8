"""One case from start to end: its operands, the contenders, the check and the race."""

import functools
import gc
import math
from dataclasses import dataclass, field

import torch

import visops
from bench import peers
from bench.accuracy import ExactReference, Reference, RoundedReference
from bench.chains import Chain, FedPeer, allocate
from bench.peers import Form, Inputs, Peer
from bench.programs import Case, Device
from bench.results import Row
from bench.timing import Stopwatch, count_sets, make_stopwatch, race

PLANS = ("tuned", "default")  # the other contenders are the peer's


@dataclass
class Outcome:
    """Figures by contender: "tuned", "default", "eager" and "compiled".

    A peer's alternative adds "eager:NAME" and "compiled:NAME".
    """

    case: Case
    skus: dict[str, str] = field(default_factory=dict)
    workspace_bytes: dict[str, int] = field(default_factory=dict)
    errors: dict[str, float | None] = field(default_factory=dict)  # None if not finite
    error_limit: float | None = None
    times_us: dict[str, float] = field(default_factory=dict)  # empty if the check failed
    failures: list[str] = field(default_factory=list)

    def _figures(self) -> Row:
        """The columns of the manual's tables."""
        times, floor_us = self.times_us, self.case.floor_us
        fastest_peer = min((name for name in times if name not in PLANS), key=times.__getitem__)
        figures = {
            "variant": sku_fields(self.skus["tuned"])["variant"],
            "tuned_us": times["tuned"],
            "default_us": times["default"],
            "peer_us": times[fastest_peer],
            "fastest_peer": fastest_peer,
            "ratio": times[fastest_peer] / times["tuned"],
            "workspace_mib": self.workspace_bytes["tuned"] / 2**20,
        }
        if floor_us:
            figures["floors"] = times["tuned"] / floor_us
        if (ours := self.errors["tuned"]) is not None and (theirs := self.errors["eager"]):
            figures["error_ratio"] = ours / theirs
        return figures

    def as_row(self) -> Row:
        case = self.case
        names = {"name": case.name, "operator": case.operator, "problem": case.problem}
        details = {name: value for name, value in vars(self).items() if name != "case"}
        return names | (self._figures() if self.times_us else {}) | details


def sku_fields(sku: str) -> dict[str, str]:
    return dict(word.split("=", 1) for word in sku.split()[1:])


def load_peer(case: Case, device: Device) -> Peer:
    """It also allows PyTorch the arithmetic that the line allows us."""
    with_tf32 = case.keys["math"] == "tf32"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = with_tf32
    if case.feeders:
        return FedPeer(case, device)
    return peers.load(case.operator, case.keys, device.kind)


def compile_form(form: Form, suffix: str = "") -> Form:
    options = {"coordinate_descent_tuning": not suffix.endswith(peers.PLAIN)}
    compiled: Form = torch.compile(form, fullgraph=True, dynamic=False, options=options)
    return compiled


def draw_inputs(chain: Chain, peer: Peer, device: Device) -> Inputs:
    torch.manual_seed(0)
    inputs = {o.name: allocate(o, device) for o in chain.operands if o.role != "output"}
    for tensor in inputs.values():
        if tensor.is_floating_point():
            tensor.normal_()
        else:
            tensor.random_(256)
    peer.structure(inputs)
    return inputs


def _make_sets(chain: Chain, inputs: Inputs, device: Device) -> list[Inputs]:
    set_bytes = sum(math.prod(o.shape) * getattr(torch, o.dtype).itemsize for o in chain.operands)
    copies = range(count_sets(device, set_bytes) - 1)
    return [inputs, *({name: t.clone() for name, t in inputs.items()} for _ in copies)]


def _check(
    outcome: Outcome, stopwatches: dict[str, Stopwatch], peer: Peer, reference: Reference
) -> bool:
    errors = {}
    for name, watch in stopwatches.items():
        outputs = watch.fresh_outputs()
        errors[name] = reference.error(outputs if name in PLANS else peer.as_operands(outputs))
    outcome.errors = {name: e if math.isfinite(e) else None for name, e in errors.items()}
    if broken := [name for name, error in outcome.errors.items() if error is None]:
        outcome.failures += [f"{name} has NaN, infinity or a wrong shape" for name in broken]
        return False
    limit = outcome.error_limit = reference.limit(outcome.case.keys["dtype"], errors["eager"])
    wrong = [name for name in PLANS if errors[name] > limit]
    outcome.failures += [
        f"{name} has {reference.measure} of {errors[name]:.3g}, above the limit of {limit:.3g}"
        for name in wrong
    ]
    return not wrong


@dataclass(frozen=True)
class Comparison:
    tuned: visops.Context
    untuned: visops.Context
    device: Device
    rounds: int
    with_compiled: bool

    def compare(self, case: Case) -> Outcome:
        """A failure is recorded, and leaves the other cases to go on."""
        outcome = Outcome(case)
        outcome.failures += [
            f"tuning failed: {each.failure}" for each in case.lines if each.failure
        ]
        if outcome.failures:
            return outcome
        try:
            self._measure(case, outcome)
        except (visops.Error, RuntimeError) as error:
            outcome.failures.append(str(error))
        # Graphs must go now: freeing one during a later capture would break that capture.
        torch.compiler.reset()
        gc.collect()
        return outcome

    def _measure(self, case: Case, outcome: Outcome) -> None:
        peer = load_peer(case, self.device)
        chains = {
            "tuned": Chain(case, functools.partial(self.tuned.select, strict=True)),
            "default": Chain(case, self.untuned.select),
        }
        plans = {name: chain.plan for name, chain in chains.items()}
        rough_us = sum(line.tuned_us for line in case.lines)
        outcome.skus = {name: plan.sku for name, plan in plans.items()}
        outcome.workspace_bytes = {name: plan.workspace_size for name, plan in plans.items()}
        inputs = draw_inputs(chains["tuned"], peer, self.device)
        sets = _make_sets(chains["tuned"], inputs, self.device)
        peer_sets = [peer.convert(each) for each in sets]

        def watch_chain(chain: Chain) -> Stopwatch:
            calls = [chain.bind(each, self.device) for each in sets]
            return make_stopwatch(self.device, calls, rough_us)

        def watch_peer(function: Form) -> Stopwatch:
            calls = [functools.partial(function, **each) for each in peer_sets]
            return make_stopwatch(self.device, calls, rough_us, peer.synchronises)

        stopwatches = {name: watch_chain(chain) for name, chain in chains.items()}
        for suffix, form in peer.forms().items():
            stopwatches[f"eager{suffix}"] = watch_peer(form)
        for suffix, form in peer.compiled_forms().items() if self.with_compiled else ():
            try:
                stopwatches[f"compiled{suffix}"] = watch_peer(compile_form(form, suffix))
            except Exception as error:  # the compiler's failures have no common type
                outcome.failures.append(f"torch.compile failed, so the peer is eager: {error}")

        is_exact = any(plan.guarantee.error_bound == 0 for plan in plans.values())
        reference = (ExactReference if is_exact else RoundedReference)(peer, inputs)
        if _check(outcome, stopwatches, peer, reference):
            outcome.times_us = race(stopwatches, self.rounds)
