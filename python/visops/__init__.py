"""visops plans on the arrays of NumPy, PyTorch, CuPy, JAX or any DLPack library, without copies.

>>> y = visops.ops.linear(x, w)
>>> plan = visops.select("linear dtype=f32 rows=8 in=4 out=2", device="cpu")
>>> y = plan(input=x, weight=w)
"""

from visops import _imports, _native, ops
from visops._catalogue import KeyInfo, OperandInfo, OperatorInfo, operators
from visops._context import Context, select
from visops._kernel import Guarantee, KernelInfo, Operand
from visops._native import Error
from visops._plan import Plan

# A saved graph can name the operator before the program has touched a plan.
_imports.import_with_torch("visops._torch")

# The folder of the tuned databases that come with visops. None loads unless `db` names it.
DATABASE_DIR = (_native.PACKAGE if _native.FROM_WHEEL else _native.PACKAGE.parents[1]) / "databases"

__all__ = [
    "DATABASE_DIR",
    "Context",
    "Error",
    "Guarantee",
    "KernelInfo",
    "KeyInfo",
    "Operand",
    "OperandInfo",
    "OperatorInfo",
    "Plan",
    "operators",
    "ops",
    "select",
]
