"""The operators that have a gradient. No other part of the package names an operator."""

from collections.abc import Sequence
from typing import NamedTuple

from visops._catalogue import operators

# Each is linear in its first operand, and its partner is the transpose, with the same keys. Their
# last operands are their results, and they share those between.
_PAIRS = [("roi_align", "roi_align_backward")]
_PARTNERS = dict(_PAIRS) | {second: first for first, second in _PAIRS}


class Adjoint(NamedTuple):
    """The request for the first operand's gradient."""

    line: str
    names: str  # of its operands
    shared: list[str]


def adjoint_of(line: str, given: Sequence[str]) -> Adjoint | None:
    """`given` names a call's operands, in their order."""
    name, *settings = line.split()
    if name not in _PARTNERS:
        return None
    partner = operators()[_PARTNERS[name]]
    names = [operand.name for operand in partner.operands]
    shared = names[1:-1]
    if list(given[1 : 1 + len(shared)]) != shared:
        return None
    own = {key.name for key in partner.keys if not key.from_tensors}
    kept = [setting for setting in settings if setting.partition("=")[0] in own]
    return Adjoint(" ".join([partner.name, *kept]), " ".join(names), shared)


def limit_of(line: str) -> str:
    """For a refusal: which operands lack a gradient, if not all do."""
    name = line.split()[0]
    if name not in _PARTNERS:
        return ""
    return "for " + ", ".join(operand.name for operand in operators()[name].operands[1:-1])
