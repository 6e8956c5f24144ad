"""Pages on A4 paper, and on a phone."""

from pathlib import Path

import pytest
import results
from conftest import Show
from paper import Printout
from reading import DARKEST
from results import Json, case, nodes


def many_placements() -> Json:
    splits = [f"{share}:{100 - share}" for share in (10, 50, 90)]
    placements = [(allocation, split) for allocation in ["l", "i", "r", "+r"] for split in splits]
    cases = [
        case("incast of 128 KiB", 11.11 + nth, allocation=allocation, split=split)
        for nth, (allocation, split) in enumerate(placements)
    ]
    return results.mix(cases)


def test_no_table_loses_a_figure_on_paper(show: Show, tmp_path: Path) -> None:
    long = "a_result_with_a_very_long_name_and_no_place_to_break_it"
    hosts = [f"{host}.rack17.hall-b.cluster.example" for host in nodes(3)]
    page = show(
        **{f"{long}_{nth}": results.pingpong(123_456 * nth) for nth in (1, 2)},
        **{f"{long}_bw{nth}": results.slow_link(hosts, (0, nth)) for nth in (1, 2)},
        mix=many_placements(),
    )
    rows = [row.locator("td.number").all_text_contents() for row in page.locator("tr").all()]
    slowdowns = page.locator("td.cell strong").all_text_contents()
    assert len(slowdowns) == 12
    printed = Printout(page, tmp_path / "page.pdf").text()
    assert [it for it in [*map(" ".join, rows), *slowdowns] if it not in printed] == []


def test_nothing_stays_folded_on_paper(show: Show, tmp_path: Path) -> None:
    cluster = results.slow_link(nodes(40), (1, 2), sizes=())
    cluster["meta"]["settings"] = {"pairs": "stride"}
    cluster["missed"] = [f"miss number {nth}." for nth in range(12)]
    page = show(cluster=cluster, trips=results.pingpong(1))
    printed = Printout(page, tmp_path / "page.pdf").text()
    for part in ["node38, node39", "pairs stride", "number 11.", "node39 ok", "ion at 64 KiB"]:
        assert part in printed
    assert page.locator("details[open]").count() == 0


@pytest.mark.parametrize(
    "result", [results.mix([case("incast", 5)]), results.slow_link(nodes(4), (1, 2))]
)
def test_the_worst_prints_darkest(show: Show, tmp_path: Path, result: Json) -> None:
    assert Printout(show(result=result), tmp_path / "page.pdf").area_of(DARKEST) > 1000


def test_a_phone_gets_legible_text_and_no_wider_page(show: Show) -> None:
    page = show(**results.one_of_each())
    page.set_viewport_size({"width": 390, "height": 800})
    sizes = page.locator(".plot text:visible").evaluate_all(
        "all => all.map(it => parseFloat(getComputedStyle(it).fontSize) * it.closest('svg')"
        ".getScreenCTM().a)"
    )
    assert min(sizes) >= 10
    page.wait_for_function("() => document.documentElement.scrollWidth <= 390")
