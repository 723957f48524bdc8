"""Uses the package as pip installed it, and prints the version."""

import importlib.metadata
import sys
from pathlib import Path

import numpy as np

import visops

plan = visops.select("linear dtype=f32 rows=1 in=2 out=2 align=1", device="cpu")
y = plan(input=np.float32([[1, 2]]), weight=np.float32([[3, 4], [5, 6]]))
assert y.tolist() == [[11, 17]], y
assert plan.source == "default", plan.source

expected = sys.argv[1]
mapped = Path("/proc/self/maps").read_text().splitlines()
libraries = {line.split(maxsplit=5)[5] for line in mapped if "libvisops" in line}
assert libraries == {str(Path(expected).resolve())}, libraries

print(importlib.metadata.version("visops"))
