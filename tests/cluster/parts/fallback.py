"""Whether a job takes an adapter or falls back to TCP. The adapter is the stand-in of
tests/stand_in, on the hosts' veths."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from hosts import INTERFACE, Cluster, cluster
from sandbox import SCRATCH, SCRATCH_BIN, run

SOURCES = Path(__file__).resolve().parents[2] / "stand_in"
NATIVE_TCP = ("net", "tcp")
FALLBACK = "the job runs on TCP"
# Each profile and fault, and the words that must give its cause.
BROKEN = (
    ("efa", "silent", ("efa", "no test packet")),
    ("cxi", "no-service", ("cxi", "fi_domain", "VNI")),
)
HANG_S = 40


@cache
def library() -> Path:
    built = SCRATCH / "libfabric-stand-in.so"
    includes = run("pkg-config", "--cflags", "libfabric").stdout.split()
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread", *includes]
    run("cc", *flags, "-o", built, *SOURCES.glob("*.c"), "-ldl")
    return built


def adapter(profile: str, fault: str = "") -> dict[str, str]:
    return {
        "FARSIDE_LIBFABRIC": str(library()),
        "STAND_IN_PROFILE": profile,
        "STAND_IN_IFACE": INTERFACE,
        "STAND_IN_FAULT": fault,
    }


def cycle(flags: list[str], env: dict[str, str], *prefix: str) -> tuple[dict[str, Any], list[str]]:
    """What a plain library program reports, and its notices."""
    done = run("fabric-run", *flags, *prefix, "cycle", "--all", env=env, timeout=HANG_S)
    report = json.loads(done.stdout[done.stdout.index("{") :])
    return report, [line for line in done.stderr.splitlines() if "farside: " in line]


def choice(site: Cluster, env: dict[str, str]) -> dict[str, Any]:
    shown = run("fabric-info", *site.flags(), "--json", "-", env=env, timeout=HANG_S)
    return dict(json.loads(shown.stdout)["choice"])


def check_a_working_adapter_is_chosen_unasked() -> None:
    providers = {"efa": "efa", "cxi": "cxi", "opx": "opx", "verbs": "verbs;ofi_rxm"}
    with cluster(3) as site:
        for profile, provider in providers.items():
            report, notices = cycle(site.flags(2), adapter(profile))
            assert (report["provider"], notices) == (provider, []), (report, notices)
            chosen = choice(site, adapter(profile))
            assert (chosen["provider"], chosen["notices"]) == (provider, []), chosen
        shown = run("fabric-info", *site.flags(), env=adapter("cxi")).stdout
        assert all(word in shown for word in ("cxi0", "ulimit -l", "pins")), shown


def check_all_ranks_fall_back_with_one_notice() -> None:
    with cluster(3) as site:
        for profile, fault, cause in BROKEN:
            report, notices = cycle(site.flags(2), adapter(profile, fault))
            assert report["provider"] in NATIVE_TCP and len(notices) == 1, (report, notices)
            assert all(word in notices[0] for word in (FALLBACK, *cause)), notices
            chosen = choice(site, adapter(profile, fault))
            assert chosen["provider"] in NATIVE_TCP, chosen
            assert all(word in chosen["notices"][0] for word in cause), chosen


def check_one_rank_that_cannot_open_it_takes_all_to_tcp() -> None:
    """The test packets pass, as that rank is not the one that sends its host's."""
    only_rank_3 = ["sh", "-c", '[ "$PMI_RANK" = 3 ] || unset STAND_IN_FAULT; exec "$@"', "sh"]
    with cluster(3) as site:
        report, notices = cycle(site.flags(2), adapter("cxi", "no-service"), *only_rank_3)
    assert report["provider"] in NATIVE_TCP and len(notices) == 1, (report, notices)
    assert all(word in notices[0] for word in (FALLBACK, "rank 3", "VNI")), notices


def check_no_fallback_where_it_was_ruled_out() -> None:
    with cluster(2) as site:
        flags = [*site.flags(), "--peer-timeout=2s"]
        for profile, fault, _ in BROKEN:
            cause = "VNI" if fault == "no-service" else "no answer within 2s"
            for command, env in (
                (["fabric-run", *flags, "cycle"], {"FARSIDE_PROVIDER": profile}),
                (["fabric-run", *flags, "cycle"], {"FARSIDE_FALLBACK": "0"}),
                (["fabric-bw", *flags], {}),
            ):
                env = adapter(profile, fault) | env
                done = run(*command, env=env, expect=None, timeout=HANG_S)
                said = done.stdout + done.stderr
                assert done.returncode > 0 and cause in said and FALLBACK not in said, said


def check_a_job_goes_on_with_the_contexts_that_there_are() -> None:
    if len(os.sched_getaffinity(0)) < 2:
        print("SKIPPED: a rank wants a second lane only if it has a second core")
        return
    # With a boot ID of its own a host does not share its cores with the others.
    own_machine = SCRATCH_BIN / "own-machine"
    own_machine.write_text(
        f'#!/bin/sh\necho "machine-$PMI_RANK" > "{SCRATCH}/boot-$PMI_RANK"\n'
        f'mount --bind "{SCRATCH}/boot-$PMI_RANK" /proc/sys/kernel/random/boot_id && exec "$@"\n'
    )
    own_machine.chmod(0o755)
    with cluster(2) as site:
        for contexts in (2, 1):
            env = adapter("opx") | {"STAND_IN_CONTEXTS": str(contexts)}
            report, _ = cycle([*site.flags(), "--bind=none"], env, own_machine.name)
            assert (report["provider"], report["lanes"]) == ("opx", contexts), report
        env |= {"FARSIDE_PROVIDER": "opx", "FARSIDE_LANES": "2"}
        said = run("fabric-run", *site.flags(), "cycle", env=env, expect=1, timeout=HANG_S).stderr
        assert "fi_endpoint" in said, said
