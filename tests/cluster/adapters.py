"""Checks Farside on every RDMA provider that two hosts have. They must see this folder.

On each it runs the conformance suite, kills and stops a rank, and runs `contend` and `fabric-bw`.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

NOT_ADAPTERS = {"tcp", "net", "sockets", "udp", "shm", "sm2"}
# Each rank of the conformance suite prints this at the end of its job.
PASSED = "conformance: passed"
DEADLINE_S = 900
TESTS = ("conformance", "endpoints")


@dataclass(frozen=True)
class Site:
    hosts: tuple[str, str]
    launch_flags: list[str]
    binaries: Path

    def run(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        line = [str(self.binaries / command), *self.launch_flags, *arguments]
        return subprocess.run(
            line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=DEADLINE_S
        )

    def on_both(self, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        return self.run(command, "--hosts", ",".join(self.hosts), *arguments)

    def providers(self) -> list[str]:
        found = self.on_both("fabric-info", "--json")
        if not found.stdout:
            sys.exit(found.stderr)
        first, *rest = (row["providers"] for row in json.loads(found.stdout)["rows"])
        common = [name for name in first if all(name in others for others in rest)]
        # rxd makes a slow, reliable endpoint of datagrams, which Farside never chooses.
        return [it for it in common if it.split(";")[0] not in NOT_ADAPTERS and "rxd" not in it]

    def conformance(self, provider: str, job: str, survivors: int) -> str | None:
        """Returns what went wrong. Rank 0 stops and resumes rank 2, so they share a host."""
        test = [str(self.binaries / "conformance"), f"adapter::{job}", "--exact", "--ignored"]
        test += ["--nocapture", "--quiet"]
        with tempfile.NamedTemporaryFile("w") as appfile:
            for host in (*self.hosts, self.hosts[0]):
                print(shlex.join(["-np", "1", "-host", host, *test]), file=appfile, flush=True)
            flags = ["--provider", provider, "--tag-output", "--bind", "none"]
            flags += ["--keep-going"] * (survivors < 3)
            done = self.run("fabric-run", *flags, "--app", appfile.name)
        return None if done.stdout.count(PASSED) == survivors else done.stdout + done.stderr

    def measure(self, provider: str, command: str, *arguments: str) -> str | None:
        done = self.on_both(command, "--provider", provider, *arguments)
        return done.stdout + done.stderr if done.returncode else None

    def check(self, provider: str) -> bool:
        checks: dict[str, Callable[[], str | None]] = {
            "conformance": lambda: self.conformance(provider, "behaviours", 3),
            "a killed rank": lambda: self.conformance(provider, "killed", 2),
            "a stopped rank": lambda: self.conformance(provider, "stopped", 2),
            "contend": lambda: self.measure(provider, "contend", "--threads=2", "--iters=20"),
            "fabric-bw": lambda: self.measure(provider, "fabric-bw", "--quick", "--verify"),
        }
        passed = True
        for name, check in checks.items():
            began = time.monotonic()
            try:
                failure = check()
            except subprocess.TimeoutExpired as cause:
                failure = f"{cause}\n{(cause.stdout or b'').decode(errors='replace')}"
            if failure is not None:
                print(failure[-4000:])
                passed = False
            verdict = "ok" if failure is None else "FAILED"
            print(f"{verdict:6} {provider}: {name} ({time.monotonic() - began:.0f} s)", flush=True)
        return passed


def build(*flags: str) -> Path:
    """Builds the commands, and puts the test programs beside them. Returns their folder."""
    targets = [
        "--workspace",
        "--lib",
        "--bins",
        "--examples",
        *(f"--test={it}" for it in TESTS),
        *flags,
    ]
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics", *targets]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    built = (json.loads(line) for line in lines.splitlines())
    files = {it["target"]["name"]: Path(it["executable"]) for it in built if it.get("executable")}
    folder = files["fabric-run"].parent
    for test in TESTS:
        (folder / test).unlink(missing_ok=True)
        (folder / test).symlink_to(files[test])
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(prog="make test-adapters", description=__doc__)
    parser.add_argument("--hosts", required=True, help="two names, with a comma between them")
    parser.add_argument("--provider", help="check only this one")
    flags, launch_flags = parser.parse_known_args()
    hosts = flags.hosts.split(",")
    if len(hosts) != 2 or not all(hosts):
        parser.error("name two hosts, as in HOSTS=node1,node2")
    site = Site((hosts[0], hosts[1]), launch_flags, build())
    providers = [flags.provider] if flags.provider else site.providers()
    if not providers:
        sys.exit(f"no RDMA provider is on both hosts: see `fabric-info --hosts {flags.hosts}`")
    verdicts = [site.check(provider) for provider in providers]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
