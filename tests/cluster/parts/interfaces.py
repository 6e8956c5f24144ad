"""Which network a job picks on hosts that have several, and what it says when one is broken."""

import json

from hosts import INTERFACE, Cluster, cluster
from sandbox import run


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
