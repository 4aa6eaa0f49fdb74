"""The rootwrap programs beside oslo.rootwrap and sudo.

FILTERS can name a directory of real filter files. Without it, 75 made-up filters stand in.
"""

import contextlib
import importlib
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from pairing import Times, interleave, shell, show
from workloads import PROJECT, UNLADEN, packaged

WRAPPER, DAEMON, CLIENT = (f"{UNLADEN}-rootwrap{end}" for end in ("", "-daemon", "-client"))
PEERS = PROJECT / "target/peers"
EXEC_ONLY = """use std::os::unix::process::CommandExt;
fn main() { panic!("{}", std::process::Command::new("/usr/bin/true").exec()) }"""


class Client(Protocol):
    def execute(self, words: Sequence[str], stdin: str | None = None) -> tuple[int, str, str]: ...


def original(function: str) -> list[str]:
    """As pip would install it, with the system's Python and compiled modules."""
    script = Path(f"oslo-{function}").absolute()
    script.write_text(
        f"#!/usr/bin/python3\nimport sys\nsys.path.insert(0, {str(PEERS / 'oslo')!r})\n"
        f"from oslo_rootwrap import cmd\ncmd.{function}()\n"
    )
    script.chmod(0o755)
    return [str(script), "conf"]


def real_client(start: Sequence[str]) -> Client:
    sys.path.append(str(PEERS / "oslo"))
    client: Client = importlib.import_module("oslo_rootwrap.client").Client(start)
    assert client.execute(["true"])[0] == 0
    return client


def made_up(count: int) -> str:
    kinds = [
        "CommandFilter, tool{0}, root",
        "EnvFilter, env, root, LC_ALL=C, tool{0}",
        r"RegExpFilter, tool{0}, root, tool{0}, -n, \d+, /dev/.*",
    ]
    return "".join(f"filter{n}: {kinds[n % 3].format(n)}\n" for n in range(count))


def configure(filters: str | None = None, conf: str = "conf", settings: str = "") -> None:
    """The filter for `true` comes after all the others."""
    subprocess.run([PROJECT / "scripts/install-peers"], check=True)
    own, real = Path(f"{conf}.d").absolute(), os.environ.get("FILTERS") if filters is None else None
    own.mkdir(exist_ok=True)
    filters = filters if filters is not None else "" if real else made_up(75)
    (own / "a").write_text(f"[Filters]\n{filters}true: CommandFilter, true, root\n")
    directories = f"{real},{own}" if real else own
    Path(conf).write_text(
        f"[DEFAULT]\nfilters_path={directories}\nexec_dirs=/sbin,/usr/sbin,/bin,/usr/bin\n{settings}"
    )


@contextlib.contextmanager
def service() -> Iterator[list[str]]:
    """Gives the words that come before a command."""
    Path("socket").unlink(missing_ok=True)
    with subprocess.Popen([DAEMON, "--listen", "socket", "conf"]) as daemon:
        try:
            while subprocess.call([CLIENT, "socket", "true"], stderr=subprocess.DEVNULL):
                assert daemon.poll() is None
            yield [CLIENT, "socket"]
        finally:
            daemon.terminate()


def one_shot() -> None:
    configure()
    Path("exec.rs").write_text(EXEC_ONLY)
    shell("rustc -O -C lto -C panic=abort -C strip=symbols -l static:-bundle=gcc_eh exec.rs")
    ours, theirs = [WRAPPER, "conf", "true"], [*original("main"), "true"]
    quick = {"true": ["/usr/bin/true"], "Rust that only execs": ["./exec"], "unladen": ours}
    quick["unladen, from the packages"] = [packaged("unladen-rootwrap"), "conf", "true"]
    show("One call", interleave(quick, 2000), "Rust that only execs")
    # A call that follows a long one finds the processor's caches cold.
    show("One call", interleave({"oslo.rootwrap": theirs, "unladen": ours}, 101), "unladen")
    through = {"sudo alone": ["true"], "oslo.rootwrap": theirs, "unladen": ours}
    through = {name: ["sudo", *command] for name, command in through.items()}
    show("One call through sudo", interleave(through, 101), "unladen")


def daemons() -> None:
    configure()
    starts = {"oslo.rootwrap": original("daemon"), "unladen": [DAEMON, "conf"]}
    clients = {name: real_client(start) for name, start in starts.items()}
    calls: dict[str, list[float]] = {name: [] for name in clients}
    for _ in range(51):
        for name, client in clients.items():
            started = time.perf_counter()
            assert not any(client.execute(["true"])[0] for _ in range(40))
            calls[name].append((time.perf_counter() - started) / 40)
    show("A call through the real client", {n: Times(own) for n, own in calls.items()}, "unladen")
    for name, client in clients.items():
        status = Path(f"/proc/{vars(client)['_process'].pid}/status").read_text()
        peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
        ready = statistics.median(start_up(starts[name]) for _ in range(31))
        print(f"\n- {name}: at most {peak:.1f} MB; gives its key after {ready * 1000:.1f} ms")


def start_up(command: Sequence[str]) -> float:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemon:
        assert daemon.stdout and daemon.stdout.readline() and daemon.stdout.read(32)
        elapsed = time.perf_counter() - started
        time.sleep(0.02)
        daemon.terminate()
    return elapsed


def many_filters() -> None:
    counts = [0, 2500, 5000, 10_000, 20_000]
    for count in counts:
        configure(made_up(count), f"conf{count}")
    commands = {f"{count:,} filters": [WRAPPER, f"conf{count}", "true"] for count in counts}
    show("One call", interleave(commands, 101), "10,000 filters")


JOBS: dict[str, Callable[[], None]] = {
    "rootwrap": one_shot,
    "rootwrap-daemon": daemons,
    "rootwrap-filters": many_filters,
}
