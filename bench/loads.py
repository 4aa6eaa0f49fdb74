"""The memory store beside nbdkit under fio: on each transport, quiet and crowded, and on each path."""

import contextlib
import functools
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping

from disks import DEEP_LOADS, LONG_LOADS, SMALL_READS, SMALL_WRITES, TUNED
from pairing import shell
from servers import fio, in_turns, serving, show_heading, show_loads
from workloads import UNLADEN

ROUNDS = 5
SECONDS = 1
SHALLOW_LOADS = {
    "4k random reads, depth 1": SMALL_READS,
    "4k random writes, depth 1": SMALL_WRITES,
}
NETWORK_LOADS = {**SHALLOW_LOADS, **DEEP_LOADS, **LONG_LOADS}
LOCAL_LOADS = {
    **SHALLOW_LOADS,
    **DEEP_LOADS,
    **{f"{title}, four connections": f"{load} --numjobs=4" for title, load in DEEP_LOADS.items()},
    "32k random reads, depth 8": "--rw=randread --bs=32k --iodepth=8",
    **LONG_LOADS,
    "256k reads into page-aligned buffers": "--rw=read --bs=256k --iodepth=8 --iomem=mmap",
    "1M sequential reads, depth 4": "--rw=read --bs=1M --iodepth=4",
    "1M sequential writes, depth 4": "--rw=write --bs=1M --iodepth=4",
}
FORCED = {"No shortcuts": "none", "All shortcuts": "lend,nap,poll,announce"}


def compare(place: str, loads: Mapping[str, str], forced: Mapping[str, str]) -> None:
    peers = {
        "nbdkit": f"nbdkit -f {place} memory 256M",
        "nbdkit, tuned": f"nbdkit -f {place} {TUNED} memory 256M allocator=malloc",
    }
    ours = f"{UNLADEN} disk serve {place} --size 256M --allow 127.0.0.1"
    variants = {name: f"{ours} --shortcuts {shortcuts}" for name, shortcuts in forced.items()}
    with serving({**peers, "unladen": ours, **variants}) as servers:
        for server in servers.values():
            fio(server, "--rw=write --bs=256k --iodepth=8", seconds=None)
        show_heading([*peers, "unladen"], list(variants))
        for title, options in loads.items():
            load = functools.partial(fio, options=options, seconds=SECONDS)
            show_loads(title, in_turns(servers, load, ROUNDS), list(peers), list(variants))


@contextlib.contextmanager
def busy_neighbours() -> Iterator[None]:
    """One on each core."""
    with contextlib.ExitStack() as stack:
        for cpu in os.sched_getaffinity(0):
            loop = ["taskset", "-c", str(cpu), "sh", "-c", "while :; do :; done"]
            stack.callback(stack.enter_context(subprocess.Popen(loop)).kill)
        yield


def quiet() -> None:
    compare("-U SOCKET", LOCAL_LOADS, FORCED)


def crowded() -> None:
    with busy_neighbours():
        quiet()


def tcp() -> None:
    compare("-i 127.0.0.1 -p PORT", NETWORK_LOADS, {})


def tls() -> None:
    shell(f"""{UNLADEN} disk certs pki --host localhost --client fio 2>/dev/null
        mkdir .pki; cp -r pki/clients/fio .pki/libnbd; chown -R nobody .pki; chmod a+x .""")
    compare("-i 127.0.0.1 -p PORT --tls=require --tls-certificates=pki", NETWORK_LOADS, {})


JOBS: dict[str, Callable[[], None]] = {
    "nbd-memory": quiet,
    "nbd-neighbours": crowded,
    "nbd-tcp": tcp,
    "nbd-tls": tls,
}
