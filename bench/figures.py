"""The manual's tables of measured figures, from bench/results. `kind` is "cuda" or "cpu"."""

import re
import statistics
import textwrap
from collections.abc import Callable, Sequence
from statistics import geometric_mean

from bench import ROOT, markdown, results
from bench.results import Row

# A floor knows nothing of dependent steps, and NMS moves next to nothing.
WITHOUT_FLOOR = ("gru", "rnn", "nms")

Columns = dict[str, Callable[[Row], str]]


def read_study(kind: str, study: str) -> list[Row]:
    return results.Results(results.FOLDER / f"{kind}.json").studies.get(study, [])


def _without_failures(rows: list[Row], kind: str) -> list[Row]:
    if failed := [row["name"] for row in rows if row.get("failures")]:
        raise ValueError(f"{', '.join(failed)} failed on {kind}: repair that, and measure again")
    return rows


def read_cases(kind: str, workload: str) -> list[Row]:
    """In the order of the lines of bench/WORKLOAD.txt, as far as they have been measured."""
    lines = (ROOT / f"bench/{workload}.txt").read_text("utf-8")
    rows = {row["name"]: row for row in read_study(kind, "cases")}
    labels = re.findall(r"^(\w+):", lines, re.M)
    return _without_failures([rows[label] for label in labels if label in rows], kind)


def _device(row: Row) -> str:
    """An identity without what only the tuner needs."""
    return re.split(r", (?:sm_|L1 )", row["device"])[0].removeprefix("NVIDIA ")


def devices(rows: Sequence[Row]) -> str:
    return " and ".join(dict.fromkeys(map(_device, rows)))


def _setup(row: Row) -> str:
    library = f"visops {row['version']}"
    library += f" as of {row['date']}" if "date" in row else ""
    library += " with early launches" if row.get("early_launch") else ""
    return "; ".join(filter(None, [_device(row), library, row.get("peer")]))


def _caption(rows: Sequence[Row], name_key: str) -> str:
    """What the rows were measured on. The most common setup need not list its rows."""
    names: dict[str, list[str]] = {}
    for row in rows:
        names.setdefault(_setup(row), []).append(f"`{row[name_key]}`")
    common, *others = sorted(names, key=lambda setup: -len(names[setup]))
    exceptions = (f" For {', '.join(names[setup])}: {setup}." for setup in others)
    return textwrap.fill(f"Measured on {common}.{''.join(exceptions)}", 105, break_on_hyphens=False)


def _table(rows: Sequence[Row], columns: Columns, text_columns: int, name_key: str) -> str:
    if not rows:
        return "This has not been measured."
    cells = ([cell(row) for cell in columns.values()] for row in rows)
    return f"{_caption(rows, name_key)}\n\n{markdown.table(list(columns), cells, text_columns)}"


def _milliseconds(us: float) -> str:
    return f"{us / 1e3:.{2 if us < 1e4 else 1 if us < 1e6 else 0}f}"


def _floors(row: Row) -> str:
    return "" if row["operator"] in WITHOUT_FLOOR or "floors" not in row else f"{row['floors']:.2f}"


def _means(rows: Sequence[Row]) -> str:
    tuned = geometric_mean(row["ratio"] for row in rows)
    untuned = geometric_mean(row["ratio"] * row["tuned_us"] / row["default_us"] for row in rows)
    return f"{tuned:.2f} tuned and {untuned:.2f} untuned"


def cases(kind: str, workload: str) -> str:
    rows = read_cases(kind, workload)
    unit, time = ("ms", _milliseconds) if kind == "cpu" else ("µs", "{:.1f}".format)
    columns: Columns = {
        "Case": lambda row: f"`{row['name']}`",
        "Variant": lambda row: f"`{row['variant']}`",
        f"Tuned {unit}": lambda row: time(row["tuned_us"]),
        f"Default {unit}": lambda row: time(row["default_us"]),
        f"Peer {unit}": lambda row: time(row["peer_us"]),
        "Peer / ours": lambda row: f"{row['ratio']:.2f}",
        "Floors": _floors,
        "Error / PyTorch's": lambda row: f"{row['error_ratio']:.2f}",
        "Workspace MiB": lambda row: f"{row['workspace_mib']:.1f}",
    }
    if kind == "cpu" or not all("error_ratio" in row for row in rows):
        del columns["Error / PyTorch's"]
    # A shared CPU's speed moves within a run, and its floors are measured once.
    if kind == "cpu" or not any(map(_floors, rows)):
        del columns["Floors"]
    mean = f"\n\nThe geometric mean of the ratios is {_means(rows)}." if rows else ""
    return _table(rows, columns, 2, "name") + mean


def clips(kind: str) -> str:
    rows = {row["name"]: row for row in read_cases(kind, "clips")}
    pairs = [
        row | {"bare": rows[bare]}
        for name, row in rows.items()
        if name.endswith("_clip") and (bare := name.replace("_clip", "_bare")) in rows
    ]
    columns: Columns = {
        "Case": lambda row: f"`{row['name']}`",
        "Clipped µs": lambda row: f"{row['tuned_us']:.1f}",
        "Clipped peer µs": lambda row: f"{row['peer_us']:.1f}",
        "Bare peer µs": lambda row: f"{row['bare']['peer_us']:.1f}",
        "Bare tuned µs": lambda row: f"{row['bare']['tuned_us']:.1f}",
        "Clipped / bare": lambda row: (
            f"{row['tuned_us'] / min(row['bare']['peer_us'], row['bare']['tuned_us']):.2f}"
        ),
    }
    return _table(pairs, columns, 1, "name")


def libraries(kind: str, workload: str) -> str:
    """Each library's fastest form apart, where `cases` shows only the fastest of all."""
    others = {"Pillow": "eager:pillow", "OpenCV": "eager:opencv"}

    def ratio(form: str) -> Callable[[Row], str]:
        return lambda row: (
            f"{row['times_us'][form] / row['tuned_us']:.2f}" if form in row["times_us"] else ""
        )

    def torch_ratio(row: Row) -> str:
        forms = row["times_us"].keys() - {"tuned", "default", *others.values()}
        return ratio(min(forms, key=row["times_us"].get))(row)

    columns: Columns = {
        "Case": lambda row: f"`{row['name']}`",
        "Variant": lambda row: f"`{row['variant']}`",
        "Tuned ms": lambda row: _milliseconds(row["tuned_us"]),
        "Default ms": lambda row: _milliseconds(row["default_us"]),
        **{f"{name} / ours": ratio(form) for name, form in others.items()},
        "PyTorch / ours": torch_ratio,
        "Workspace MiB": lambda row: f"{row['workspace_mib']:.1f}",
    }
    rows = read_cases(kind, workload)
    # One caption names the libraries of all rows.
    versions = dict.fromkeys(part for row in rows for part in row["peer"].split(", "))
    return _table([row | {"peer": ", ".join(versions)} for row in rows], columns, 2, "name")


def overhead_table(rows: Sequence[Row]) -> str:
    columns: Columns = {
        "Call": lambda row: f"`{row['label']}`",
        "Select µs": lambda row: f"{row['select_typed_us']:.2f}",
        "Select by line µs": lambda row: f"{row['select_line_us']:.2f}",
        "Bare launch µs": lambda row: f"{row['bare_us']:.2f}",
        "Run - bare µs": lambda row: f"{row['run_extra_us']:.2f}",
    }
    return _table(rows, columns, 1, "label")


def scale_table(rows: Sequence[Row]) -> str:
    def select(source: str) -> Callable[[Row], str]:
        return lambda row: (
            f"{row['select_us'][source]:.1f} ({row['slowest_line_select_us'][source]:.1f})"
        )

    columns: Columns = {
        "Problems": lambda row: f"{row['problems']:,}",
        "File MB": lambda row: f"{row['file_mb']:.1f}",
        "Open ms": lambda row: f"{row['open_ms']:.0f}",
        "Memory MB": lambda row: f"{row['peak_mb']:.1f}",
        "Tuned µs": select("tuned"),
        "Untuned µs": select("borrowed"),
        "No database µs": select("default"),
    }
    return _table(rows, columns, 0, "problems")


def borrowing_table(rows: Sequence[Row]) -> str:
    columns: Columns = {
        "Operator": lambda row: ", ".join(f"`{name}`" for name in row["operator"].split()),
        "Shapes": lambda row: str(row["shapes"]),
        "Lent to": lambda row: str(row["lent"]),
        "Borrowed": lambda row: f"{row['borrowed']:.3f}",
        "Worst borrowed": lambda row: f"{row['borrowed_worst']:.2f}",
        "Default": lambda row: f"{row['default']:.3f}",
        "Worst default": lambda row: f"{row['default_worst']:.2f}",
    }
    return _table(rows, columns, 1, "operator")


def pitches_table(rows: Sequence[Row]) -> str:
    columns: Columns = {
        "Case": lambda row: f"`{row['label']}`",
        "Dense µs": lambda row: f"{row['dense_us']:.1f}",
        "Halves / dense": lambda row: f"{row['halves_us'] / row['dense_us']:.2f}",
        "Short gaps / dense": lambda row: f"{row['short_gaps_us'] / row['dense_us']:.2f}",
    }
    return _table(rows, columns, 1, "label")


def ladders_table(rows: Sequence[Row]) -> str:
    def ratio(key: str) -> Callable[[Row], str]:
        return lambda row: f"{row[key]:.2f} ({row[f'{key}_worst']:.2f})"

    def select(row: Row) -> str:
        with_library = f" ({row['library_select_us']:.0f})" if "library_select_us" in row else ""
        return f"{row['select_us']:.0f}{with_library}"

    def overall(key: str) -> str:
        mean = statistics.geometric_mean(row[key] for row in rows)
        return f"{mean:.2f} {key} ({max(row[f'{key}_worst'] for row in rows):.2f} at worst)"

    columns: Columns = {
        "Plan": lambda row: f"`{row['label'].removeprefix('wide_')}`",
        "Untuned (worst)": ratio("untuned"),
        "Tuned (worst)": ratio("tuned"),
        "Select µs": select,
        "Choice µs": lambda row: f"{row['choice_us']:.3f}",
        "First choice µs": lambda row: f"{row['first_choice_us']:.2f}",
        "Tuning s": lambda row: f"{row['tuning_seconds']:.0f}" if row["tuning_seconds"] else "",
    }
    means = rows and f"\n\nThe geometric mean is {overall('untuned')} and {overall('tuned')}."
    return _table(rows, columns, 1, "label") + (means or "")


def towers_table(rows: Sequence[Row], kind: str) -> str:
    unit, time = ("ms", _milliseconds) if kind == "cpu" else ("µs", "{:,.0f}".format)

    def time_of(*forms: str) -> Callable[[Row], str]:
        return lambda row: time(min(us for form, us in row["times_us"].items() if form in forms))

    peers: dict[str, Columns] = {
        "cpu": {
            "ONNX Runtime ms": time_of("onnxruntime", "onnxruntime:fused"),
            "OpenVINO ms": time_of("openvino"),
        },
        "cuda": {"Peer µs": time_of("eager", "compiled")},
    }
    details: dict[str, Columns] = {
        "cpu": {"Error": lambda row: f"{row['errors']['tuned']:.0e}"},
        "cuda": {
            "Whole µs": time_of("tuned:whole"),
            "Error / PyTorch's": lambda row: (
                f"{row['errors']['tuned'] / row['errors']['torch']:.2f}"
            ),
        },
    }
    beside_peers = peers[kind] | {"Peer / ours": lambda row: f"{row['ratio']:.2f}"}
    columns: Columns = {
        "Model": lambda row: f"`{row['name']}`",
        f"Tuned {unit}": time_of("tuned"),
        f"Default {unit}": time_of("default"),
        **(beside_peers if all("ratio" in row for row in rows) else {}),
        **details[kind],
        "Arena MiB": lambda row: f"{row['bytes']['arena'] / 2**20:.1f}",
        "Arena / live": lambda row: f"{row['bytes']['arena'] / row['bytes']['live']:.2f}",
        "Process s": lambda row: f"{row['process_s']:.1f}",
    }
    return _table(rows, columns, 1, "name")


def towers(kind: str, study: str = "towers") -> str:
    return towers_table(_without_failures(read_study(kind, study), kind), kind)


PROGRAM_TABLES = {
    "overhead": overhead_table,
    "scale": scale_table,
    "borrowing": borrowing_table,
    "pitches": pitches_table,
    "ladders": ladders_table,
}


def study(kind: str, name: str) -> str:
    return PROGRAM_TABLES[name](read_study(kind, name))


def towers_headline() -> str:
    on_gpu, [on_cpu] = (read_study(kind, "towers") for kind in ("cuda", "cpu"))
    of_networks = min(row["ratio"] for row in read_study("cuda", "networks"))
    return textwrap.fill(
        f"In bf16 on the {devices(on_gpu)}, the tuned blocks of these towers run at least "
        f"{min(row['ratio'] for row in on_gpu):.2f} times as fast as PyTorch's, compiled and in a "
        f"CUDA graph, and in f16 ResNet-50 and the decoder at least {of_networks:.2f} times. "
        f"In f32 on a CPU, DINOv2 is {on_cpu['ratio']:.2f} times as fast as the faster "
        "of ONNX Runtime and OpenVINO.",
        105,
    )


def headline(kind: str) -> str:
    suite = read_cases(kind, "workloads")
    select_us = max(row["select_typed_us"] for row in read_study(kind, "overhead"))
    database = read_study(kind, "scale")[0]
    return textwrap.fill(
        f"Over {len(suite)} calls from real models on the {devices(suite)}, the peer's time over "
        f"ours is {_means(suite)} in the geometric mean, and "
        f"{min(row['ratio'] for row in suite):.2f} in the worst tuned case. A cached `select()` "
        f"takes {select_us:.1f} µs, and a database of {database['problems']:,} problems opens in "
        f"{database['open_ms']:.0f} ms.",
        105,
    )
