"""The README's chart of the suite on a GPU."""

from collections import defaultdict
from statistics import geometric_mean
from xml.etree import ElementTree

from bench import ROOT, figures

PATH = ROOT / "docs/speed.svg"
INK, ACCENT = "#444444", "#1f6fb5"


def _read_suite() -> tuple[str, dict[str, list[float]]]:
    """The title, and the peer's time over ours in each case, by operator."""
    rows = figures.read_cases("cuda", "workloads")
    ratios = defaultdict(list)
    for row in rows:
        ratios[row["operator"]].append(round(row["ratio"], 2))
    mean = geometric_mean(row["ratio"] for row in rows)
    return f"{figures.devices(rows)}: {mean:.1f} times as fast in the geometric mean", ratios


def _describe(title: str, ratios: dict[str, list[float]]) -> str:
    return "; ".join([title, *(f"{name} {each}" for name, each in ratios.items())])


def is_current() -> bool:
    """The file lists what it shows, so this needs no Matplotlib, whose versions draw apart."""
    described = PATH.exists() and ElementTree.parse(PATH).findtext(".//{*}description")
    return described == _describe(*_read_suite())


def draw() -> None:
    from matplotlib import pyplot

    title, ratios = _read_suite()
    operators = sorted(ratios, key=lambda name: geometric_mean(ratios[name]))
    cases = [(ratio, row) for row, name in enumerate(operators) for ratio in ratios[name]]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "visops", "text.color": INK})
    figure, axes = pyplot.subplots(figsize=(7.5, 5.5), layout="constrained")
    axes.axvline(1, color=INK, linewidth=1)
    axes.scatter(*zip(*cases, strict=True), color=ACCENT, alpha=0.7, linewidth=0, zorder=3)
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick}\N{MULTIPLICATION SIGN}" for tick in ticks])
    axes.set_yticks(range(len(operators)), operators, family="monospace")
    axes.set_xlabel("the fastest peer's time over ours, with a dot for each case", color=INK)
    axes.set_title(title, loc="left", fontsize=11)
    axes.tick_params(which="both", length=0, labelcolor=INK)
    axes.grid(color="#e6e6e6")
    axes.spines[:].set_visible(False)
    figure.savefig(PATH, metadata={"Date": None, "Description": _describe(title, ratios)})
