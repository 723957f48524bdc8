"""Writes the benchmark's models with seeded weights, each with its arguments as in.safetensors."""

import argparse
from pathlib import Path

from bench.towers.cases import MODELS, make_folder

parser = argparse.ArgumentParser(prog="python3 -m bench.towers", description=__doc__)
parser.add_argument("folder", type=Path, help="gets a folder for each model")
parser.add_argument("names", nargs="+", choices=MODELS, metavar="name", help=", ".join(MODELS))
options = parser.parse_args()
for name in options.names:
    make_folder(MODELS[name], options.folder / name, "cpu")
