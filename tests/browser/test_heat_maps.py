"""The page of fabric-bw."""

import json

import pytest
from conftest import Show
from reading import (
    ALARM,
    BRIGHTEST,
    DARKEST,
    GREY,
    HeatMap,
    figure,
    legend,
    notices,
    point_at,
    rightmost_marker,
    table,
)
from results import NOTHING, broken_cluster, nodes, slow_link

# From a cell's middle to a spot clear of its figure, and to its edge.
CLEAR, EDGE = 0.3, 0.5


def test_a_slow_link_is_dark_outlined_and_named(show: Show) -> None:
    page = show(cluster=slow_link(nodes(4), (1, 2)))
    sentence = "The link from node1 to node2 is slow"
    assert page.locator(".notice li").all_text_contents() == [sentence]

    bandwidth = HeatMap(page, "Bandwidth (MB/s)", 4)
    assert bandwidth.point_at(1, 2) == ["rank 1 (node1) → rank 2 (node2)", "25 MB/s", sentence]
    assert bandwidth.point_at(2, 1) == ["rank 2 (node2) → rank 1 (node1)", "2,000 MB/s"]
    assert bandwidth.colour(1 + CLEAR, 2) == DARKEST
    assert bandwidth.colour(2 + CLEAR, 1) == BRIGHTEST
    assert bandwidth.colour(1 + EDGE, 2) == ALARM
    assert bandwidth.colour(3, 3) == GREY
    assert HeatMap(page, "latency (µs)", 4).point_at(1, 2)[1:] == ["12 µs"]

    against_size = figure(page, "Bandwidth against size")
    assert point_at(rightmost_marker(against_size))[1:] == ["Message size: 64 KiB", "2,000 MB/s"]
    assert table(page, "Worst")[0][1:] == ["node1 → node2", "25", "2,000", "1,840", "2,000", "12"]


def test_a_bad_host_and_a_cut_link_are_told_apart(show: Show) -> None:
    broken = slow_link(nodes(4), (1, 2))
    broken["meta"]["partial"] = True
    broken["rows"][0] |= {**NOTHING, "fault": {"unreachable": "no answer"}}
    host = {"kind": "node", "metric": "bandwidth", "ranks": [3], "direction": "send"}
    broken["findings"] = [{**host, "text": "node3 sends slowly"}]
    page = show(broken=broken)

    assert "Partial result" in notices(page)[0]
    bandwidth = HeatMap(page, "Bandwidth (MB/s)", 4)
    assert bandwidth.point_at(0, 1)[1:] == ["Failed", "Unreachable: no answer"]
    assert bandwidth.colour(CLEAR, 1) == ALARM
    assert bandwidth.point_at(3, 0)[-1] == "Unconfirmed: node3 sends slowly"
    assert bandwidth.point_at(0, 3)[-1] == "2,000 MB/s"


def test_a_pair_that_was_slow_only_once_says_so(show: Show) -> None:
    noisy = slow_link(nodes(3), (0, 2))
    noisy["rows"][1]["alone"] = {"latency_us": None, "mb_per_s": 1990}
    page = show(
        noisy=noisy | {"findings": [], "cleared": [{"src": 0, "dst": 2, "metric": "bandwidth"}]}
    )
    assert "1 figure stood out at first" in page.inner_text("main")
    notes = ["25 MB/s", "Slow only once, so no finding", "Measured again, alone: 1,990 MB/s"]
    assert HeatMap(page, "Bandwidth (MB/s)", 3).point_at(0, 2)[1:] == notes
    assert notes[1] not in HeatMap(page, "latency (µs)", 3).point_at(0, 2)


def test_one_slow_pair_among_many_stays_visible_and_can_be_zoomed_to(show: Show) -> None:
    page = show(large=slow_link(nodes(200), (150, 30), sizes=()))
    bandwidth = HeatMap(page, "Bandwidth (MB/s)", 200)
    nearby = [bandwidth.colour(150 + down, 30 + right) for down in (-1, 0) for right in (-1, 0)]
    assert DARKEST in nearby

    bandwidth.point_at(145, 25)
    page.mouse.down()
    bandwidth.point_at(154, 34)
    page.mouse.up()
    zoomed = HeatMap(page, "Bandwidth (MB/s)", 10)
    assert zoomed.point_at(5, 5)[:2] == ["rank 150 (node150) → rank 30 (node30)", "25 MB/s"]
    page.get_by_role("button", name="Show all ranks").click()
    assert zoomed.point_at(5, 5)[1] != "25 MB/s"


def test_compared_results_share_their_colours(show: Show) -> None:
    after = slow_link(nodes(2), (0, 1))
    after["rows"][1]["mb_per_s"] = 25
    page = show(before=slow_link(nodes(2), (0, 1)), after=after)
    assert HeatMap(page, "before: Bandwidth", 2).colour(1 + CLEAR, 0) == BRIGHTEST
    assert HeatMap(page, "after: Bandwidth", 2).colour(1 + CLEAR, 0) == DARKEST
    assert legend(figure(page, "Bandwidth distribution")) == ["before: 2 pairs", "after: 2 pairs"]


def test_a_group_is_outlined_and_a_tip_has_every_figure(show: Show) -> None:
    bandwidth = HeatMap(show(cluster=broken_cluster()), "Bandwidth (MB/s)", 6)
    assert bandwidth.point_at(3, 1)[1:] == [
        "12 MB/s",
        "99th percentile of latency: 48 µs",
        "Packets sent again: 1.2%",
        "Waited for a CPU: 25% of the time",
        "rack2 reaches the others slowly.",
    ]
    assert "rack2" not in bandwidth.point_at(3, 4)[-1]
    assert bandwidth.colour(2 + EDGE, 1) == bandwidth.colour(1, 2 + EDGE) == ALARM
    assert bandwidth.colour(3 + EDGE, 1) != ALARM


def test_the_curve_of_a_pair_that_was_cut_short_ends_with_its_figures(show: Show) -> None:
    result = slow_link(nodes(3), (0, 1))
    result["rows"][0]["by_size"].pop()
    for row in result["rows"][:2]:
        row["cut_short"] = True
    page = show(cluster=result)
    tips = json.loads(figure(page, "Bandwidth against size").get_attribute("data-tips"))
    lowest = [text for _, _, text in tips if text.startswith("lowest")]
    assert lowest == ["lowest pair, node0 → node1, cut short\nMessage size: 4 KiB\n25 MB/s"]
    fast = HeatMap(page, "Bandwidth (MB/s)", 3).point_at(0, 2)
    assert fast[1:] == ["2,000 MB/s", "Cut short to fit --pair-time"]


def test_pairs_within_a_host_do_not_darken_those_between_hosts(show: Show) -> None:
    result = slow_link(["a", "a", "b", "b"], (0, 0)) | {"findings": []}
    for row in result["rows"]:
        if row["src"] // 2 == row["dst"] // 2:
            row["mb_per_s"] = 5000 if row["src"] == 3 else 50_000
    page = show(cluster=result)
    bandwidth = HeatMap(page, "Bandwidth (MB/s)", 4)
    assert bandwidth.colour(CLEAR, 2) == bandwidth.colour(CLEAR, 1) == BRIGHTEST
    assert bandwidth.colour(3 + CLEAR, 2) == DARKEST
    worst = [row[1:3] for row in table(page, "Worst")[:2]]
    assert worst == [["a → b (rank 0 → 2)", "2,000"], ["b → b (rank 3 → 2)", "5,000"]]


@pytest.mark.parametrize(("start", "end"), [(0, 2), (2, 0), (0.4, 1.6)])
def test_a_drag_keeps_every_cell_that_it_touched(show: Show, start: float, end: float) -> None:
    page = show(cluster=slow_link(nodes(6), (1, 2)))
    bandwidth = HeatMap(page, "Bandwidth (MB/s)", 6)
    bandwidth.point_at(start, start)
    page.mouse.down()
    bandwidth.point_at(end, end)
    page.mouse.up()
    zoomed = HeatMap(page, "Bandwidth (MB/s)", 3)
    assert zoomed.point_at(2, 0)[0] == "rank 2 (node2) → rank 0 (node0)"
    assert zoomed.point_at(0, 2)[0] == "rank 0 (node0) → rank 2 (node2)"
