"""Hosts made of network namespaces, joined by a bridge in the sandbox's own namespace."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sandbox import HOSTS_FILE, LOGIN, run

INTERFACE = "eth0"


@dataclass(frozen=True)
class Host:
    name: str
    address: str
    # The bridge's end of the host's cable. Shaping it slows what the host receives.
    port: str

    def command(self, *command: str) -> list[str]:
        """The command, run on this host under the host's own name."""
        rename = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.name]
        return ["ip", "netns", "exec", self.name, *rename, *command]

    def run(self, *command: str, stdin: str = "") -> str:
        return run("ip", "netns", "exec", self.name, *command, stdin=stdin).stdout

    @contextmanager
    def cut_off(self, *peers: "Host") -> Iterator[None]:
        """Silently drops what passes between this host and these peers, or else all."""
        addresses = ", ".join(peer.address for peer in peers)
        rules = (
            (f"ip saddr {{ {addresses} }}", f"ip daddr {{ {addresses} }}")
            if peers
            else (f"iifname {INTERFACE}", f"oifname {INTERFACE}")
        )
        # Outgoing packets are dropped by the bridge: the sender's own filter would tell it.
        inside = f"chain in {{ type filter hook input priority 0; {rules[0]} drop; }}"
        match = rules[1] if peers else ""
        ingress = f'type filter hook ingress device "{self.port}" priority 0'
        outside = f"chain out {{ {ingress}; {match} drop; }}"
        self.run("nft", "-f", "-", stdin=f"table inet cut {{\n{inside}\n}}\n")
        run("nft", "-f", "-", stdin=f"table netdev cut_{self.name} {{\n{outside}\n}}\n")
        try:
            yield
        finally:
            self.run("nft", "delete", "table", "inet", "cut")
            run("nft", "delete", "table", "netdev", f"cut_{self.name}")


@dataclass(frozen=True)
class Cluster:
    hosts: list[Host]
    subnet: str
    bridge: str

    @property
    def names(self) -> list[str]:
        return [host.name for host in self.hosts]

    def flags(self, slots: int = 1) -> list[str]:
        """The flags that put `slots` ranks of a Farside command on each host."""
        listed = ",".join(f"{name}:{slots}" for name in self.names)
        return ["--hosts", listed, "--launch-with", "ip netns exec {host}"]


@contextmanager
def cluster(size: int = 4, number: int = 0) -> Iterator[Cluster]:
    """Hosts a1, a2 and so on; or b1, b2 for `number` 1, so that several clusters can coexist."""
    letter, network = chr(ord("a") + number), f"10.77.{number}"
    bridge = f"switch-{letter}"
    hosts = [Host(f"{letter}{n}", f"{network}.{n}", f"to-{letter}{n}") for n in range(1, size + 1)]
    with ExitStack() as undo:
        run("ip", "link", "add", bridge, "up", "type", "bridge")
        undo.callback(run, "ip", "link", "delete", bridge)
        run("ip", "address", "add", f"{network}.254/24", "dev", bridge)
        for host in hosts:
            run("ip", "netns", "add", host.name)
            undo.callback(run, "ip", "netns", "delete", host.name)
            peer = ["peer", "name", INTERFACE, "netns", host.name]
            run("ip", "link", "add", host.port, "up", "master", bridge, "type", "veth", *peer)
            undo.callback(run, "ip", "link", "delete", host.port)
            setup = f"link set lo up\naddress add {host.address}/24 dev {INTERFACE}\n"
            host.run("ip", "-batch", "-", stdin=f"{setup}link set {INTERFACE} up\n")
        with HOSTS_FILE.open("a") as names:
            names.writelines(f"{host.address} {host.name}\n" for host in hosts)
            if number == 0:
                names.write(f"{network}.254 {LOGIN}\n")
        yield Cluster(hosts, f"{network}.0/24", bridge)
