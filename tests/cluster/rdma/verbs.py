"""Real verbs, on Soft-RoCE between two emulated machines. Times mean little there, so this counts.

FARSIDE_TEST_TRIALS=10 takes the link down that many times, in place of twice.
"""

import json
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from adapters import Site
from c_programs import exercise
from dialogue import Dialogue, dialogue
from guests import GUESTS, HOSTS, booted
from sandbox import SCRATCH, binaries, run

fixture = booted

PROVIDER = "verbs;ofi_rxm"
FIRST, SECOND = GUESTS
TRACING = "/sys/kernel/tracing"
PEER_TIMEOUT_S = 10
# What emulation may add to a wait.
SLACK_S = 20
OUTAGES = (
    "ip link set eth0 down; sleep 2; ip link set eth0 up",
    "tc qdisc add dev eth0 root netem loss 100%; sleep 2; tc qdisc del dev eth0 root",
)


@contextmanager
def scripted(peer_timeout_s: int = 3600) -> Iterator[tuple[Dialogue, list[int]]]:
    """A job that must choose verbs unasked, and its ranks' process ids."""
    flags = ["--hosts", HOSTS, "--keep-going", f"--peer-timeout={peer_timeout_s}s"]
    with dialogue("fabric-run", *flags, "scripted") as job:
        start = job.hear()
        assert PROVIDER in start["info"], start
        yield job, start["pids"]


def check_the_suite_and_both_commands() -> None:
    site = Site((FIRST.name, SECOND.name), [], binaries())
    assert site.providers() == [PROVIDER]
    assert site.check(PROVIDER)


def check_openshmem() -> None:
    launcher = ["fabric-run", "--hosts", HOSTS, "--provider=verbs", "--peer-timeout=120s"]
    exercise([*launcher, "env", "SHMEM_SYMMETRIC_SIZE=16M"], 2, 1, timeout=300)


def check_transfers_to_a_stopped_rank() -> None:
    with scripted() as (job, pids):
        job.ask("put 8")
        SECOND.run("kill", "-STOP", str(pids[1]))
        states = f"grep -h State: /proc/{pids[1]}/task/*/status | sort -u"
        assert SECOND.shell(states) == "State:\tT (stopped)\n"
        # Six forms of each of the 18 lengths.
        job.ask(f"transfers {6 * 18} {1 << 20}")
        assert SECOND.shell(states) == "State:\tT (stopped)\n"
        SECOND.run("kill", "-CONT", str(pids[1]))
        assert job.end() == 0


def check_closing_with_unread_packets() -> None:
    assert "1 passed" in FIRST.run(binaries() / "endpoints", "--ignored", "on_verbs")


def kernel_calls() -> Counter[str]:
    """What Farside's threads on the first guest have called since this was last asked."""
    trace = FIRST.shell(f"cat {TRACING}/trace; echo >{TRACING}/trace")
    return Counter(re.findall(r"^ *(?:scripted|farside-\w+)-\d+ .*?: (\w+):", trace, re.MULTILINE))


def check_steady_transfers_register_nothing() -> None:
    probes = "p:registration rxe_reg_user_mr\np:getrandom __x64_sys_getrandom"
    FIRST.shell(f"cd {TRACING}; echo '{probes}' >kprobe_events; echo 1 >events/kprobes/enable")
    with scripted() as (job, _):
        job.ask(f"transfers {6 * 14} {64 << 10}")
        at_start = kernel_calls()
        job.ask(f"transfers 10000 {64 << 10}", 900)
        steady = kernel_calls()
        assert job.end() == 0
    FIRST.shell(f"echo 0 >{TRACING}/events/kprobes/enable")
    print(f"       at the start: {dict(at_start)}; in 10,000 puts and gets: {dict(steady)}")
    assert at_start["registration"] and at_start["getrandom"] and not steady


def packets_of(operation: Callable[[], object]) -> tuple[int, int]:
    """What the first guest's adapter sends and receives for it: the least of several tries."""
    counts = []
    for _ in range(4):
        before = FIRST.packets()
        operation()
        after = FIRST.packets()
        counts.append((after[0] - before[0], after[1] - before[1]))
    return min(counts)


def check_a_lone_put_takes_the_packets_of_a_write_and_a_read() -> None:
    bare = SCRATCH / "bare"
    run("cc", "-Wall", "-Werror", Path(__file__).with_name("bare.c"), "-o", bare, "-lfabric")
    with (
        dialogue(*SECOND.command(bare, SECOND.address)) as target,
        dialogue(*FIRST.command(bare, FIRST.address, target.line())) as initiator,
    ):
        floor = packets_of(lambda: initiator.ask(""))
        assert (initiator.end(), target.end()) == (0, 0)
    with scripted() as (job, _):
        ours = packets_of(lambda: job.ask("put 8"))
        assert job.end() == 0
    print(f"       packets sent and received: {ours} for a put, {floor} for a write and a read")
    assert 0 < ours[0] <= floor[0] and 0 < ours[1] <= floor[1]


def check_what_a_rank_pins_is_what_fabric_info_says() -> None:
    choice = json.loads(run("fabric-info", "--hosts", HOSTS, "--json").stdout)["choice"]
    assert choice["provider"] == PROVIDER and choice["interfaces"][0]["adapter"] == "rxe0", choice
    with scripted() as (job, pids):
        job.ask(f"transfers {6 * 18} {1 << 20}")
        pinned = int(FIRST.run("grep", "VmPin", f"/proc/{pids[0]}/status").split()[1]) << 10
        assert job.end() == 0
    segments = 2 << 20
    said = choice["lanes"] * (choice["pinned_per_lane"] + segments)
    print(f"       pinned: {pinned >> 20} MiB; fabric-info says {said >> 20} MiB")
    assert 0.8 * said < pinned < 1.2 * said


def limited(kibibytes: int, program: str) -> list[str]:
    """Runs the program on both guests with that `ulimit -l`, from which root would be exempt."""
    limit = ["prlimit", f"--memlock={kibibytes << 10}"]
    unprivileged = ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-ipc_lock"]
    return ["fabric-run", "--hosts", HOSTS, *limit, *unprivileged, str(shutil.which(program))]


def check_a_low_limit_on_locked_memory_is_named() -> None:
    """The first two leave room for Farside's own buffers, but not for rxm's."""
    done = run(*limited(20_000, "cycle"))
    assert json.loads(done.stdout)["provider"] != PROVIDER, done
    assert "the job runs on TCP" in done.stderr and "`ulimit -l` is 20000 KiB" in done.stderr, done
    done = run(*limited(20_000, "fabric-pingpong"), expect=None)
    assert done.returncode and "`ulimit -l` is 20000 KiB" in done.stderr, done
    done = run(*limited(44_000, "scripted"), expect=1)
    assert "`ulimit -l` is 44000 KiB" in done.stderr and "unreachable" not in done.stderr, done
    assert json.loads(run(*limited(48_000, "cycle")).stdout)["provider"] == PROVIDER


def check_an_adapter_that_carries_only_short_packets_is_given_up() -> None:
    FIRST.shell("ip link set eth0 mtu 1000")
    try:
        done = run("fabric-run", "--hosts", HOSTS, "cycle")
    finally:
        FIRST.shell("ip link set eth0 mtu 1500")
    assert json.loads(done.stdout)["provider"] != PROVIDER and "no test packet" in done.stderr, done


def outage(number: int) -> str:
    with scripted(PEER_TIMEOUT_S) as (job, _):
        job.ask("put 8")
        job.say("numbered 6")
        time.sleep(0.5)
        GUESTS[number // 2 % 2].shell(OUTAGES[number % 2])
        back = time.monotonic()
        # A target that gives up first says so first.
        heard = job.hear(PEER_TIMEOUT_S + SLACK_S)
        took_s, status = time.monotonic() - back, job.end()
        heard |= job.hear()
        assert heard["succeeded"] and set(heard["succeeded"]) <= set(heard["landed"])
        assert len(set(heard["handled"])) == len(heard["handled"]), "a message came twice"
        if heard["error"] is None:
            assert status == 0 and sorted(heard["handled"]) == list(range(heard["sent"]))
            return f"carried on, with {heard['sent']} messages"
        errors = job.log.read_text()
        assert status == 1 and re.search(r"on g\d is unreachable: rank \d on g\d tried", errors)
        return f"failed {took_s:.0f} s after the link was back: {heard['error']}"


def check_a_link_that_is_down_for_two_seconds() -> None:
    for number in range(int(os.environ.get("FARSIDE_TEST_TRIALS") or 2)):
        print(f"       {outage(number)}")
