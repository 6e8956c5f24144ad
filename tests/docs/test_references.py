"""The manual's links lead somewhere, and its variables exist."""

import re
import runpy
from pathlib import Path

import manual
import pytest
from manual import PAGES, ROOT

SOURCES = ["benches", "contend", "fabric", "runtime", "shmem", "tests", "tools"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page: Path) -> None:
    for link in manual.links(page):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), link
            assert not anchor or anchor in manual.anchors(target), link


def test_the_readme_links_every_page() -> None:
    linked = {ROOT / link.partition("#")[0] for link in manual.links(PAGES[0])}
    assert set(PAGES[1:]) - linked == set()


def test_variables_are_named_in_the_source() -> None:
    def variables(files: list[Path]) -> set[str]:
        text = "".join(file.read_text(errors="replace") for file in files if file.is_file())
        return set(re.findall(r"\bFARSIDE_[A-Z0-9_]+", text))

    sources = [file for folder in SOURCES for file in (ROOT / folder).rglob("*")]
    assert variables(PAGES) - variables([ROOT / "Makefile", *sources]) == set()


def test_the_chart_shows_the_table_of_figures() -> None:
    chart = runpy.run_path(str(ROOT / "benches" / "peers" / "chart.py"))
    page = chart["PAGE"].read_text()
    assert len(chart["ROW"].findall(page)) > 20
    assert chart["CHART"].read_text() == chart["draw"](page), "run benches/peers/chart.py"
