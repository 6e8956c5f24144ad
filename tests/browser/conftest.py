"""Fixtures that run fabric-report and open its pages."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from chromium import chromium
from playwright.sync_api import Browser, Page
from results import Json

Report = Callable[..., subprocess.CompletedProcess[str]]
Show = Callable[..., Page]


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with chromium() as started:
        yield started


@pytest.fixture
def report(tmp_path: Path) -> Report:
    """Runs fabric-report in the test's own folder."""

    def run(*arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = [Path(os.environ["FABRIC_REPORT"]).resolve(), *arguments]
        return subprocess.run(
            command, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=60
        )

    return run


@pytest.fixture
def show(browser: Browser, report: Report, tmp_path: Path) -> Iterator[Show]:
    """Opens the page of some results, by label. The test fails if it errs or loads anything."""
    page = browser.new_page(viewport={"width": 1280, "height": 900}, offline=True)
    page.set_default_timeout(20_000)
    path = tmp_path / "page.html"
    troubles: list[object] = []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request))

    def open_page(**results: Json) -> Page:
        arguments = []
        for index, (label, result) in enumerate(results.items()):
            (tmp_path / f"{index}.json").write_text(json.dumps(result))
            arguments += [f"{index}.json", "--label", label]
        done = report(*arguments, "--html", path)
        assert (done.returncode, done.stderr) == (0, "")
        page.goto(path.as_uri())
        page.wait_for_selector("body.ready")
        return page

    yield open_page
    page.close()
    assert troubles == []
