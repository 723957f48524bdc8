"""visops plans on NumPy arrays and PyTorch tensors, without copies.

>>> plan = visops.select("linear dtype=f32 rows=8 in=4 out=2", device="cpu")
>>> y = plan(input=x, weight=w)
"""

from visops import _native
from visops._native import Error
from visops._plan import Context, Guarantee, Operand, Plan, select

# The folder of the tuned databases that come with visops. None loads unless `db` names it.
DATABASE_DIR = (_native.PACKAGE if _native.FROM_WHEEL else _native.PACKAGE.parents[1]) / "databases"

__all__ = ["DATABASE_DIR", "Context", "Error", "Guarantee", "Operand", "Plan", "select"]
