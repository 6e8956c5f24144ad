"""Talking to a program that answers each line of input with a line of JSON."""

import json
import select
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ANSWER_S = 300


@dataclass(frozen=True)
class Dialogue:
    process: subprocess.Popen[bytes]
    log: Path

    def say(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{line}\n".encode())

    def line(self, timeout_s: float = ANSWER_S) -> str:
        output = self.process.stdout
        assert output and select.select([output], [], [], timeout_s)[0], "no answer"
        line = output.readline().decode()
        assert line, "the program ended without an answer"
        return line.strip()

    def hear(self, timeout_s: float = ANSWER_S) -> dict[str, Any]:
        return dict(json.loads(self.line(timeout_s)))

    def ask(self, line: str, timeout_s: float = ANSWER_S) -> dict[str, Any]:
        self.say(line)
        return self.hear(timeout_s)

    def end(self) -> int:
        """Closes its input, and returns its exit status."""
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait(ANSWER_S)


@contextmanager
def dialogue(*command: str) -> Iterator[Dialogue]:
    """Shows the program's errors if the block fails."""
    pipe = subprocess.PIPE
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, bufsize=0) as process,
    ):
        try:
            yield Dialogue(process, Path(log.name))
        except Exception as cause:
            raise AssertionError(f"{' '.join(command)}\n{Path(log.name).read_text()}") from cause
        finally:
            process.kill()
