"""Tunes a workload, checks the results, and times visops beside PyTorch."""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torchvision

import visops
from bench import ROOT, report
from bench.comparison import Comparison, Outcome
from bench.programs import ProgramError, Programs
from bench.timing import prepare_device


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    add = parser.add_argument
    add("workload", nargs="?", default=ROOT / "bench/workloads.txt", help="(bench/workloads.txt)")
    add("--only", metavar="REGEX", help="only lines whose label or problem matches")
    add("--device", help="cpu or cuda[:N] (CUDA if there is one, else cpu)")
    add("--threads", type=positive, metavar="N", help="of the CPU, for both sides (one a core)")
    add("--build", type=Path, default=ROOT / "build", metavar="FOLDER", help="(build)")
    add("--db", type=Path, metavar="FILE", help="use and keep this; tune only what it lacks")
    add("--rounds", type=positive, default=15, metavar="N", help="laps for each median (15)")
    add("--eager-only", action="store_true", help="leave out torch.compile, for a quick look")
    add("--json", type=Path, metavar="FILE", help="also write every figure there")
    return parser.parse_args()


def run(options: argparse.Namespace, database: Path) -> list[Outcome]:
    document: dict[str, Any] = {"cases": []}

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps(document, indent=1) + "\n")

    save()  # a bad path fails now, and not after the work
    programs = Programs(options.build, options.device, options.threads)
    os.environ["VISOPS_LIBRARY"] = str(programs.library)
    threads = options.threads or 0
    untuned = visops.Context(options.device, db=[], threads=threads)
    device = programs.describe(untuned.device)
    cases = programs.tune(options.workload, options.only, database)

    prepare_device(device)
    tuned = visops.Context(options.device, db=database, threads=threads)
    comparison = Comparison(tuned, untuned, device, options.rounds, not options.eager_only)
    peer = f"torch {torch.__version__}, torchvision {torchvision.__version__}"
    peer += ", eager only" if options.eager_only else ", eager and compiled"
    document |= {"device": device.identity, "peer": peer}

    table = report.Table(cases)
    print(f"{device.identity}\n{peer}\n\n{table.heading()}", flush=True)
    outcomes = []
    for case in cases:
        outcomes.append(comparison.compare(case))
        print(table.row(outcomes[-1]), flush=True)
        document["cases"].append(dataclasses.asdict(outcomes[-1]))
        save()
    print(f"\n{report.kernels(outcomes)}\n\n{report.tuning_time(cases)}", flush=True)

    document["overheads"] = programs.measure_overheads(ROOT / "bench/overhead.txt")
    save()
    print(f"\n{report.overheads(document['overheads'])}", flush=True)
    if not options.only:
        document["scale"] = programs.measure_scale(ROOT / "bench/workloads.txt")
        save()
        print(f"\n{report.scale(document['scale'])}", flush=True)
    return outcomes


def main() -> int:
    options = parse_options()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            outcomes = run(options, options.db or Path(scratch, "tuned.db"))
    except (OSError, ProgramError, visops.Error) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    failures = [f"{o.case.name}: {failure}" for o in outcomes for failure in o.failures]
    for failure in failures:
        print(f"bench: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
