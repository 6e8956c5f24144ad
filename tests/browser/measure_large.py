"""Times the report of a large made-up fabric-bw result: python measure_large.py REPORT [RANKS].

Every figure has its own noise, as real ones do, so the page compresses no better than a real one.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import results
from chromium import chromium
from reading import HeatMap

SIZES = tuple(4096 * 4**step for step in range(6))


def write_result(path: Path, ranks: int) -> None:
    """Writes row by row: a million of them at once would take many gigabytes."""
    noise = random.Random(1)
    hosts = results.nodes(ranks)
    before, after = json.dumps(results.result("fabric-bw", hosts, ["ROWS"])).split('"ROWS"')
    with path.open("w") as file:
        for index, (src, dst) in enumerate(results.ordered_pairs(ranks)):
            row = results.pair(src, dst, 9000 * noise.lognormvariate(0, 0.2), SIZES)
            row |= {"src_host": hosts[src], "dst_host": hosts[dst]}
            row |= {
                "peak_mb_per_s": row["mb_per_s"],
                "cut_short": False,
                "alone": None,
                "fault": None,
            }
            row["latency_us"] = 2 * noise.lognormvariate(0, 0.2)
            row["p99_us"] = 5 * noise.lognormvariate(0, 0.4)
            row |= {"retransmitted": 0.0, "cpu_wait": noise.uniform(0, 0.02)}
            file.write((",\n" if index else before) + json.dumps(row))
        file.write(after)


def measure(report: str, ranks: int, folder: Path) -> None:
    result, html = folder / "large.json", folder / "large.html"
    write_result(result, ranks)
    began = time.monotonic()
    subprocess.run([report, result, "--html", html], check=True)
    making = time.monotonic() - began
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"{ranks} ranks, {result.stat().st_size / 1e6:.0f} MB of JSON")
    print(f"made in {making:.1f} s with {peak:.1f} GB: {html.stat().st_size / 1e6:.1f} MB")

    with chromium() as browser:
        page = browser.new_page()
        began = time.monotonic()
        page.goto(html.as_uri())
        page.wait_for_selector("body.ready")
        print(f"opened in {time.monotonic() - began:.1f} s")
        bandwidth = HeatMap(page, "Bandwidth (MB/s)", ranks)
        bandwidth.point_at(0, 0)
        page.mouse.down()
        bandwidth.point_at(ranks / 2, ranks / 2)
        began = time.monotonic()
        page.mouse.up()
        print(f"zoomed in {time.monotonic() - began:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1024, Path(scratch))
