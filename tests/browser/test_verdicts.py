"""What a page and the terminal say first."""

import json

import pytest
import results
from conftest import Report, Show
from reading import notices, table
from results import nodes

MISS = "bandwidth 25 MB/s misses --min-bandwidth 100 MB/s"


@pytest.mark.parametrize("name", results.one_of_each())
def test_a_miss_opens_every_report(show: Show, report: Report, name: str) -> None:
    result = results.one_of_each()[name] | {"missed": [MISS], "findings": []}
    page = show(run=result)
    assert notices(page)[0].startswith(f"Missed 1 health check: {MISS}")
    assert page.locator("main .notice").first.bounding_box()["y"] < 200
    assert "No findings" not in page.inner_text("body")
    printed = report("-", stdin=json.dumps(result))
    assert (printed.returncode, printed.stderr) == (0, "")
    assert printed.stdout.startswith(f"Missed 1 health check:\n- {MISS}\n")


def test_the_page_and_the_terminal_give_one_verdict_and_table(show: Show, report: Report) -> None:
    result = results.broken_cluster()
    page = show(cluster=result)
    assert notices(page)[0] == (
        "Drain 1 host: node5 Look at: the group rack2 (node3, node4). "
        "Measured 20 of 30 pairs. 10 pairs failed."
    )
    hosts = table(page, "State")
    assert [row[1] for row in hosts] == ["ok"] * 3 + ["look at"] * 2 + ["drain"]
    printed = " ".join(report("-", stdin=json.dumps(result)).stdout.split())
    for part in [*notices(page), *map(" ".join, hosts)]:
        assert " ".join(part.split()) in printed.replace(" - ", " ")


def test_a_partial_run_says_of_how_many(show: Show) -> None:
    result = results.slow_link(nodes(6), (0, 1)) | {"findings": []}
    result["meta"]["partial"] = True
    for row in result["rows"][1:]:
        row |= results.NOTHING
    verdict = notices(show(partial=result))[0]
    assert verdict.startswith("Measured 1 of 30 pairs.")
    assert "Partial result." in verdict


def test_contend_answers_before_its_plots_which_share_an_axis(show: Show) -> None:
    result = results.contend()
    for row in result["rows"]:
        row["iter_us"] *= 3 if row["section"] == "G" else 1
    page = show(threads=result)
    assert "The worst is G: put, where 4 × 1 threads take 4 times" in notices(page)[0]
    plots = page.locator(".plot")
    assert page.locator("table").bounding_box()["y"] < plots.first.bounding_box()["y"]
    assert plots.nth(0).text_content().split() == plots.nth(1).text_content().split()
