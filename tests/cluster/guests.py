"""Two emulated machines, each with its own kernel and a Soft-RoCE adapter.

Their cable is a Unix socket. A second interface carries only ssh from the sandbox, as a cluster's
management network does. They share the sandbox's scratch folder.
"""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandbox import SCRATCH, daemon, run, target_folder, until
from services import configure_ssh

BOOT_S = 180
CABLE = SCRATCH / "cable"


@dataclass(frozen=True)
class Guest:
    number: int

    @property
    def name(self) -> str:
        return f"g{self.number}"

    @property
    def address(self) -> str:
        return f"10.78.0.{self.number}"

    @property
    def ssh_port(self) -> int:
        return 2200 + self.number

    def command(self, *command: str | Path) -> list[str]:
        return ["ssh", self.name, shlex.join(map(str, command))]

    def run(self, *command: str | Path) -> str:
        return run(*self.command(*command)).stdout

    def shell(self, script: str) -> str:
        return self.run("sh", "-ec", script)

    def packets(self) -> tuple[int, int]:
        """How many its adapter has sent and received, acknowledgements included."""
        words = self.run("rdma", "statistic", "show", "link", "rxe0/1").split()
        sent, received = (int(words[words.index(it) + 1]) for it in ("sent_pkts", "rcvd_pkts"))
        return sent, received

    def emulator(self, sshd: Path) -> list[str]:
        boot = target_folder() / "guest"
        settings = f"name={self.name} address={self.address} sshd={sshd}"
        listens = "on" if self.number == 1 else "off"
        share = "security_model=none,multidevs=remap"
        return [
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "2048"),
            *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *("-kernel", f"{boot}/vmlinuz", "-initrd", f"{boot}/initramfs"),
            *("-append", f"console=ttyS0 quiet panic=-1 mitigations=off {settings}"),
            *("-virtfs", f"local,mount_tag=root,path=/,readonly=on,{share}"),
            *("-virtfs", f"local,mount_tag=scratch,path={SCRATCH},{share}"),
            *("-netdev", f"stream,id=cable,server={listens},addr.type=unix,addr.path={CABLE}"),
            *("-device", f"virtio-net-pci,netdev=cable,romfile=,mac=52:54:00:00:00:0{self.number}"),
            *("-netdev", f"user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{self.ssh_port}-:22"),
            *("-device", "virtio-net-pci,netdev=ssh,romfile="),
        ]


GUESTS = Guest(1), Guest(2)
HOSTS = ",".join(guest.name for guest in GUESTS)


@contextmanager
def booted() -> Iterator[None]:
    """Inside the block, plain `ssh NAME` logs in to either guest."""
    # An emulated processor takes a second to exchange keys, so all logins share one connection.
    client = f"HostName 127.0.0.1\nConnectTimeout 10\nControlPath {SCRATCH}/ssh-%n\n"
    client += "ControlMaster auto\nControlPersist yes\n"
    client += "".join(f"Host {guest.name}\nPort {guest.ssh_port}\n" for guest in GUESTS)
    sshd = configure_ssh(client)
    with ExitStack() as running:
        emulators = []
        for guest in GUESTS:
            log = SCRATCH / f"{guest.name}.log"
            emulators.append(running.enter_context(daemon(*guest.emulator(sshd), log=log)))
            for _ in until("the cable"):
                if CABLE.exists():
                    break
        for guest in GUESTS:
            for _ in until(f"{guest.name} to boot", BOOT_S):
                assert all(it.poll() is None for it in emulators), "a guest has stopped"
                if run("ssh", "-f", guest.name, "true", expect=None).returncode == 0:
                    break
        yield
