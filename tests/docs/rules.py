"""Which of the manual's commands are run, how they are shortened, and why the rest are not.

A line that no rule here excuses is run.
"""

import re
import shlex

from manual import ROOT

MAKEFILE = (ROOT / "Makefile").read_text().replace("\\\n", " ")
COMMANDS: list[str] = re.findall(r"^COMMANDS := (.*)", MAKEFILE, re.MULTILINE)[0].split()

HOST_FLAG = re.compile(r"-H.*|--?(hosts?|hostfile|machinefile|app|launch-with)(=.*)?|HOSTS=.*")
CLUSTER_PROGRAMS = {"aprun", "flux", "jsrun", "module", "mpiexec", "mpirun", "ssh"}
CLUSTER_PROGRAMS |= {"salloc", "sbatch", "scontrol", "srun"}

# Builds and test suites, each with what runs it. Only the names in them are checked.
RUN_ELSEWHERE = {
    r"make (lint|test|test-(cluster|diagnosis|rdma))\b": ".ci/run",
    r"tests/cluster/run\b": "make test-cluster",
    r"cargo (test|build)\b": "make test, which builds and tests the whole workspace",
    r"cargo install --locked --git URL farside-tools farside-dwarfs$": "make test-install",
    r"make (run|build)$": "make test-install does the same: a release build, and both commands",
}

# No test runs these, as they take minutes or record a release. Their names are checked too.
RUN_BY_HAND = [
    r"make (bench|soak|test-aarch64|test-install)\b",
    r"python3 benches/peers/compare\.py\b",
    r"target/venv/bin/python tests/browser/measure_large\.py\b",
    r"cargo rustdoc\b",
    r"python3 tests/release/\w+\.py .*\$NEW\b",
]

# The manual's sizes suit a release build. Each pattern is replaced, in this order.
SHORTENINGS = {
    r"(--iters) \d+": r"\1 3",
    r"(-n) ([5-9]|\d\d+)\b": r"\1 4",
    r"(--time-limit) \S+": r"\1 500ms",
    r"(--left_rows|--common_rows_columns|--right_columns) \d+": r"\1 64",
    r"(--montecarlo_trials) \d+": r"\1 1000",
    r"(--left_digits|--right_digits) \d+": r"\1 11",
    r"^fabric-bw(?!.* --(generate|pair-time))": r"\g<0> --pair-time 30ms",
    r"^fabric-pingpong(?!.* --(generate|iters|warmup))": r"\g<0> --iters 20 --warmup 2",
    r"^fabric-dwarfs(?= -)(?!.* (-c|-i|--left_rows) )": r"\g<0> --left_rows 8",
    r"^fabric-mix demo": r"\g<0> -mn 1 -mx 1 -rm 500:5",
}

# The examples are built already, so `cargo run` gives way to the program itself.
CARGO_RUN = re.compile(r"cargo run (?:--release )?-p farside --example (\w+)")


def words_of(line: str) -> list[str]:
    return shlex.split(line, comments=True)


def without_variables(line: str) -> str:
    """The line without its comment, and without the assignments before its program."""
    return re.sub(r"^(\w+=\S* +)+| +#.*", "", line)


def needs_hosts(line: str) -> bool:
    """Whether it names hosts, or needs a scheduler or another project's launcher."""
    words = words_of(re.sub(r"[();|&]", " ", line))
    shares_nodes = re.search(r"fabric-mix (run|suite) (?!\S+ local\b)", line)
    return bool(shares_nodes) or any(
        word in CLUSTER_PROGRAMS or HOST_FLAG.fullmatch(word) for word in words
    )


def is_run(line: str) -> bool:
    command = without_variables(line)
    is_excused = any(re.match(rule, command) for rule in [*RUN_ELSEWHERE, *RUN_BY_HAND])
    return not is_excused and not needs_hosts(line)


def shortened(line: str) -> str:
    for pattern, replacement in SHORTENINGS.items():
        line = re.sub(pattern, replacement, line)
    return CARGO_RUN.sub(r"target/release/examples/\1", line)


def documented_status(line: str) -> int:
    """0, unless the line's comment says `exits with N`."""
    said = re.search(r" #.*\bexits with (\d+)", line)
    return int(said[1]) if said else 0
