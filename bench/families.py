"""The families of operators, which are the folders of kernels/ops."""

import re

from bench import ROOT


def read_families() -> dict[str, list[str]]:
    """The operators that each folder defines."""
    families: dict[str, list[str]] = {}
    for source in sorted(ROOT.glob("kernels/ops/*/*.c")):
        defined = re.findall(r"^const vo_operator vo_(\w+) =", source.read_text("utf-8"), re.M)
        families.setdefault(source.parent.name, []).extend(defined)
    return families
