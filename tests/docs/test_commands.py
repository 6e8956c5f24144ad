"""Every command in the manual works as it is shown. `rules.py` says which cannot be run here."""

import re
from pathlib import Path

import manual
import names
import pytest
import rules
import shell
from manual import Block

BLOCKS = list(manual.blocks())
SHELL = [block for block in BLOCKS if block.language == "sh"]
RUNNABLE = [block for block in SHELL if any(map(rules.is_run, block.lines))]
APPFILES = [block for block in BLOCKS if block.language == "appfile"]
PROGRAMS = [*rules.COMMANDS, "fabric-oshcc", "make", "cargo", "python3", "tests/cluster/run"]


def place(block: Block) -> str:
    return block.place


def starts_a_program(line: str) -> bool:
    return rules.without_variables(line).partition(" ")[0] in PROGRAMS


@pytest.mark.parametrize("block", RUNNABLE, ids=place)
def test_commands_exit_as_documented(block: Block, tmp_path: Path) -> None:
    shell.furnish(tmp_path)
    for line in filter(rules.is_run, block.lines):
        ended = shell.run_line(rules.shortened(line), tmp_path)
        assert ended.status == rules.documented_status(line), f"{line}\n{ended.output}"


@pytest.mark.parametrize("block", SHELL + APPFILES, ids=place)
def test_flags_and_targets_exist_as_written(block: Block) -> None:
    for line in block.lines:
        words = ["fabric-run"] * (block in APPFILES) + rules.words_of(line)
        assert [*names.refused_flags(words), *names.unknown_targets(line)] == [], line


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_commands_in_sentences_name_what_exists(page: Path) -> None:
    for span in filter(starts_a_program, manual.code_spans(page)):
        words = rules.without_variables(span).split()
        assert [*names.unknown_flags(words), *names.unknown_targets(span)] == [], span


def test_no_command_hides_in_another_kind_of_block() -> None:
    for block in BLOCKS:
        language = block.language.partition(",")[0]
        assert language in ("sh", "appfile", "text", "rust", "toml", "json"), block.place
        if language == "text":
            shown = (re.sub(r"^\$ ", "", line) for line in block.lines)
            commands = [line for line in shown if starts_a_program(line) and " -" in line]
            assert commands == [], f"{block.place} should be marked sh"


@pytest.mark.parametrize(
    "line",
    [
        "fabric-bw --hosts=a,b",
        "fabric-bw -Ha,b",
        "fabric-run -np 1 ./server : -host b ./client",
        "fabric-run --app file",
        "fabric-mix run mix nodes.txt",
        "echo $(scontrol show hostnames)",
        "FARSIDE_SHM=0 srun ./program",
        "make test-adapters HOSTS=a,b",
    ],
)
def test_a_line_with_hosts_is_never_run(line: str) -> None:
    assert not rules.is_run(line)


@pytest.mark.parametrize(
    "line",
    [
        "fabric-bw --pairs sideways",
        "fabric-bw --quick --sideways",
        "fabric-run -n 2 --bind sideways ./program",
        "fabric-run -np 1 ./server : -np 1 -sideways ./client",
        "fabric-mix suite my-suite local -ro sideways",
        "make sideways",
        "cargo test -p farside --test sideways",
        "tests/cluster/run faults.sideways",
        "python3 benches/peers/compare.py sideways",
    ],
)
def test_a_wrong_name_is_found(line: str) -> None:
    found = [*names.refused_flags(rules.words_of(line)), *names.unknown_targets(line)]
    assert "sideways" in "".join(found)
