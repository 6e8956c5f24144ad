"""What every Blink wrapper builds on. The names are Blink's, because wrappers import them."""

from __future__ import annotations


def sizeof_fmt(num: float, suffix: str = "B") -> str:
    """A size in binary units without decimals, such as 128KiB."""
    prefixes = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
    power = sum(abs(num) >= 1024**step for step in range(1, len(prefixes)))
    return f"{num / 1024**power:.0f}{prefixes[power]}{suffix}"


def metrics(*units: tuple[str, str]) -> list[dict[str, object]]:
    """Metadata for (name, unit) pairs, of which the first is the goal."""
    return [{"name": name, "unit": unit, "conv": at == 0} for at, (name, unit) in enumerate(units)]


def columns(rows: list[list[str]]) -> list[list[float]]:
    return [[float(row[at]) for row in rows] for at in range(len(rows[0]) if rows else 0)]


class base:
    def __init__(self, id_num: int, collect_flag: bool, args: str) -> None:
        self.id_num, self.collect_flag, self.args = id_num, collect_flag, args

    def set_nodes(self, node_list: list[str]) -> None:
        self.node_list, self.num_nodes = node_list, len(node_list)

    def set_process(self, process: object) -> None:
        self.process = process

    def set_output(self, stdout: bytes, stderr: bytes) -> None:
        self.stdout, self.stderr = stdout.decode(), stderr.decode()

    def get_binary_path(self) -> str | None:
        return None

    def run_app(self) -> str:
        prefix = self.get_binary_path()
        return "" if prefix is None else f"{prefix} {self.args}"

    def read_data(self) -> list[list[float]]:
        return []

    def get_bench_name(self) -> str:
        return ""

    def get_bench_input(self) -> str:
        return ""
