"""Tunes workloads, checks the results, times visops beside PyTorch, and stores the figures."""

import argparse
import datetime
import importlib
import os
import re
import sys
import tempfile
from pathlib import Path

import torch
import torchvision

import visops
from bench import ROOT, report, results
from bench.comparison import Comparison
from bench.families import read_families
from bench.figures import PROGRAM_TABLES, towers_table
from bench.precompile import precompile
from bench.programs import Device, ProgramError, Programs
from bench.results import Results
from bench.timing import prepare_device

SUITE = ROOT / "bench/workloads.txt"
MODEL_STUDIES = ("towers", "networks")
STUDIES = ("cases", *MODEL_STUDIES, *PROGRAM_TABLES)
# The name and the module of each peer other than PyTorch.
LIBRARIES = {
    "eager:onnxruntime": ("ONNX Runtime", "onnxruntime"),
    "eager:pillow": ("Pillow", "PIL"),
    "eager:opencv": ("OpenCV", "cv2"),
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    families, cores = read_families(), len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    add, narrow = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("workloads", nargs="*", type=Path, default=[SUITE], help="(bench/workloads.txt)")
    narrow("--only", metavar="REGEX", help="only lines whose label or problem matches")
    narrow("--family", action="append", choices=families, help="only its lines; may be repeated")
    add("--study", action="append", choices=STUDIES, help="measure only this; may be repeated")
    add("--device", help="cpu or cuda[:N] (CUDA if there is one, else cpu)")
    add("--threads", type=positive, metavar="N", help="of the CPU, for both sides (one a core)")
    add("--build", type=Path, default=ROOT / "build", metavar="FOLDER", help="(build)")
    add("--db", type=Path, metavar="FILE", help="use and keep this; tune only what it lacks")
    add("--rounds", type=positive, default=15, metavar="N", help="laps for each median (15)")
    add("--jobs", type=positive, default=cores, metavar="N", help="compilers at once (one a core)")
    add("--eager-only", action="store_true", help="leave out torch.compile, for a quick look")
    add("--ours-only", action="store_true", help="time whole models without their peers")
    add("--json", type=Path, metavar="FILE", help="store the rows there (bench/results/KIND.json)")
    options = parser.parse_args()
    if options.family:
        operators = (operator for family in options.family for operator in families[family])
        options.only = f"^({'|'.join(operators)}) "
    if not options.study:
        options.study = ["cases", "overhead"] if options.only else ["cases", "overhead", "scale"]
    return options


def results_path(options: argparse.Namespace, device: Device, scratch: Path) -> Path:
    """The manual takes neither a weaker peer's figures nor those of other people's labels."""
    is_ours = all(path.resolve().parent == SUITE.parent for path in options.workloads)
    is_brief = options.eager_only or options.ours_only
    folder = results.FOLDER if is_ours and not is_brief else scratch
    return Path(options.json or folder / f"{device.kind}.json")


class Run:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options, self._scratch = options, scratch
        self._database = options.db or scratch / "tuned.db"
        studies = [study for study in options.study if study in PROGRAM_TABLES]
        self._programs = Programs(options.build, studies, options.device)
        os.environ["VISOPS_LIBRARY"] = str(self._programs.library)
        if options.threads:
            os.environ["VISOPS_THREADS"] = str(options.threads)  # for the programs too
        self._untuned = visops.Context(options.device, db=[])
        self._device = self._programs.describe(self._untuned.device)
        self._results = Results(results_path(options, self._device, scratch))
        self._results.save()  # a bad path fails now, and not after the work
        self._setup = {
            "device": self._device.identity,
            "version": self._programs.version(),
            "date": datetime.date.today().isoformat(),
        }
        print(self._device.identity, flush=True)

    def compare_cases(self) -> list[str]:
        """Returns the failures."""
        options, device = self._options, self._device
        cases = self._programs.tune(options.workloads, options.only, self._database)
        prepare_device(device)
        if not options.eager_only:
            precompile(cases, device, options.jobs)
        tuned = visops.Context(options.device, db=self._database)
        comparison = Comparison(
            tuned, self._untuned, device, options.rounds, not options.eager_only
        )
        peer = f"torch {torch.__version__}, torchvision {torchvision.__version__}"
        peer += ", eager only" if options.eager_only else ""

        table = report.Table(cases)
        print(f"{peer}\n\n{table.heading()}", flush=True)
        rows = []
        for case in cases:
            rows.append(comparison.compare(case).as_row() | self._setup | {"peer": peer})
            for form, (name, module) in LIBRARIES.items():
                if form in rows[-1]["times_us"]:
                    rows[-1]["peer"] += f", {name} {importlib.import_module(module).__version__}"
            self._results.put_case(rows[-1])
            print(table.line(rows[-1]), flush=True)
        print(f"\n{report.kernels(rows)}\n\n{report.tuning_time(cases)}", flush=True)
        return [f"{row['name']}: {failure}" for row in rows for failure in row["failures"]]

    def compare_models(self, study: str) -> list[str]:
        """Returns the failures."""
        from bench.towers.cases import MODELS, STUDIED  # as they need safetensors
        from bench.towers.comparison import Contest

        options, kind = self._options, self._device.kind
        contest = Contest(
            self._programs,
            self._device,
            self._database,
            self._scratch,
            options.rounds,
            options.jobs,
            with_peers=not options.ours_only,
            with_compiled=not options.eager_only,
        )
        names = [name for name in STUDIED[study, kind] if re.search(options.only or "", name)]
        rows = []
        for row in contest.rows({name: MODELS[name] for name in names}):
            print(f"\n{row['name']}, tuned:\n{row.pop('profile')}", flush=True)
            rows.append(row | self._setup)
            self._results.put_case(rows[-1], study)
        print(towers_table(rows, kind), flush=True)
        return [f"{row['name']}: {failure}" for row in rows for failure in row["failures"]]

    def run_program(self, study: str) -> None:
        if study == "borrowing":
            sweep = ROOT / "bench/sweep.txt"
            self._programs.tune([sweep], None, self._database)
            measured = self._programs.measure(study, sweep, f"--db={self._database}")
        elif study == "ladders":
            workload = ROOT / "bench/ladders.txt"
            seconds = self._programs.tune_steps(workload, "^wide_", self._database)
            self._programs.tune([workload], None, self._database)
            timed = self._programs.measure(study, workload, f"--db={self._database}")
            measured = [row | {"tuning_seconds": seconds[row["label"]]} for row in timed]
        else:
            workload = SUITE if study == "scale" else ROOT / f"bench/{study}.txt"
            measured = self._programs.measure(study, workload)
        rows = [row | self._setup for row in measured]
        self._results.put_study(study, rows)
        print(f"\n{PROGRAM_TABLES[study](rows)}", flush=True)


def main() -> int:
    options = parse_options()
    failures = []
    try:
        with tempfile.TemporaryDirectory() as scratch:
            run = Run(options, Path(scratch))
            for study in options.study:
                if study == "cases":
                    failures += run.compare_cases()
                elif study in MODEL_STUDIES:
                    failures += run.compare_models(study)
                else:
                    run.run_program(study)
    except (OSError, ProgramError, results.FormatError, visops.Error) as error:
        failures.append(str(error))
    for failure in failures:
        print(f"bench: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
