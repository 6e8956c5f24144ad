"""The pages of the other commands, and what holds for every page."""

import json

import results
from conftest import Show
from pytest import approx
from reading import HeatMap, figure, legend, notices, point_at, rightmost_marker, table
from results import case, nodes

COMPUTING = "rect[fill='#0072B2']"


def test_round_trips_overlay_and_have_a_distribution_for_each_size(show: Show) -> None:
    page = show(tcp=results.pingpong(36), shm=results.pingpong(1))
    chart = figure(page, "Latency against size")
    assert legend(chart)[::2] == ["tcp: am, median", "shm: am, median"]
    assert "Round trip (µs)" in chart.inner_text()
    assert point_at(rightmost_marker(chart)) == [
        "tcp: am, median",
        "Message size: 64 KiB",
        "100 µs",
    ]

    bandwidth = figure(page, "Bandwidth against size")
    assert point_at(rightmost_marker(bandwidth))[-1] == "1,310 MB/s"

    distribution = figure(page, "distribution at 64 KiB")
    assert distribution.is_hidden()
    page.locator("select").select_option("Latency distribution at 64 KiB")
    assert point_at(rightmost_marker(distribution))[1:] == ["Percentile: 99.99%", "500 µs"]


def test_going_back_leaves_the_menu_and_its_plot_in_step(show: Show) -> None:
    page = show(trips=results.pingpong(1))
    page.locator("select").select_option("Latency distribution at 64 KiB")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body.ready")
    # A browser restores a menu only after the page has loaded.
    page.wait_for_timeout(200)
    shown = page.locator(".chooser .plot:visible").get_attribute("aria-label")
    assert page.locator("select").input_value() == shown


def test_contend_has_a_chart_for_each_section(show: Show) -> None:
    page = show(threads=results.contend())
    assert page.locator("figcaption").all_text_contents() == ["C: put", "G: put", "G: put"]
    assert point_at(rightmost_marker(figure(page, "C: put"))) == ["i × i", "i: 4", "80 µs"]


def test_traffic_of_several_sizes_gives_curves(show: Show) -> None:
    page = show(small=results.traffic(1000), large=results.traffic(100_000))
    assert point_at(rightmost_marker(figure(page, "Time of the median")))[-1] == "1,000 µs"
    assert point_at(rightmost_marker(figure(page, "Bandwidth of the median")))[-1] == "100 MB/s"
    assert table(page, "Samples")[0][2:] == ["5", "5", "10", "29.2", "30", "100"]


def test_one_sweep_of_traffic_gives_curves_and_each_size_apart(show: Show) -> None:
    page = show(sweep=results.traffic_sweep((1024, 102_400)))
    time = ["all-gather on 4 ranks", "Message size: 100 KiB", "1,020 µs"]
    assert point_at(rightmost_marker(figure(page, "Time of the median"))) == time
    assert point_at(rightmost_marker(figure(page, "Bandwidth of the median")))[-1] == "300 MB/s"
    assert [row[:2] for row in table(page, "Samples")] == [
        ["all-gather of 1 KiB", "5"],
        ["all-gather of 100 KiB", "5"],
    ]
    assert figure(page, "Distribution at").count() == 2


def test_slowdowns_come_with_intervals_distributions_and_curves(show: Show) -> None:
    companies = [(None, 1), ("idle", 1.02), ("incast", 3)]
    cases = [case(name, ratio, size) for size in (1024, 4096) for name, ratio in companies]
    cases += [case("incast", 5, allocation="i"), case("incast", 4, nodes=16)]
    page = show(suite=results.mix(cases))

    heat = page.locator("table.heat")
    assert heat.locator("th.cell").all_text_contents() == ["linear 50:50", "interleaved 50:50"]
    cells = heat.locator("tbody").first.locator("td.cell")
    shown = ["≈ 1.02 ×\n0.92 to 1.12", "", "3.00 ×\n2.70 to 3.30", "5.00 ×\n4.50 to 5.50"]
    assert cells.all_inner_texts() == shown
    assert cells.last.evaluate("cell => cell.style.backgroundColor") == "rgb(68, 1, 84)"
    assert "Intervals are at 95%" in page.locator("main").inner_text()

    violins = figure(page, "all-reduce of 1 KiB, 8 nodes").locator("polygon")
    assert violins.count() == 4
    middle = ["incast · linear 50:50", "Median: 300 µs", "Middle half: 225 to 375 µs"]
    assert point_at(violins.nth(2))[:3] == middle

    by_size = figure(page, "Time against size")
    assert legend(by_size) == ["alone", "idle", "incast"]
    assert "incast\\nMessage size: 4 KiB\\n1,200 µs (1,080 to 1,320)" in by_size.get_attribute(
        "data-tips"
    )
    assert figure(page, "Bandwidth against size").count() == 1
    assert figure(page, "Time against nodes").count() == 1


def test_cases_with_the_same_labels_do_not_hide_each_other(show: Show) -> None:
    page = show(twice=results.mix([case("incast", 2), case("incast", 3)]))
    assert page.locator("td.cell strong").all_text_contents() == ["2.00 ×", "3.00 ×"]


def test_a_workers_bar_is_as_long_as_its_time(show: Show) -> None:
    page = show(matrix=results.dwarfs(nodes(2)))
    chart = figure(page, "Each worker's time")
    assert legend(chart) == ["Computing", "Communicating", "Idle"]
    first, second = chart.locator(f".plot {COMPUTING}").all()
    assert first.bounding_box()["width"] == approx(2 * second.bounding_box()["width"], abs=2)
    spent = ["Computing: 400 ms", "Communicating: 100 ms", "Idle: 500 ms"]
    assert point_at(second) == ["rank 1, cpu on node1", *spent]
    done = figure(page, "Each worker's share").locator(f".plot {COMPUTING}").first
    assert point_at(done)[1:] == ["Planned by weight: 50 %", "Done: 60 %"]


def test_hostile_names_stay_text(show: Show) -> None:
    name = "</text></svg></script></style>\"'><img id=x src=x onerror=alert(1)>&amp;"
    texts = dict.fromkeys(
        ["mix", "victim", "allocation", "split", "metric", "unit", "status"], name
    )
    failure = dict.fromkeys(["mix", "allocation", "split", "error"], name)
    everything = [
        results.slow_link([name, "b"], (0, 1)),
        json.loads(json.dumps(results.pingpong(1)).replace('"am"', json.dumps(name))),
        results.contend(name),
        results.traffic(8, name),
        results.mix([case(name, 2, size, **texts) for size in (1, 2)], failures=[failure]),
        results.dwarfs([name, name]),
    ]
    for result in everything:
        result |= {"missed": [name], "not_compared": [name]}
        result["meta"] |= {"provider": name, "settings": {**result["meta"]["settings"], name: name}}
    page = show(**{f"{name}{nth}": result for nth, result in enumerate(everything)})

    assert HeatMap(page, "Bandwidth (MB/s)", 2).point_at(0, 1)[0] == f"rank 0 ({name}) → rank 1 (b)"
    assert name in point_at(page.locator("td.cell").first)[0]
    assert name in point_at(figure(page, "Each worker's time").locator(COMPUTING).first)[0]
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 1


def test_results_without_rows_say_so(show: Show) -> None:
    commands = ["contend", *(f"fabric-{x}" for x in ["bw", "pingpong", "traffic", "mix", "dwarfs"])]
    page = show(**{command: results.result(command, nodes(2), []) for command in commands})
    assert sum("It has no rows." in notice for notice in notices(page)) == len(commands)
    assert page.locator("figure").count() == 0
