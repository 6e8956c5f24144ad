"""The page of fabric-bw."""

from conftest import Show
from reading import HeatMap, figure, legend, point_at, rightmost_marker, table
from results import nodes, slow_link

DARKEST, BRIGHTEST, ALARM, GREY = [68, 1, 84], [254, 232, 37], [226, 44, 26], [232, 234, 238]
# From a cell's middle to a spot clear of its figure, and to its edge.
CLEAR, EDGE = 0.3, 0.5


def test_a_slow_link_is_dark_outlined_and_named(show: Show) -> None:
    page = show(cluster=slow_link(nodes(4), (1, 2)))
    sentence = "The link from node1 to node2 is slow"
    assert page.locator(".findings li").all_text_contents() == [sentence]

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
    assert table(page)[0][2:] == ["12", "2,000", "2,000", "1,840", "25", "rank 1 → 2"]


def test_a_bad_host_and_a_cut_link_are_told_apart(show: Show) -> None:
    broken = slow_link(nodes(4), (1, 2))
    broken["meta"]["partial"] = True
    nothing = {"mb_per_s": None, "latency_us": None, "by_size": []}
    broken["rows"][0] |= {**nothing, "fault": {"unreachable": "no answer"}}
    host = {"kind": "node", "metric": "bandwidth", "ranks": [3], "direction": "send"}
    broken["findings"] = [{**host, "text": "node3 sends slowly"}]
    page = show(broken=broken)

    assert "broken is partial" in page.locator(".warning").inner_text()
    bandwidth = HeatMap(page, "Bandwidth (MB/s)", 4)
    assert bandwidth.point_at(0, 1)[1:] == ["Failed", "Unreachable: no answer"]
    assert bandwidth.colour(CLEAR, 1) == ALARM
    assert bandwidth.point_at(3, 0)[-1] == "node3 sends slowly"
    assert bandwidth.point_at(0, 3)[-1] == "2,000 MB/s"


def test_a_pair_that_was_slow_only_once_says_so(show: Show) -> None:
    noisy = slow_link(nodes(3), (0, 2))
    noisy["rows"][1]["alone"] = {"latency_us": None, "mb_per_s": 1990}
    page = show(
        noisy=noisy | {"findings": [], "cleared": [{"src": 0, "dst": 2, "metric": "bandwidth"}]}
    )
    assert "1 figure stood out at first" in page.locator(".findings").inner_text()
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
    bandwidth.point_at(154.5, 34.5)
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
