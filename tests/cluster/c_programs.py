"""The C programs of OpenSHMEM's own tests, built for the parts that run them across hosts."""

from collections.abc import Sequence
from pathlib import Path

from sandbox import binaries, run

SOURCES = Path(__file__).resolve().parents[2] / "shmem" / "tests"


def compiled(name: str, sources: Sequence[Path]) -> str:
    """It is put where every host sees it."""
    program = binaries() / f"shmem-{name}"
    run("fabric-oshcc", "-O1", "-o", program, *sources)
    return str(program)


def behaviours() -> str:
    return compiled("behaviours", sorted(SOURCES.glob("c/*.c")))


def exercise(launcher: Sequence[str], pes: int, sharing: int, timeout: float = 120) -> None:
    """The behaviours pass, and a global exit gives its status, even 0, and keeps all output."""
    passed = run(*launcher, behaviours(), timeout=timeout).stdout
    assert passed == f"passed on {pes} PEs, {sharing} sharing memory\n", passed
    endings = compiled("endings", [SOURCES / "endings.c"])
    for status in (0, 42):
        ended = run(*launcher, endings, "exit", str(status), expect=status, timeout=timeout)
        assert ended.stdout.count("output of") == pes, ended
    ended = run(*launcher, endings, "stack", expect=None, timeout=timeout)
    assert ended.returncode != 0 and f"shmem_long_put on PE {pes - 1}: " in ended.stderr, ended
