"""Finds the flags, targets and files that a command names and that do not exist. It runs no job."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise

from manual import ROOT
from rules import COMMANDS, MAKEFILE, without_variables, words_of
from shell import DEADLINE_S, ask_for_help, run

SUBCOMMANDS = {"fabric-mix": ["run", "suite", "report"], "fabric-dwarfs": ["matrixtool", "perft"]}


@cache
def help_of(command: str) -> str:
    ways = [[], *([name] for name in SUBCOMMANDS.get(command, []))]
    return "".join(ask_for_help(command, way).output for way in ways)


def launcher_flags(words: list[str]) -> list[str]:
    """fabric-run's words up to the program, which would take a later --help for its own."""
    count = 0
    while count < len(words) and re.match(r"--?\w", words[count]):
        name = re.escape(words[count].lstrip("-"))
        entry = rf"^ +(-{name},? (--\S+ )?|(-\w, )?--{name} )<|\[alias: --{name}\]"
        count += 2 if re.search(entry, help_of("fabric-run"), re.MULTILINE) else 1
    return words[:count]


def refused_flags(words: list[str]) -> Iterator[str]:
    """What each of our commands among the words says against its flags and their values."""
    for at, word in enumerate(words):
        command = word.removeprefix("target/release/")
        if command not in COMMANDS or "cargo" in words[:at]:
            continue
        rest = words[at + 1 :]
        rest = rest[: next((n for n, word in enumerate(rest) if word[:1] in "|&;<>"), None)]
        parts = [rest]
        if command == "fabric-run":
            programs = groupby(rest, lambda word: word == ":")
            parts = [launcher_flags(list(part)) for is_colon, part in programs if not is_colon]
        for part in parts:
            if "--generate" not in part and (ended := ask_for_help(command, part)).status != 0:
                yield ended.output


def unknown_flags(words: list[str]) -> Iterator[str]:
    """For a command in a sentence, which may lack its values or have placeholders for them."""
    if words[0] in COMMANDS:
        known = re.findall(r"--[\w-]+", help_of(words[0]))
        flags = (word.partition("=")[0] for word in words if re.match(r"--\w", word))
        yield from (f"{words[0]} has no {flag}" for flag in flags if flag not in known)


@cache
def cargo_names() -> set[tuple[str, str]]:
    """Each package and target, after the flag that picks it."""
    asking = ["cargo", "metadata", "--no-deps", "--offline", "--format-version", "1"]
    answer = subprocess.check_output(asking, cwd=ROOT, timeout=DEADLINE_S)
    packages = json.loads(answer)["packages"]
    targets = (target for package in packages for target in package["targets"])
    return {("-p", package["name"]) for package in packages} | {
        (f"--{target['kind'][0]}", target["name"]) for target in targets
    }


def unknown_parts(selections: list[str]) -> Iterator[str]:
    for selection in selections:
        part, _, check = selection.partition(".")
        files = (ROOT / "tests/cluster").glob(f"*/{part}.py")
        if not any(f"def check_{check}" in file.read_text() for file in files):
            yield f"the cluster tests have no {selection}"


def refused_groups(arguments: list[str]) -> Iterator[str]:
    """The comparison's own parser judges its arguments, once bash has expanded their braces."""
    parse = f"{sys.executable} -B -c 'import compare; compare.parse_arguments()'"
    line = " ".join([parse, *arguments])
    ended = run(["bash", "-c", line], ROOT / "benches/peers", "/usr/bin:/bin")
    if ended.status != 0:
        yield ended.output


def unknown_targets(line: str) -> Iterator[str]:
    """For make, cargo and the scripts of the repository."""
    program, *rest = words_of(without_variables(line))
    plain = [word for word in rest if not word.startswith("-") and "=" not in word]
    if program == "make":
        targets = re.findall(r"^([\w-]+):", MAKEFILE, re.MULTILINE)
        yield from (f"make has no target {name}" for name in plain if name not in targets)
        yield from unknown_parts(re.findall(r"PARTS=([\w.]+)", line))
    elif program == "cargo":
        picks = (it for it in pairwise(rest) if it[0] in ("-p", "--bin", "--example", "--test"))
        yield from (f"cargo has no {' '.join(it)}" for it in picks if it not in cargo_names())
    elif program == "tests/cluster/run":
        yield from unknown_parts(plain)
    elif rest[:1] == ["benches/peers/compare.py"] and "--beside" not in rest:
        yield from refused_groups(rest[1:])
    scripts = (word for word in rest if re.fullmatch(r"(tests|benches)/\S+\.py", word))
    yield from (f"there is no {name}" for name in scripts if not (ROOT / name).exists())
