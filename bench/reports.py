"""How fast `disk report` reads a log, and how well it predicts the tiered store."""

import json
import os
import re
import socket
import struct
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

from disks import OURS, connect
from pairing import interleave
from servers import fio, serving
from workloads import UNLADEN

PATTERNS = {
    "4k, Zipf 1.1": "--rw=randrw --bs=4k --random_distribution=zipf:1.1",
    "4k, uniform": "--rw=randrw --bs=4k --norandommap",
    "4k to 128k, 80% in a tenth": "--rw=randrw --bsrange=4k-128k --random_distribution=zoned:80/10:20/90",
}


def record(size: str, load: str) -> None:
    """Makes ./log."""
    Path("log").unlink(missing_ok=True)
    with serving({"logging": f"{OURS} --size {size} --log log"}) as servers:
        fio(servers["logging"], f"{load} --iodepth=32", seconds=None)
        time.sleep(0.5)


def speed() -> None:
    print("\n| Requests | Lines | Median (range) | Million a second | Times `grep -c` | Memory |")
    print("|---|---|---|---|---|---|")
    report = [UNLADEN, "disk", "report", "log", "--json", "report", "--html", "page"]
    for title, load in list(PATTERNS.items())[:2]:
        record("4G", f"{load} --io_size={5_000_000 * 4}k")
        times = interleave({"ours": report, "grep": ["sh", "-c", "grep -c Write log >count"]}, 3)
        peak = os.wait4(subprocess.Popen(report, stdout=subprocess.DEVNULL).pid, 0)[2].ru_maxrss
        lines, ours = json.loads(Path("report").read_text())["lines"]["total"], times["ours"]
        print(
            f"| {title} | {lines:,} | {ours} | {lines / ours.median / 1e6:.1f} "
            f"| {ours.ratio_to(times['grep']):.1f} | {peak * 1024 / 1e6:.0f} MB |",
            flush=True,
        )


def hit_rates() -> None:
    print(
        "\n| Requests | `--ram`: predicted / replayed | Largest error, in points |\n|---|---|---|"
    )
    for title, load in PATTERNS.items():
        record("128M", f"{load} --io_size=400M")
        report = subprocess.check_output([UNLADEN, "disk", "report", "log", "--json", "-"])
        curve = [
            (point["ram_bytes"], point["hit_rate"]) for point in json.loads(report)["hit_rates"]
        ]
        points = [(ram, rate, replay(ram)) for ram, rate in curve[::-3][::-1]]
        shown = ", ".join(
            f"{ram / 2**20:g}M: {rate:.0%} / {real:.0%}" for ram, rate, real in points
        )
        worst = max(abs(rate - real) for _, rate, real in points)
        print(f"| {title} | {shown} | {100 * worst:.1f} |", flush=True)


def replay(ram: int) -> float:
    """Sends the requests of ./log to a tiered store, and gives the hit rate in its metrics."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = f"{OURS} --size 128M --store tiered --ram {ram} --dir . --metrics 127.0.0.1:{port}"
    requests = re.findall(r" (Read|Write) id=\d+ offset=(\w+) count=(\w+)", Path("log").read_text())
    with serving({"tiered": command}) as servers, connect(servers["tiered"]) as client:
        for action, offset, count in requests:
            is_write, length = action == "Write", int(count, 16)
            header = struct.pack(">IHHQQI", 0x25609513, 0, is_write, 0, int(offset, 16), length)
            client.sendall(header + b"x" * length * is_write)
            client.recv(16 + length * (not is_write), socket.MSG_WAITALL)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = direct.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    hit, miss = (
        int(re.findall(rf"ram_{kind}_bytes_total (\d+)", metrics)[0]) for kind in ("hit", "miss")
    )
    return hit / (hit + miss)


JOBS: dict[str, Callable[[], None]] = {"report-speed": speed, "report-hits": hit_rates}
