"""Starting NBD servers side by side, and loading them with fio."""

import contextlib
import json
import re
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from socket import create_server
from typing import TypeVar

Figure = TypeVar("Figure")


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    socket: str
    uri: str

    def cpu_seconds(self) -> float:
        # The clock that clock_getcpuclockid(3) gives, which counts threads that have ended too.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def status(self, field: str) -> int:
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", text)[0])

    def megabytes(self, field: str = "VmRSS") -> float:
        return self.status(field) * 1024 / 1e6


def free_port() -> int:
    with create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def serving(commands: Mapping[str, str]) -> Iterator[dict[str, Server]]:
    """Runs each command, with SOCKET replaced by a path of its own, or PORT by a free one."""
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        servers = {}
        for number, (name, command) in enumerate(commands.items()):
            socket = f"{directory}/{number}"
            ready, uri = socket, f"nbd+unix:///?socket={socket}"
            if "PORT" in command:
                port = free_port()
                uri = f"{'nbds' if '--tls' in command else 'nbd'}://localhost:{port}"
                command = command.replace("PORT", f"{port} -P {ready}")
            words = shlex.split(command.replace("SOCKET", socket))
            process = stack.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            while not Path(ready).exists():
                if process.poll() is not None:
                    raise subprocess.CalledProcessError(process.returncode, words)
                time.sleep(0.05)
            servers[name] = Server(process, socket, uri)
        yield servers


@dataclass(frozen=True)
class Load:
    """What one run of fio achieved."""

    per_second: float
    cpu_microseconds: float


def fio(server: Server, options: str, seconds: float | None = 2) -> Load:
    """With no `seconds` it goes through the disk once."""
    command = f"fio --name=load --ioengine=nbd --group_reporting --output-format=json {options}"
    if seconds is not None:
        command += f" --time_based --runtime={seconds * 1000:.0f}ms --norandommap --randrepeat=0"
    if server.uri.startswith("nbds"):
        # libnbd looks for an ordinary user's certificates in HOME, and for root's in /etc.
        command = f"setpriv --reuid=nobody env HOME={Path.cwd()} {command}"
    before = server.cpu_seconds()
    output = subprocess.check_output([*command.split(), f"--uri={server.uri}"], text=True)
    cpu = server.cpu_seconds() - before
    job = json.loads(output[output.index("{") :])["jobs"][0]
    rate, count = (job["read"][key] + job["write"][key] for key in ("iops", "total_ios"))
    return Load(rate, cpu / count * 1e6)


def in_turns(
    servers: Mapping[str, Server], measure: Callable[[Server], Figure], rounds: int
) -> dict[str, list[Figure]]:
    """Measures each server once a round, in an order that rotates."""
    names = list(servers)
    figures: dict[str, list[Figure]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            figures[name].append(measure(servers[name]))
    return figures


def paired(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def show_heading(names: Sequence[str], variants: Sequence[str] = ()) -> None:
    columns = ["Load", *names, "Requests", "CPU", *variants]
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


def show_loads(
    title: str,
    loads: Mapping[str, Sequence[Load]],
    peers: Sequence[str],
    variants: Sequence[str] = (),
) -> None:
    """Prints a row. Its ratios are of the last server to the best of `peers` in each column.

    The `variants` of that server get only a ratio of requests.
    """
    rates = {name: [load.per_second for load in runs] for name, runs in loads.items()}
    costs = {name: [load.cpu_microseconds for load in runs] for name, runs in loads.items()}
    fastest = max((rates[name] for name in peers), key=statistics.median)
    cheapest = min((costs[name] for name in peers), key=statistics.median)
    shown = [name for name in loads if name not in variants]
    cells = [
        f"{statistics.median(rates[name]) / 1000:.1f} / {statistics.median(costs[name]):.1f}"
        for name in shown
    ]
    ratios = [paired(rates[shown[-1]], fastest), paired(costs[shown[-1]], cheapest)]
    ratios += [paired(rates[name], fastest) for name in variants]
    cells += [f"{ratio:.2f}" for ratio in ratios]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)
