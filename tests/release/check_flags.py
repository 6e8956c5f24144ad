"""Checks that the commands in a folder keep the flags and variables of every release.

A release's `flags.txt` has what `-h` showed, a fact a line. Its `probes.txt` has the rest: command
lines, each with a text that it must print.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
COMMANDS = [
    "contend",
    "fabric-bw",
    "fabric-dwarfs",
    "fabric-dwarfs matrixtool",
    "fabric-dwarfs perft",
    "fabric-info",
    "fabric-mix",
    "fabric-pingpong",
    "fabric-report",
    "fabric-run",
    "fabric-traffic",
]
OPTION = re.compile(r"(-\w)?(?:, )?(--[\w-]+)?(?: (\[?<.*))?")
NOTE = re.compile(r"\[(default|possible values|alias|aliases|run): ([^\]]*)\]")


def output_of(binaries: Path, line: str) -> str:
    """Both streams of a shell line, whose jobs keep to loopback."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("FARSIDE_")}
    env |= {"PATH": f"{binaries}:/usr/bin:/bin", "FARSIDE_IFACE": "lo", "COLUMNS": "100"}
    with tempfile.TemporaryDirectory() as scratch:
        return subprocess.run(
            ["timeout", "-s", "KILL", "60", "sh", "-c", line],
            cwd=scratch,
            env=env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ).stdout


def entries(help: str) -> Iterator[tuple[str, str, str]]:
    """The heading, the syntax and the description of each entry."""
    for block in help.split("\n\n"):
        heading, _, body = block.partition(":\n")
        for entry in re.split(r"\n(?= {2,6}\S)", body) if body else []:
            syntax, *description = re.split(r"\s{2,}", entry.strip())
            yield heading, syntax, " ".join(description)


def notes(name: str, description: str) -> Iterator[str]:
    for kind, text in NOTE.findall(description):
        if kind == "possible values":
            yield from (f"{name} may be {value}" for value in text.split(", "))
        elif kind.startswith("alias"):
            yield from (f"{name} is also {alias}" for alias in text.split(", "))
        else:
            yield f"{name} defaults to {'run: ' * (kind == 'run')}{text}"


def option_facts(short: str | None, long: str | None, value: str | None) -> Iterator[str]:
    if short and long:
        yield f"{long} is also {short}"
    if value is None or value.startswith("["):
        yield f"{long or short} stands alone"
    if value:
        yield f"{long or short} takes a value"


def facts(binaries: Path, command: str) -> Iterator[str]:
    """Each is something that a script may rely on, so that allowing more removes none."""
    help = output_of(binaries, f"{command} -h")
    found: list[str] = []
    arguments: list[str] = []
    for heading, syntax, description in entries(help):
        if heading == "Commands" and syntax != "help":
            yield from facts(binaries, f"{command} {syntax}")
        elif heading == "Arguments":
            arguments.append(syntax)
            found += notes(f"argument {len(arguments)}", description)
        elif syntax.startswith("-") and (option := OPTION.fullmatch(syntax)):
            found += [*option_facts(*option.groups()), *notes(option[2] or option[1], description)]
    if usage := re.search(r"^Usage: (.*)", help, re.MULTILINE):
        required = sum(syntax.startswith("<") for syntax in arguments)
        found += (f"takes arguments: {count}" for count in range(required, len(arguments) + 1))
        found += ["takes more arguments"] * any(syntax.endswith("...") for syntax in arguments)
        found += ["requires no flag"] * (" -" not in usage[1])
    yield from (f"{command}: {fact}" for fact in found)


def listing(binaries: Path) -> list[str]:
    patterns = output_of(binaries, "fabric-traffic --list").splitlines()
    return [
        *(fact for command in COMMANDS for fact in facts(binaries, command)),
        *("fabric-traffic: pattern {} is also {}".format(*line.split()) for line in patterns),
    ]


def failures(binaries: Path) -> Iterator[str]:
    today = set(listing(binaries))
    for file in HERE.glob("*/flags.txt"):
        lost = (fact for fact in file.read_text().splitlines() if fact not in today)
        yield from (f"{file.parent.name} promised `{fact}`" for fact in lost)
    for file in HERE.glob("*/probes.txt"):
        for probe in file.read_text().splitlines():
            line, is_probe, text = probe.partition(" => ")
            if is_probe and text not in (output := output_of(binaries, line)):
                yield f"{file.parent.name} promised `{probe}`, but it printed:\n{output}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder that holds the commands")
    parser.add_argument("--list", action="store_true", help="print their flags.txt instead")
    arguments = parser.parse_args()
    binaries = arguments.binaries.resolve()
    if arguments.list:
        print("\n".join(listing(binaries)))
        return 0
    broken = list(failures(binaries))
    print("\n".join(broken or ["The released flags and variables are kept."]))
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
