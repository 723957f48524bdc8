"""Makes the tables and the chart of the README and docs/, from bench/results and a build."""

import argparse
import functools
import sys
from collections.abc import Callable
from pathlib import Path

from bench import ROOT, chart, figures, keys, markdown
from bench.families import read_families
from bench.programs import ProgramError, list_operators


def list_pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def find_outdated_pages(build: Path) -> dict[Path, str]:
    """With the text that each should have."""
    operators = list_operators(build)
    generators: dict[str, Callable[..., str]] = {
        "cases": figures.cases,
        "clips": figures.clips,
        "libraries": figures.libraries,
        "study": figures.study,
        "towers": figures.towers,
        "towers_headline": figures.towers_headline,
        "headline": figures.headline,
        "keys": functools.partial(keys.keys, operators),
        "shared_keys": functools.partial(keys.shared_keys, operators),
        "index": functools.partial(keys.index, operators, read_families()),
    }
    outdated = {}
    for path in list_pages():
        page = path.read_text("utf-8")
        try:
            filled = markdown.fill(page, lambda name, *words: generators[name](*words))
        except (KeyError, ValueError) as error:
            raise ValueError(f"{path}: {error!r}") from error
        if filled != page:
            outdated[path] = filled
    return outdated


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m bench.manual", description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=ROOT / "build", metavar="FOLDER", help="(build)")
    try:
        for path, page in find_outdated_pages(parser.parse_args().build).items():
            path.write_text(page, "utf-8")
            print(f"wrote {path.relative_to(ROOT)}")
        if not chart.is_current():
            chart.draw()
            print(f"wrote {chart.PATH.relative_to(ROOT)}")
    except (ImportError, OSError, ProgramError, ValueError) as error:
        print(f"bench.manual: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
