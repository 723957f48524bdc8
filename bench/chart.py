"""Draws docs/speed.svg from the H100's tables in docs/performance.md."""

import re
from collections import defaultdict
from statistics import geometric_mean

from matplotlib import pyplot

from bench import ROOT

INK, ACCENT = "#444444", "#1f6fb5"


def read_ratios() -> dict[str, list[float]]:
    """The peer's time over ours in each case of the suite, by operator."""
    suite = (ROOT / "bench/workloads.txt").read_text()
    page = (ROOT / "docs/performance.md").read_text()
    h100 = page[page.index("\n## H100\n") : page.index("\n## CPU\n")]
    ratios = defaultdict(list)
    for label, operator in re.findall(r"^(\w+): +(\w+)", suite, re.MULTILINE):
        row = next(line for line in h100.splitlines() if line.startswith(f"| `{label}` | `"))
        ratios[operator].append(float(row.split("|")[6]))
    return ratios


def draw(ratios: dict[str, list[float]]) -> None:
    operators = sorted(ratios, key=lambda name: geometric_mean(ratios[name]))
    cases = [(ratio, row) for row, name in enumerate(operators) for ratio in ratios[name]]
    mean = geometric_mean(ratio for ratio, _ in cases)
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "visops", "text.color": INK})
    figure, axes = pyplot.subplots(figsize=(7.5, 5.5), layout="constrained")
    axes.axvline(1, color=INK, linewidth=1)
    axes.scatter(*zip(*cases, strict=True), color=ACCENT, alpha=0.7, linewidth=0, zorder=3)
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}\N{MULTIPLICATION SIGN}" for tick in ticks])
    axes.set_yticks(range(len(operators)), operators, family="monospace")
    axes.set_xlabel("the fastest peer's time over ours, with a dot for each case", color=INK)
    axes.set_title(f"On an H100: {mean:.1f} times as fast in the geometric mean", loc="left")
    axes.tick_params(which="both", length=0, labelcolor=INK)
    axes.grid(color="#e6e6e6")
    axes.spines[:].set_visible(False)
    figure.savefig(ROOT / "docs/speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    draw(read_ratios())
