"""The manual's tables of keys, from the operators' field tables as `visops-tune ops` lists them."""

import re
from collections.abc import Sequence
from typing import Any

from bench import markdown

Operators = Sequence[dict[str, Any]]

# Every operator has these, and its page leaves them out.
SHARED = ("align", "math", "deterministic")


def _power(number: re.Match[str]) -> str:
    value = int(number[0])
    for less in (0, 1):
        if value > 1 << 16 and (value + less).bit_count() == 1:
            return f"2^{(value + less).bit_length() - 1}" + " - 1" * less
    return number[0]


def _values(allowed: str) -> str:
    if allowed.startswith("one of "):
        return ", ".join(f"`{choice}`" for choice in allowed.removeprefix("one of ").split(", "))
    return re.sub(r"\d+", _power, re.sub(r"^an integer from ", "", allowed))


def _cells(key: dict[str, Any]) -> list[str]:
    default = "required" if key["default"] is None else re.sub(r"\S+$", r"`\g<0>`", key["default"])
    meaning = key["help"] + ("" if key["affects_speed"] else "; not in the tuning key")
    return [f"`{key['name']}`", _values(key["allowed"]), default, meaning]


def _table(keys: Sequence[dict[str, Any]]) -> str:
    return markdown.table(["Key", "Values", "Default", "Meaning"], map(_cells, keys), 4)


def _keys_of(operators: Operators, name: str) -> list[dict[str, Any]]:
    return list({operator["name"]: operator["keys"] for operator in operators}[name])


def keys(operators: Operators, name: str, beyond: str | None = None) -> str:
    """An operator's keys, or only those in which it differs from the operator `beyond`."""
    known = _keys_of(operators, beyond) if beyond else []
    own = [key for key in _keys_of(operators, name) if key["name"] not in SHARED]
    new = [key for key in own if key not in known]
    return _table(new) if new else f"`{name}` has the same keys."


def shared_keys(operators: Operators) -> str:
    return _table([key for key in operators[0]["keys"] if key["name"] in SHARED])


def index(operators: Operators, families: dict[str, list[str]]) -> str:
    family_of = {name: family for family, names in families.items() for name in names}
    rows = (
        [f"[`{each['name']}`](operators/{family_of[each['name']]}.md)", each["summary"]]
        for each in sorted(operators, key=lambda each: family_of[each["name"]])
    )
    return markdown.table(["Operator", "Does"], rows, 2)
