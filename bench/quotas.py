"""The tables for unladen-quota, from five runs of its own benchmark."""

import collections
import re
import statistics
import subprocess
from collections.abc import Callable

from workloads import PROJECT

ROOMS = {"far_from_the_limit": "Ample", "one_unit_left": "One unit"}
DESIGNS = {
    "Cached": "**unladen-quota**",
    "AtomicChain": "An atomic counter at each level, as in the kernel",
    "SummedPerCpu": "384 per-CPU counters at each level, summed",
    "Semaphore": "A tokio semaphore at each level",
}
DEPTHS = (1, 3, 8)
NANOSECONDS = {"ps": 0.001, "ns": 1, "µs": 1000}
# By room, design, depth and threads.
Runs = dict[tuple[str, str, int, int], list[float]]


def add_run(runs: Runs) -> None:
    command = "cargo bench -q --locked -p unladen-quota --bench designs -- --max-time 1.5"
    room, design, depth = "", "", 0
    for line in subprocess.check_output(command.split(), cwd=PROJECT, text=True).splitlines():
        room = next((name for key, name in ROOMS.items() if key in line), room)
        design = next((key for key in DESIGNS if key in line), design)
        if found := re.search(r"─ (\d) ", line):
            depth = int(found[1])
        elif found := re.search(r"t=(\d).*?│.*?│ ([\d.]+) (\S+)", line):
            runs[room, design, depth, int(found[1])].append(float(found[2]) * NANOSECONDS[found[3]])


def designs() -> None:
    runs: Runs = collections.defaultdict(list)
    for _ in range(5):
        add_run(runs)
    print("\n| Room | Design | Depth 1 | Depth 3 | Depth 8 |\n|---|---|---|---|---|")
    for room in ROOMS.values():
        for design, title in DESIGNS.items():
            times = [[statistics.median(runs[room, design, d, n]) for n in (1, 2)] for d in DEPTHS]
            print(f"| {room} | {title} |", *(f"{one:,.0f} / {two:,.0f} |" for one, two in times))
    print(
        "\n| Ratio within a run: median (range) | Depth 1 | Depth 3 | Depth 8 |\n|---|---|---|---|"
    )
    for title, room, above, below in [
        (
            "Ample, 2 threads: the atomics' time over ours",
            "Ample",
            ("AtomicChain", 2),
            ("Cached", 2),
        ),
        ("Ample: our 2 threads over our 1", "Ample", ("Cached", 2), ("Cached", 1)),
        (
            "One unit, 1 thread: ours over the atomics'",
            "One unit",
            ("Cached", 1),
            ("AtomicChain", 1),
        ),
        ("One unit, 2 threads: the same", "One unit", ("Cached", 2), ("AtomicChain", 2)),
    ]:
        cells = []
        for depth in DEPTHS:
            pairs = zip(
                *(runs[room, design, depth, n] for design, n in (above, below)), strict=True
            )
            ratios = [a / b for a, b in pairs]
            cells.append(
                f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
            )
        print(f"| {title} | {' | '.join(cells)} |")


JOBS: dict[str, Callable[[], None]] = {"quota": designs}
