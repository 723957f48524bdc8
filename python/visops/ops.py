"""A function for each operator, which selects its plan from the arrays themselves.

>>> y = visops.ops.group_norm(x, groups=32, gamma=g, act="silu")

Operands come by position or by name, and keys by name. `visops.operators()` lists both.
"""

from collections.abc import Callable
from typing import Any

from visops import _catalogue, _functions


def __getattr__(name: str) -> Any:
    """The functions are made on first use, so that importing the package loads no library."""
    if name == "__all__":
        return list(_catalogue.operators())
    if name.startswith("_"):
        raise AttributeError(f"module 'visops.ops' has no attribute '{name}'")
    info = _catalogue.operators().get(name)
    if info is None:
        known = ", ".join(_catalogue.operators())
        raise AttributeError(f"visops has no operator '{name}': it has {known}")
    function: Callable[..., Any] = globals().setdefault(name, _functions.make_function(info))
    return function


def __dir__() -> list[str]:
    return list(_catalogue.operators())
