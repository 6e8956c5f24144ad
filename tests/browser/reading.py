"""Reads a page as a user does: by pointing at things."""

from playwright.sync_api import Locator, Page

# Where the cells lie on a heat map's canvas.
LEFT, TOP, RIGHT = 104, 96, 84

DARKEST, BRIGHTEST, ALARM, GREY = [68, 1, 84], [254, 232, 37], [226, 44, 26], [232, 234, 238]


def figure(page: Page, title: str) -> Locator:
    return page.locator("figure").filter(has=page.locator("figcaption", has_text=title))


def legend(chart: Locator) -> list[str]:
    return chart.locator(".legend span").all_text_contents()


def tooltip(page: Page) -> list[str]:
    shown = page.locator("#tooltip")
    return shown.inner_text().splitlines() if shown.is_visible() else []


def point_at(shape: Locator) -> list[str]:
    shape.hover(force=True)
    return tooltip(shape.page)


def rightmost_marker(chart: Locator) -> Locator:
    """The last point of the first curve, which is drawn last."""
    return chart.locator(".plot circle:not(.ring)").last


def notices(page: Page) -> list[str]:
    return [" ".join(text.split()) for text in page.locator(".notice").all_inner_texts()]


def table(page: Page, heading: str) -> list[list[str]]:
    wanted = page.locator("table").filter(has=page.locator("th", has_text=heading))
    rows = wanted.first.locator("tbody tr").all()
    return [row.locator("td").all_text_contents() for row in rows]


class HeatMap:
    def __init__(self, page: Page, title: str, ranks: int) -> None:
        self.page = page
        self.canvas = figure(page, title).locator("canvas")
        self.cell = (self.canvas.evaluate("c => c.clientWidth") - LEFT - RIGHT) / ranks

    def place(self, src: float, dst: float) -> dict[str, float]:
        return {"x": LEFT + (dst + 0.5) * self.cell, "y": TOP + (src + 0.5) * self.cell}

    def point_at(self, src: float, dst: float) -> list[str]:
        self.canvas.hover(position=self.place(src, dst))
        return tooltip(self.page)

    def colour(self, src: float, dst: float) -> list[int]:
        read = "(c, {x, y}) => [...c.getContext('2d').getImageData(x, y, 1, 1).data.slice(0, 3)]"
        return self.canvas.evaluate(read, self.place(src, dst))
