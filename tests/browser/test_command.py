"""What fabric-report accepts and refuses."""

import json
from pathlib import Path

import pytest
import results
from conftest import Report

GOOD = results.slow_link(results.nodes(2), (0, 1))
TEXT = json.dumps(GOOD, indent=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        ("src,dst\n0,1\n", "it is not a result saved with --json"),
        ('{"rows": []}', 'it lacks "format"'),
        (TEXT[:200], "it is cut short at line"),
        (json.dumps({**GOOD, "format": 2, "meta": 0}), "it is in format 2"),
        (json.dumps({**GOOD, "command": "ls"}), 'it comes from "ls"'),
        (json.dumps({**GOOD, "rows": [{"src": 0}]}), "missing field `dst` at line 1"),
        (json.dumps({**GOOD, "rows": [results.pair(0, 7, 1)]}), "rank 7 in a job of 2 ranks"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_cause(
    report: Report, tmp_path: Path, text: str, cause: str
) -> None:
    (tmp_path / "bad.json").write_text(text)
    done = report("bad.json", "--html", "page.html")
    assert done.returncode == 2
    assert done.stderr.startswith("fabric-report: cannot use bad.json: ")
    assert cause in done.stderr
    assert not (tmp_path / "page.html").exists()


def test_the_page_never_replaces_a_result(report: Report, tmp_path: Path) -> None:
    for name in ["a.json", "b.json", "c"]:
        (tmp_path / name).write_text(TEXT)
    assert report("--html", "a.json", "b.json").returncode == 2
    assert report("c", "--html", "./c").returncode == 2
    assert {path.read_text() for path in tmp_path.iterdir()} == {TEXT}


def test_a_file_saved_on_windows_gives_the_same_page(report: Report) -> None:
    plain = report("-", "--html", "-", stdin=TEXT)
    windows = report("-", "--html", "-", stdin="\ufeff" + TEXT.replace("\n", "\r\n"))
    assert plain.stdout.startswith("<!DOCTYPE html>")
    assert windows.stdout == plain.stdout
