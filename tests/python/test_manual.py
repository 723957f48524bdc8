"""The manual against the measured results, the field tables and the tree."""

import os
import re
import shutil
from pathlib import Path

import pytest

from bench import ROOT, chart, figures, manual, markdown, results
from bench.families import read_families

RENEW = "run python -m bench.manual"


@pytest.fixture
def build() -> Path:
    return Path(os.environ["VISOPS_LIBRARY"]).parent


@pytest.fixture
def stored(tmp_path, monkeypatch) -> results.Results:
    """A copy of the GPU's results, which the manual is then made from."""
    monkeypatch.setattr(results, "FOLDER", shutil.copytree(results.FOLDER, tmp_path / "results"))
    return results.Results(results.FOLDER / "cuda.json")


def prose(page: Path) -> str:
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_generated_tables_are_up_to_date(build) -> None:
    assert not list(manual.find_outdated_pages(build)), RENEW


def test_the_chart_is_up_to_date() -> None:
    assert chart.is_current(), RENEW


def test_every_operator_has_its_keys_on_its_familys_page(tuner) -> None:
    families = read_families()
    listed = sorted(operator["name"] for operator in tuner.json("ops"))
    assert sorted(name for names in families.values() for name in names) == listed
    for family, names in families.items():
        page = (ROOT / f"docs/operators/{family}.md").read_text("utf-8")
        assert sorted(re.findall(r"<!-- generated: keys (\w+)", page)) == sorted(names)


def test_every_link_leads_somewhere() -> None:
    broken = []
    for page in [*manual.list_pages(), ROOT / "CHANGELOG.md", ROOT / "databases/README.md"]:
        for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_every_path_in_the_tree_exists() -> None:
    """One with capitals stands for many, as kernels/ops/FAMILY does."""
    folders = "arch|bench|cmake|core|db|docs|examples|kernels|plans|programs|scripts|tests|tuner"
    missing = [
        f"{page.name}: {path}"
        for page in manual.list_pages()
        for path in re.findall(rf"`((?:{folders})/[a-z0-9_./*-]*)[` ]", prose(page))
        if not any(ROOT.glob(path))
    ]
    assert not missing


def test_a_new_row_replaces_its_own_and_outdates_the_manual(stored, build) -> None:
    first, *others = figures.read_cases("cuda", "workloads")
    new = first | {"device": "Another GPU, sm_90", "ratio": 123.0}
    stored.put_case(new)
    assert figures.read_cases("cuda", "workloads") == [new, *others]
    assert not chart.is_current()
    page = " ".join(manual.find_outdated_pages(build)[ROOT / "docs/performance.md"].split())
    assert "| 123.00 |" in page
    assert f"For `{first['name']}`: Another GPU;" in page


def test_a_failed_case_makes_no_table(stored, build) -> None:
    first = figures.read_cases("cuda", "workloads")[0]
    stored.put_case(first | {"failures": ["tuned has NaN"]})
    with pytest.raises(ValueError, match=f"{first['name']} failed"):
        manual.find_outdated_pages(build)


def test_another_file_is_not_taken_for_results(tmp_path) -> None:
    path = tmp_path / "other.json"
    path.write_text('{"device": "a GPU"}')
    with pytest.raises(results.FormatError, match="not a file of results"):
        results.Results(path)


def test_a_part_without_its_end_does_not_swallow_the_text_after_it() -> None:
    page = "# Page\n<!-- generated: a -->\nProse.\n<!-- generated: b -->\n<!-- end -->\n"
    with pytest.raises(ValueError, match="has no"):
        markdown.fill(page, str)
