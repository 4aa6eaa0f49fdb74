"""What `unladen weigh` costs, and how right it is. Each runs in an empty directory."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import real_jobs
import workloads
from pairing import interleave, shell, time_once
from real_jobs import PYTHON, Case
from workloads import UNLADEN, Workload

SOURCES = ("perf", "proc")
ROUNDS = 2


def weighed(command: list[str], source: str, options: str = "") -> list[str]:
    return [UNLADEN, "weigh", "--source", source, *options.split(), "--", *command]


def slowdown() -> None:
    signals = "import os, signal as s; s.signal(10, lambda *_: 0); p = os.getpid()\n"
    signals += "for _ in range(300000): os.kill(p, 10)"
    jobs: list[Callable[[], Workload]] = [
        workloads.compilation,
        lambda: workloads.execs(2000),
        lambda: Workload("300,000 signals", [PYTHON, "-c", signals]),
        workloads.flushes,
        workloads.sweep,
    ]
    print("\nSlowdown of the whole command, 11 rounds\n")
    print("| Job | Plain | With perf | With `/proc` alone |\n|---|---|---|---|")
    for set_up in jobs:
        job = set_up()
        commands = {source: weighed(job.command, source) for source in SOURCES}
        # The kernel takes a moment to remove the probes of the run before.
        times = interleave({"plain": job.command, **commands}, 11, f"{job.reset}; sleep 0.2")
        ratios = " | ".join(f"{times[source].ratio_to(times['plain']):.2f}" for source in SOURCES)
        print(f"| {job.title} | {times['plain']} | {ratios} |", flush=True)


def share(report: Any, kind: str) -> float:
    seconds = sum(part["seconds"] for part in report["time"] if part["kind"] == kind)
    return float(seconds / report["seconds"])


def saving(report: Any, kind: str | None) -> float:
    """With no kind, the greatest that any finding claims."""
    savings = [
        f["likely_saving_seconds"] or 0 for f in report["findings"] if kind in (None, f["kind"])
    ]
    return float(sum(savings) if kind else max(savings, default=0))


def rank(report: Any, kind: str) -> int:
    kinds = [finding["kind"] for finding in report["findings"]]
    return [*kinds, kind].index(kind) + 1


def row(case: Case) -> str:
    commands = {"plain": case.job.command} | ({"cured": case.cured} if case.cured else {})
    for source in SOURCES:
        shell(f"rm -rf {source}; mkdir {source}")
        keep = ["sh", "-c", f'"$@" && exec mv last.json {source}/$$', "sh"]
        commands[source] = keep + weighed(case.job.command, source, "--json last.json")
    times = interleave(commands, ROUNDS, case.job.reset)
    reports = {s: [json.loads(file.read_text()) for file in Path(s).iterdir()] for s in SOURCES}

    def both(cell: Callable[[str], str]) -> str:
        return " / ".join(cell(source) for source in SOURCES)

    def estimate(source: str) -> float:
        return statistics.median(saving(report, case.kind) for report in reports[source])

    plain = times["plain"].median
    cells = [
        case.job.title,
        f"{plain:.3g} s",
        both(lambda s: f"{times[s].ratio_to(times['plain']):.2f}"),
        both(lambda s: f"{max(share(report, 'unexplained') for report in reports[s]):.0%}"),
    ]
    if kind := case.kind:
        measured = plain - times["cured"].median
        cells.append(
            f"`{kind}`, " + both(lambda s: str(max(rank(one, kind) for one in reports[s])))
        )
        cells += [f"{measured:.3g} s", both(lambda s: f"{estimate(s) / measured - 1:+.0%}")]
    else:
        cells += ["none", "", "claims " + both(lambda s: f"{estimate(s) / plain:.0%}")]
    return f"| {' | '.join(cells)} |"


def on_real_jobs() -> None:
    print(f"\nReal jobs, {ROUNDS} rounds; each pair is with perf / with `/proc` alone\n")
    print(
        "| Job | Plain | Slowdown | Unexplained | Cure, and its rank | It saves | Estimate's error |"
    )
    print("|---|---|---|---|---|---|---|")
    for set_up in real_jobs.ALL:
        os.mkdir("job")
        with contextlib.chdir("job"):
            for case in set_up():
                print(row(case), flush=True)
        shutil.rmtree("job")


KNOWN_PARTS = """
import os, socket, time
def repeat(action):
    end = time.monotonic() + 1
    while time.monotonic() < end: action()
def ask(server):
    with socket.socket(server.family) as client: client.connect(server.getsockname()); client.recv(1)
file = os.open("data", os.O_CREAT | os.O_WRONLY)
repeat(lambda: None)
repeat(lambda: (os.pwrite(file, b"x", 0), os.fsync(file)))
time.sleep(1)
ask(socket.socket(fileno=3)); ask(socket.socket(fileno=4))
"""
SERVERS = """
import os, socket, subprocess, sys, time
servers = [socket.create_server(("127.0.0.1", 0)), socket.create_server("socket", family=1)]
for server in servers: server.set_inheritable(True)
job = subprocess.Popen(sys.argv[1:], close_fds=False)
for server in servers:
    client, _ = server.accept(); time.sleep(1); client.close()
os.remove("socket"); sys.exit(job.wait())
"""


def known_parts() -> None:
    kinds = ["compute", "flush", "sleep", "network", "outside"]
    print("\nA job that spends a second on each of five kinds: the range of 5 runs\n")
    print(f"| Source | {' | '.join(kinds)} |\n|---|{'---|' * len(kinds)}")
    for source in SOURCES:
        shares = []
        for _ in range(5):
            job = weighed([PYTHON, "-c", KNOWN_PARTS], source, "--json report.json")
            time_once([PYTHON, "-c", SERVERS, *job])
            report = json.loads(Path("report.json").read_text())
            shares.append([share(report, kind) for kind in kinds])
        ranges = (f"{min(runs):.1%} to {max(runs):.1%}" for runs in zip(*shares, strict=True))
        print(f"| {source} | {' | '.join(ranges)} |", flush=True)


def own_cost(command: list[str]) -> tuple[float, float]:
    """The first process's peak megabytes, and its share of a core while it watches."""
    started, megabytes, busy = time.perf_counter(), 0.0, 0.0
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as front:
        while front.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{front.pid}/status").read_text()
                megabytes = int(status.split("VmHWM:")[1].split()[0]) / 1000
                threads = list(Path(f"/proc/{front.pid}/task").glob("*/schedstat"))
                if len(threads) > 1:
                    spent = sum(int(one.read_text().split()[0]) for one in threads) / 1e9
                    busy = spent / (time.perf_counter() - started)
            time.sleep(0.05)
    return megabytes, busy


def large_jobs() -> None:
    threads = "import threading as t, time; t.stack_size(1 << 17); done = t.Event()\n"
    threads += "for _ in range(2000): t.Thread(target=done.wait).start()\n"
    threads += "end = time.time() + 20\nwhile time.time() < end: pass\ndone.set()"
    print("\nLarge jobs, with `--html`, `--trace` and `--json`: one run each\n")
    print("| Job | Source | Peak memory | Share of a core | Page |\n|---|---|---|---|---|")
    for job in (workloads.execs(100_000), Workload("2,000 threads", [PYTHON, "-c", threads])):
        for source in SOURCES:
            outputs = "--html page.html --trace trace.json --json report.json"
            megabytes, busy = own_cost(weighed(job.command, source, outputs))
            page = os.path.getsize("page.html") / 1e6
            print(f"| {job.title} | {source} | {megabytes:.0f} MB | {busy:.1%} | {page:.2f} MB |")
    time_once(weighed([str(workloads.PROJECT / "examples/build")], "perf", "--json report.json"))
    os.mkdir("reports")
    for number in range(10_000):
        shutil.copy("report.json", f"reports/{number}.json")
    seconds = time_once([UNLADEN, "rank", "reports", "--html", "page.html"])
    print(f"\n`rank` reads 10,000 reports of `examples/build` in {seconds:.2g} s.")


JOBS: dict[str, Callable[[], None]] = {
    "real-jobs": on_real_jobs,
    "known-parts": known_parts,
    "slowdown": slowdown,
    "large-jobs": large_jobs,
}
