"""A private network, process table, host name and /run for one part of the tests.

Nothing inside can reach the machine's network, and the kernel removes every process, namespace
and file when the part ends, however it ends. Farside's commands are on PATH, and the working
directory is an empty scratch folder.
"""

import os
import shlex
import socket
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

SCRATCH = Path("/run/scratch")
# For the tests' own stand-ins, such as an ssh that knows their keys.
SCRATCH_BIN = Path("/run/bin")
HOSTS_FILE = Path("/run/hosts")
LOGIN = "login"


def target_folder() -> Path:
    """Where cargo builds, and where `make` puts what it downloads."""
    return Path(os.environ.get("CARGO_TARGET_DIR", "target")).resolve()


def binaries() -> Path:
    """Inside a sandbox, the folder of the commands under test."""
    return Path(os.environ["PATH"].split(":")[1])


def enter(command: Sequence[str], commands: Path, deadline_s: float) -> bool:
    """Runs the command in a new sandbox, and says whether it succeeded."""
    path = f"{SCRATCH_BIN}:{commands}:{commands}/examples:/usr/sbin:/usr/bin:/sbin:/bin"
    kept = {
        name: value for name, value in os.environ.items() if name.startswith(("FARSIDE_", "LD_"))
    }
    kept["CARGO_TARGET_DIR"] = str(target_folder())
    namespaces = ["--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
    # The shell is process 1, and reaps orphans.
    init = ["sh", "-c", '"$@"; exit', "init"]
    try:
        done = subprocess.run(
            ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces, *init, *command],
            env={**kept, "PATH": path, "HOME": str(SCRATCH), "TMPDIR": str(SCRATCH)},
            stdin=subprocess.DEVNULL,
            timeout=deadline_s,
        )
    except subprocess.TimeoutExpired:
        print(f"FAILED: {command[-1]} was still running after {deadline_s} s")
        return False
    return done.returncode == 0


def furnish() -> None:
    assert os.getpid() == 2, "refusing to mount anything outside a new sandbox"
    for directory in ("/run", "/dev/shm"):
        run("mount", "-t", "tmpfs", "tmpfs", directory)
    SCRATCH.mkdir()
    SCRATCH_BIN.mkdir()
    os.chdir(SCRATCH)
    socket.sethostname(LOGIN)
    run("ip", "link", "set", "lo", "up")
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    HOSTS_FILE.write_text("127.0.0.1 localhost\n")
    run("mount", "--bind", HOSTS_FILE, "/etc/hosts")


def run(
    *command: str | Path,
    expect: int | None = 0,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float = 120,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, and checks its status unless `expect` is None."""
    done = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=timeout,
    )
    assert expect in (None, done.returncode), (
        f"status {done.returncode} from {shlex.join(map(str, command))}\n"
        f"{done.stdout[-3000:]}{done.stderr[-3000:]}"
    )
    return done


@contextmanager
def daemon(*command: str | Path, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Keeps a foreground server running, and shows its log if the block fails."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    except Exception:
        print(f"--- {log}\n{log.read_text()[-1500:]}")
        raise
    finally:
        process.kill()
        process.wait()


def processes() -> dict[int, str]:
    """The sandbox's other live processes, with their command lines."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            command = (entry / "cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
        except OSError:
            continue
        if command and int(entry.name) not in (1, os.getpid()):
            found[int(entry.name)] = command
    return found


def until(what: str, timeout: float = 30) -> Iterator[None]:
    """Loops until the caller breaks out, or fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
    raise TimeoutError(f"waited {timeout} s for {what}; running: {processes()}")


def assert_nothing_left(besides: Iterable[int] = ()) -> None:
    for _ in until("every process to end", 15):
        if not processes().keys() - besides:
            break
    assert not os.listdir("/dev/shm"), f"left in /dev/shm: {os.listdir('/dev/shm')}"
