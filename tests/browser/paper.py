"""Prints a page on A4 as a browser does by default, and reads the sheets."""

from pathlib import Path

import pypdfium2
from playwright.sync_api import Page


class Printout:
    def __init__(self, page: Page, path: Path) -> None:
        page.pdf(path=path, format="A4")
        self.sheets = pypdfium2.PdfDocument(path)

    def text(self) -> str:
        """What lies on the paper, with single spaces between the words."""
        texts = (sheet.get_textpage().get_text_bounded() for sheet in self.sheets)
        return " ".join(" ".join(texts).split())

    def area_of(self, colour: list[int]) -> int:
        """How many square points have this colour."""
        area = 0
        for sheet in self.sheets:
            bitmap = sheet.render(rev_byteorder=True)
            area += bytes(bitmap.buffer).count(bytes(colour))
        return area
