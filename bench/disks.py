"""The disk server beside nbdkit and qemu-nbd."""

import contextlib
import functools
import resource
import socket
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from pairing import Times, interleave, shell, show
from servers import Server, fio, in_turns, serving, show_heading, show_loads
from workloads import UNLADEN

ROUNDS = 7
OURS = f"{UNLADEN} disk serve -U SOCKET"
NBDKIT = "nbdkit -f -U SOCKET"
QEMU = "qemu-nbd -k SOCKET -f raw -t -e 0"
TUNED = "-t 1 --no-sr"

SMALL_READS = "--rw=randread --bs=4k"
SMALL_WRITES = "--rw=randwrite --bs=4k"
DEEP_LOADS = {
    "4k random reads, depth 32": f"{SMALL_READS} --iodepth=32",
    "4k random writes, depth 32": f"{SMALL_WRITES} --iodepth=32",
}
LONG_LOADS = {
    "256k sequential reads, depth 8": "--rw=read --bs=256k --iodepth=8",
    "256k sequential writes, depth 8": "--rw=write --bs=256k --iodepth=8",
}


def compare_loads(
    commands: Mapping[str, str], loads: Mapping[str, str], peers: Sequence[str]
) -> None:
    """Each disk is filled first."""
    with serving(commands) as servers:
        for server in servers.values():
            fio(server, "--rw=write --bs=256k --iodepth=8", seconds=None)
        shell("sync")
        show_heading(list(servers))
        for title, options in loads.items():
            show_loads(
                title, in_turns(servers, functools.partial(fio, options=options), ROUNDS), peers
            )
        print()
        for name, server in servers.items():
            before = server.cpu_seconds()
            time.sleep(2)
            idle = (server.cpu_seconds() - before) * 1000
            print(
                f"- {name}: at most {server.megabytes('VmHWM'):.0f} MB; {idle:.2f} ms of CPU in 2 idle s"
            )


def memory_servers(image: str) -> dict[str, str]:
    return {
        "nbdkit": f"{NBDKIT} memory 256M",
        "nbdkit, tuned": f"{NBDKIT} {TUNED} memory 256M allocator=malloc",
        "qemu-nbd": f"{QEMU} {image}",
        "unladen": f"{OURS} --size 256M",
    }


def copies() -> None:
    with (
        image_in_memory() as image,
        image_in_memory() as source,
        serving(memory_servers(image)) as servers,
    ):
        shell(f"head -c 256M /dev/urandom >{source}")
        into = {name: ["nbdcopy", source, server.uri] for name, server in servers.items()}
        show("nbdcopy of 256 MiB to the disk", interleave(into, 21), "nbdkit, tuned")
        out = {name: ["nbdcopy", server.uri, "null:"] for name, server in servers.items()}
        show("nbdcopy of 256 MiB from the disk", interleave(out, 21), "nbdkit, tuned")


@contextlib.contextmanager
def image_in_memory() -> Iterator[str]:
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as image:
        image.truncate(256 << 20)
        yield image.name


def flushes() -> None:
    shell("truncate -s 256M default tuned qemu")
    commands = {
        "nbdkit": f"{NBDKIT} --filter=fua file default fuamode=discard",
        "nbdkit, tuned": f"{NBDKIT} {TUNED} --filter=fua file tuned fuamode=discard",
        "qemu-nbd": f"{QEMU} --cache=unsafe qemu",
        "unladen": f"{OURS} --size 256M --store disk --dir .",
    }
    loads = {
        "4k write and flush, depth 1": f"{SMALL_WRITES} --fsync=1",
        "4k writes at depth 32, and a flush after each 32": f"{SMALL_WRITES} --iodepth=32 --fsync=32",
    }
    compare_loads(commands, loads, list(commands)[:-1])


def tiers() -> None:
    for size, peer, options in [("200M", "memory", ""), ("2560M", "disk", "--dir .")]:
        print(f"\nA working set of {size}, and --ram 256M")
        commands = {
            peer: f"{OURS} --size {size} --store {peer} {options}",
            "disk": f"{OURS} --size {size} --store disk --dir .",
            "tiered": f"{OURS} --size {size} --store tiered --ram 256M --dir .",
        }
        skewed = "--rw=randrw --bs=4k --iodepth=32 --random_distribution=zipf:1.1"
        loads = {**DEEP_LOADS, **LONG_LOADS, "4k reads and writes, Zipf 1.1": skewed}
        compare_loads(commands, loads, [peer])


def log() -> None:
    """Four connections keep both processors busy, so that the CPU time is work and not waking."""
    theirs = f"{NBDKIT} {TUNED} memory 256M allocator=malloc"
    commands = {
        "nbdkit, tuned": theirs,
        "nbdkit, tuned, with its log": f"{theirs} --filter=log logfile=theirs",
        "unladen": f"{OURS} --size 256M",
        "unladen, with its log": f"{OURS} --size 256M --log ours",
    }
    with serving(commands) as servers:
        load = functools.partial(fio, options=f"{SMALL_WRITES} --iodepth=32 --numjobs=4")
        runs = list(in_turns(servers, load, ROUNDS).values())
    print()
    for name, without, logged in [("nbdkit", runs[0], runs[1]), ("unladen", runs[2], runs[3])]:
        extra = [
            b.cpu_microseconds - a.cpu_microseconds for a, b in zip(without, logged, strict=True)
        ]
        print(
            f"- {name}'s log: {statistics.median(extra):.2f} µs ({min(extra):.2f} to {max(extra):.2f})"
        )


def connect(server: Server) -> socket.socket:
    """Shakes hands in the oldest way, which every server has."""
    client = socket.socket(socket.AF_UNIX)
    client.connect(server.socket)
    client.recv(18, socket.MSG_WAITALL)
    client.sendall(struct.pack(">I8sII", 3, b"IHAVEOPT", 1, 0))
    if len(client.recv(10, socket.MSG_WAITALL)) < 10:
        raise ConnectionRefusedError
    return client


def ask_to_read(client: socket.socket, length: int) -> None:
    client.sendall(struct.pack(">IHHQQI", 0x25609513, 0, 0, 0, 0, length))


def formatting() -> None:
    def first_reads(server: Server, count: int) -> float:
        time.sleep(0.2)
        started = time.perf_counter()
        with contextlib.ExitStack() as clients:
            for _ in range(count):
                client = clients.enter_context(connect(server))
                ask_to_read(client, 4096)
                client.recv(16 + 4096, socket.MSG_WAITALL)
            return (time.perf_counter() - started) / count

    commands = {
        "tmpdisk": f"{NBDKIT} tmpdisk 16G",
        "unladen": f"{OURS} --size 16G --store disk --temporary --mkfs ext4",
    }
    with serving(commands) as servers:
        for title, count in [("one client", 1), ("each of 10 clients in a row", 10)]:
            runs = in_turns(servers, functools.partial(first_reads, count=count), 21)
            times = {name: Times(own) for name, own in runs.items()}
            show(f"From connecting to the first block of a 16G ext4, {title}", times, "tmpdisk")


def crowds() -> None:
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    print(
        "\n| Server | 1,000 idle connections | Threads | More for one that never reads | SIGTERM then |"
    )
    print("|---|---|---|---|---|")
    with image_in_memory() as image:
        for name, command in memory_servers(image).items():
            with serving({name: command}) as servers, contextlib.ExitStack() as clients:
                before = servers[name].megabytes()
                for _ in range(1000):
                    client = clients.enter_context(connect(servers[name]))
                    ask_to_read(client, 4096)
                    client.recv(16 + 4096, socket.MSG_WAITALL)
                time.sleep(2)
                idle, threads = servers[name].megabytes(), servers[name].status("Threads")
            with serving({name: command}) as servers:
                more, ending = neglect(servers[name])
            print(
                f"| {name} | {before:.0f} to {idle:.0f} MB | {threads} | {more:.0f} MB | {ending} |",
                flush=True,
            )


def neglect(server: Server) -> tuple[float, str]:
    """Asks for 64 reads of 32 MiB, reads none, and then ends the server."""
    fio(server, "--rw=write --bs=256k", seconds=None)
    before = server.megabytes()
    with connect(server) as client:
        for _ in range(64):
            ask_to_read(client, 32 << 20)
        time.sleep(2)
        more, started = server.megabytes() - before, time.perf_counter()
        server.process.terminate()
        try:
            server.process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            return more, "running after 10 s"
        return more, f"{time.perf_counter() - started:.1f} s"


JOBS: dict[str, Callable[[], None]] = {
    "nbd-copy": copies,
    "nbd-flushes": flushes,
    "nbd-tiers": tiers,
    "nbd-log": log,
    "nbd-mkfs": formatting,
    "nbd-crowds": crowds,
}
