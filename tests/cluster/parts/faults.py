"""Kills, freezes and cuts at seeded moments: no hang, no wrong data, and the right rank named.

FARSIDE_TEST_TRIALS=7,31 runs only those trials, and FARSIDE_TEST_AT_ONCE=1 one at a time.
"""

import os
import random
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass

from hosts import Cluster
from sandbox import run, until
from trials import HANG_S, RANKS, Soak, on_clusters, soak

FAULTS = ("kill", "freeze", "cut")
WORKS = ("puts", "calls", "collectives")
VERDICTS = {"kill": "was killed by signal 9", "freeze": "was stopped by a signal"}
PEER_TIMEOUT_S = 3
# Trials overload the machine, so this guards against waiting for the wrong thing, not for speed.
LATE_S = 10


@dataclass(frozen=True)
class Trial:
    seed: int
    fault: str
    work: str
    victim: int
    delay_s: float
    ranks_per_host: int
    provider: str
    keep_going: bool

    @classmethod
    def numbered(cls, seed: int) -> "Trial":
        dice, fault = random.Random(seed), FAULTS[seed % 3]
        return cls(
            seed=seed,
            fault=fault,
            work=WORKS[seed // 3 % 3],
            victim=dice.randrange(RANKS),
            delay_s=dice.uniform(0, 0.2),
            ranks_per_host=1 if fault == "cut" else dice.choice((1, 1, 2, RANKS)),
            provider=dice.choice(("tcp", "tcp", "tcp", "tcp;ofi_rxm")),
            keep_going=dice.random() < 0.6,
        )

    def command(self, site: Cluster) -> list[str]:
        # A death must be noticed with no help from the timeout.
        timeout_s = 10 * HANG_S if self.fault == "kill" else PEER_TIMEOUT_S
        flags = [f"--ranks={RANKS}", f"--provider={self.provider}", f"--peer-timeout={timeout_s}s"]
        program = ["soak", self.work, f"--seed={self.seed}"]
        if self.keep_going:
            flags.append("--keep-going")
            program.append("--carry-on")
        return ["fabric-run", *site.flags(self.ranks_per_host), *flags, *program]


def perform(site: Cluster, trial: Trial) -> float:
    """Returns how long the slowest survivor took to notice."""
    host = site.hosts[trial.victim // trial.ranks_per_host]
    with soak(trial.command(site)) as job:
        time.sleep(trial.delay_s)
        assert not job.events("failed"), "a rank failed before the fault"
        with job.fault(trial.fault, trial.victim, host) as struck_at:
            status = job.launcher.wait(HANG_S)
        assert status == 1, f"status {status} after {trial}"
        noticed_s = judge(job, trial, f"rank {trial.victim} on {host.name}") - struck_at
        assert noticed_s < LATE_S, f"{trial} was noticed after {noticed_s} s"
        return noticed_s


def judge(job: Soak, trial: Trial, victim: str) -> float:
    survivors = [rank for rank in range(RANKS) if rank != trial.victim]
    assert "; then rank" not in job.errors, f"a survivor crashed in {trial}"
    failures = job.events("failed")
    assert set(survivors) <= set(failures), f"a survivor never failed in {trial}"
    if trial.keep_going:
        assert set(survivors) <= set(job.events("carried_on")), f"survivors gave up in {trial}"
        for kind in ("failed", "thread_woke", "future_woke", "finished"):
            for rank in survivors:
                error = job.events(kind)[rank]["error"]
                assert victim in error, f"{kind} on rank {rank} names another in {trial}"
    else:
        # The first to notice exits, and the others may hear of that before they notice themselves.
        assert any(victim in failures[rank]["error"] for rank in survivors), f"unnamed in {trial}"
        assert trial.fault != "cut" or "became unreachable" in job.errors, trial
    how = VERDICTS.get(trial.fault)
    assert not how or f"fabric-run: {victim} {how}" in job.errors, f"blamed another in {trial}"
    return max(float(failures[rank]["at"]) for rank in survivors)


def check_a_hundred_faults() -> None:
    chosen = os.environ.get("FARSIDE_TEST_TRIALS")
    trials = [Trial.numbered(int(seed)) for seed in (chosen.split(",") if chosen else range(100))]
    delays = on_clusters(int(os.environ.get("FARSIDE_TEST_AT_ONCE", "6")), perform, trials)
    for fault in FAULTS:
        if own := [
            delay for trial, delay in zip(trials, delays, strict=True) if trial.fault == fault
        ]:
            median, worst = statistics.median(own), max(own)
            print(f"       {len(own)} x {fault}: noticed in {median:.3f} s, at worst {worst:.3f} s")


DEFAULT_PEER_TIMEOUT_S = 30
PAIRS = (("freeze", "freeze"), ("kill", "freeze"), ("kill", "kill"), ("cut", "kill"))


def regroup(site: Cluster, seed: int) -> float:
    """Strikes two ranks. Returns the peer timeouts until the last survivor knew its new team."""
    dice, faults = random.Random(seed), PAIRS[seed % len(PAIRS)]
    victims = dice.sample(range(RANKS), 2)
    is_default = seed < len(PAIRS)
    timeout_s = DEFAULT_PEER_TIMEOUT_S if is_default else PEER_TIMEOUT_S
    flags = [f"--ranks={RANKS}", *site.flags(1), "--keep-going"]
    flags += [f"--peer-timeout={timeout_s}s"] * (not is_default)
    program = ["soak", dice.choice(WORKS), f"--seed={seed}", "--regroup"]
    survivors = [rank for rank in range(RANKS) if rank not in victims]
    with soak(["fabric-run", *flags, *program]) as job, ExitStack() as struck:
        for fault, rank in zip(faults, victims, strict=True):
            time.sleep(dice.uniform(0, 0.01))
            struck_at = struck.enter_context(job.fault(fault, rank, site.hosts[rank]))
        for _ in until("the survivors to finish", 3 * timeout_s + LATE_S):
            if set(survivors) <= set(job.events("finished")):
                break
        teams, left_out = job.events("regrouped"), job.events("left_out")
        # Two against two is a tie, which the side of rank 0 wins. The dead are on no side.
        if faults == ("freeze", "freeze"):
            assert set(survivors) <= set(teams if 0 in survivors else left_out), "a wrong tie"
        else:
            assert set(survivors) <= set(teams), "no team"
        assert all(it["members"] == survivors for it in teams.values()), "a wrong team"
        ended_at = max(float((teams | left_out)[rank]["at"]) for rank in survivors)
        return (ended_at - struck_at) / timeout_s


def check_regrouping_after_two_faults() -> None:
    delays = on_clusters(6, regroup, range(32))
    median, worst = statistics.median(delays), max(delays)
    print(f"       regrouped in {median:.2f} peer timeouts, at worst {worst:.2f}")
    print("       at the default timeout: " + ", ".join(f"{it:.2f}" for it in delays[: len(PAIRS)]))


def strike_at_an_edge(site: Cluster, seed: int) -> int:
    dice = random.Random(seed)
    phase, longest_s = [("start", 0.5), ("setup", 0.01), ("finish", 0.01)][seed % 3]
    fault, victim, slots = dice.choice(list(VERDICTS)), dice.randrange(RANKS), dice.choice((1, 2))
    flags = [f"--ranks={RANKS}", *site.flags(slots), f"--peer-timeout={PEER_TIMEOUT_S}s"]
    flags += ["--keep-going"] * (dice.random() < 0.5)
    mishap = [f"--victim={victim}", f"--fault={fault}", f"--during={phase}"]
    mishap.append(f"--after={int(dice.uniform(0, longest_s) * 1e6)}us")
    command = ["fabric-run", *flags, "soak", "collectives", "--rounds=3", *mishap]
    done = run(*command, expect=None, timeout=HANG_S)
    blame = f"fabric-run: rank {victim} on {site.names[victim // slots]} {VERDICTS[fault]}"
    # The job may be over before the moment comes.
    assert (done.returncode, done.stderr) == (0, "") or blame in done.stderr, done
    assert done.returncode in (0, 1) and "panicked" not in done.stderr, done
    return done.returncode


def check_while_starting_and_finishing() -> None:
    statuses = on_clusters(6, strike_at_an_edge, range(18))
    assert sum(statuses) >= 6, f"too few faults came in time: {statuses}"
