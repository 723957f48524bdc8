"""Times visops beside PyTorch, on checked results. docs/benchmark.md has the method."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# The package of this tree is the one to measure, whichever is installed.
sys.path.insert(0, str(ROOT / "python"))
