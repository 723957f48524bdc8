"""visops plans on NumPy arrays and PyTorch tensors, without copies.

>>> plan = visops.select("linear dtype=f32 rows=8 in=4 out=2", device="cpu")
>>> y = plan(input=x, weight=w)
"""

from visops._native import Error
from visops._plan import Context, Guarantee, Operand, Plan, select

__all__ = ["Context", "Error", "Guarantee", "Operand", "Plan", "select"]
