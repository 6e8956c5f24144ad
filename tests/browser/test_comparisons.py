"""What got better or worse between results."""

import json
from pathlib import Path

import pytest
import results
from conftest import Report, Show
from reading import notices
from results import Json, case, nodes


def with_settings(result: Json, **settings: object) -> Json:
    result["meta"]["settings"] |= settings
    return result


def scaled(result: Json, field: str, factor: float) -> Json:
    for row in result["rows"]:
        row[field] = row[field] and row[field] * factor
    return result


def gets() -> Json:
    return json.loads(json.dumps(results.pingpong(9)).replace('"am"', '"get"'))


def bandwidths(factor: float, **settings: object) -> Json:
    result = scaled(results.slow_link(nodes(3), (0, 1)), "mb_per_s", factor)
    return with_settings(result, **settings)


def solves(factor: float, **settings: object) -> Json:
    result = results.dwarfs(nodes(2))
    result["summary"]["mean_us"] *= factor
    return with_settings(result, **settings)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (bandwidths(1, sizes=[8]), bandwidths(9, sizes=[64]), "before has sizes=[8], and after"),
        (bandwidths(1, op="put"), bandwidths(9, op="get"), "after has op=get"),
        (results.pingpong(1), gets(), "after has op=get"),
        (results.traffic(8), results.traffic(8000), "Only after has ring of 8000 B"),
        (results.traffic(8), results.traffic(8, "incast"), "after has pattern=incast"),
        (solves(1, left_rows=64), solves(9, left_rows=512), "after has left_rows=512"),
        (results.pingpong(1), results.contend(), "different commands do not compare"),
    ],
)
def test_unlike_results_get_a_warning_and_no_ratio(
    show: Show, before: Json, after: Json, reason: str
) -> None:
    page = show(before=before, after=after)
    assert reason in " ".join(page.locator(".notice.warning").all_inner_texts())
    assert not any(it.startswith(("Better", "Worse")) for it in notices(page))
    assert "against the" not in page.inner_text("main")


def one_host_worse() -> Json:
    result = results.slow_link(nodes(6), (0, 0)) | {"findings": []}
    for row in result["rows"]:
        row["mb_per_s"] *= 0.75 if row["src"] == 4 else 1
    return result


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        (
            results.slow_link(nodes(6), (1, 2)),
            one_host_worse(),
            [
                "Worse: Host node4, sending: bandwidth 25% worse, 2,000 → 1,500 MB/s",
                "Better: Pair node1 → node2: bandwidth 80 times better, 25 → 2,000 MB/s",
            ],
        ),
        (
            results.pingpong(1),
            results.pingpong(1.5),
            ["Worse: am of 1 KiB: median round trip 25% worse, 2 → 2.5 µs"],
        ),
        (
            results.contend(sections="C"),
            scaled(results.contend(sections="C"), "iter_us", 0.5),
            ["Better: C: put, a typical row: time 2 times better, 40 → 20 µs"],
        ),
        (
            results.traffic(1000),
            scaled(results.traffic(1000), "max_s", 3),
            ["Worse: ring of 1000 B: median sample 3 times worse, 10 → 30 µs"],
        ),
        (
            results.mix([case(None, 1), case("incast", 3)]),
            results.mix([case(None, 1.15), case("incast", 2)]),
            [
                "Better: all-reduce of 1 KiB, 8 nodes, beside incast, linear 50:50, "
                "Max-Duration: mean 33% better, 300 → 200 µs"
            ],
        ),
        (solves(1), solves(1.5), ["Worse: matrix: mean repeat 50% worse, 1,000 → 1,500 ms"]),
    ],
)
def test_each_change_is_called_better_or_worse(
    show: Show, report: Report, before: Json, after: Json, changes: list[str]
) -> None:
    page = show(before=before, after=after)
    assert [it for it in notices(page) if it.startswith(("Better", "Worse"))] == changes
    printed = " ".join(report("0.json", "1.json").stdout.replace("\n- ", " ").split())
    assert all(change in printed for change in changes)


def test_a_page_on_standard_output_has_it_to_itself(report: Report, tmp_path: Path) -> None:
    for name, base_us in [("a.json", 1), ("b.json", 9)]:
        (tmp_path / name).write_text(json.dumps(results.pingpong(base_us)))
    piped = report("a.json", "b.json", "--html", "-")
    saved = report("a.json", "b.json", "--html", "page.html")
    assert piped.stdout == (tmp_path / "page.html").read_text()
    assert "Worse:" in saved.stdout
    assert piped.stderr == saved.stdout
    assert report("a.json", "--html", "page.html").stdout == ""
