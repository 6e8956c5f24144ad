"""Which network a job picks on hosts that have several, and what it says when one is broken."""

import json
import socket
import time
from contextlib import ExitStack
from random import Random

from hosts import INTERFACE, Cluster, cluster
from sandbox import run
from trials import soak


def add_decoy(site: Cluster, name: str, address: str) -> None:
    """Gives each host a live interface that leads nowhere. `{}` in the address numbers the host."""
    for number, host in enumerate(site.hosts, start=1):
        commands = [
            f"link add {name} up type bridge",
            f"link add {name}-in up master {name} type veth peer name {name}-out",
            f"link set {name}-out up",
            f"address add {address.format(number)} dev {name}",
        ]
        host.run("ip", "-batch", "-", stdin="\n".join(commands))


def add_second_network(site: Cluster) -> None:
    for number, host in enumerate(site.hosts, start=1):
        host.run("ip", "link", "add", "eth1", "link", INTERFACE, "up", "type", "macvlan")
        host.run("ip", "address", "add", f"10.88.0.{number}/24", "dev", "eth1")


def chosen(site: Cluster, *flags: str, slots: int = 1) -> list[str]:
    info = json.loads(run("fabric-info", *site.flags(slots), *flags, "--json", "-").stdout)
    return [interface["name"] for interface in info["choice"]["interfaces"]]


def check_decoys_lose() -> None:
    with cluster(3) as site:
        add_decoy(site, "docker0", "172.17.0.1/16")
        add_decoy(site, "tun0", "10.8.0.{}/24")
        # Only trying it shows that this one is no good.
        add_decoy(site, "bond0", "10.1.0.{}/24")
        assert chosen(site) == [INTERFACE] * 3
        run("fabric-run", *site.flags(), "cycle", "--all")


def check_asked_for() -> None:
    with cluster(2) as site:
        add_second_network(site)
        assert chosen(site, "--iface", "eth1") == ["eth1"] * 2
        assert chosen(site, "--iface", "10.88.0.0/16") == ["eth1"] * 2
        assert chosen(site, "--iface", site.subnet) == [INTERFACE] * 2
        assert chosen(site, "--iface", "eth0,eth1", slots=2) == ["eth0", "eth1"] * 2

        site.hosts[1].run("ip", "link", "delete", "eth1")
        refused = run("fabric-info", *site.flags(), "--iface", "eth1", expect=1)
        assert "a2 has no interface eth1" in refused.stderr and "10.77.0.2" in refused.stderr
        info = json.loads(run("fabric-info", *site.flags(), "--json", "-").stdout)
        assert "eth1" in json.dumps(info["differences"]), info["differences"]


def check_differences_are_shown() -> None:
    def differences() -> list[str]:
        info = run("fabric-info", *site.flags(), "--iface", "eth0", "--json", "-")
        return list(json.loads(info.stdout)["differences"])

    with cluster(3) as site:
        assert differences() == []
        site.hosts[1].run("ip", "link", "set", INTERFACE, "mtu", "1400")
        sentence = "the MTU of eth0 is 1400 on a2; 1500 on a1, a3"
        assert differences() == [sentence]
        text = run("fabric-info", *site.flags()).stdout
        assert sentence in text and "the same" not in text, text

        add_second_network(site)
        site.hosts[0].run("ip", "address", "add", "10.99.0.1/16", "dev", "eth1")
        renaming = "link set eth1 down\nlink set eth1 name ens1 mtu 1300\nlink set ens1 up\n"
        site.hosts[2].run("ip", "-batch", "-", stdin=renaming)
        found = differences()
        for sentence in (
            "the subnet of eth1 is 10.88.0.0/24 and 10.99.0.0/16 on a1; 10.88.0.0/24 on a2",
            "the MTU for 10.88.0.0/24 is 1500 on a1; 1400 on a2; 1300 on a3",
        ):
            assert sentence in found, found


def check_two_ranks_that_cannot_connect_are_named() -> None:
    with cluster(3) as site, site.hosts[1].cut_off(site.hosts[2]):
        for provider in ("tcp", "tcp;ofi_rxm"):
            flags = [*site.flags(), "--peer-timeout=2s", "--provider", provider]
            said = run("fabric-run", *flags, "cycle", "--all", expect=1, timeout=30).stderr
            facts = ("unreachable", "rank 1", "rank 2", "10.77.0.2", "10.77.0.3")
            assert any(all(fact in line for fact in facts) for line in said.splitlines()), said
            verdict = said.splitlines()[-1]
            assert all(fact in verdict for fact in ("after rank", "became unreachable")), said


def check_one_host_listens_on_loopback_only() -> None:
    with cluster(1) as site:
        command = ["fabric-run", "--ranks=4", "-x", "FARSIDE_SHM=0", "soak", "puts"]
        with soak(site.hosts[0].command(*command)):
            ports = site.hosts[0].run("ss", "-Hltun").splitlines()
    assert len(ports) >= 4 and all(" 127.0.0.1:" in port for port in ports), ports


def check_stray_connections_leave_a_job_running() -> None:
    """As from a monitoring probe, or a client that has the wrong port."""
    for provider in ("tcp", "tcp;ofi_rxm"):
        with cluster() as site:
            flags = [*site.flags(), "--peer-timeout=3s", "--provider", provider]
            with soak(["fabric-run", *flags, "soak", "calls"]) as job, ExitStack() as strays:
                port = site.hosts[0].run("ss", "-Hltn").split()[3].rpartition(":")[2]
                for greeting in (b"", b"GET / HTTP/1.0\r\n\r\n" * 20, Random(1).randbytes(4096)):
                    stray = socket.create_connection((site.hosts[0].address, int(port)), 10)
                    strays.enter_context(stray).sendall(greeting)
                time.sleep(4)
                assert job.launcher.poll() is None and not job.events("failed")
