"""What `unladen weigh` costs, and how good its estimates are. Each runs in an empty directory."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import workloads
from pairing import Times, interleave, shell, time_once
from workloads import PROJECT, UNLADEN, Workload


def weighed(command: list[str], options: str = "") -> list[str]:
    return [UNLADEN, "weigh", *options.split(), "--", *command]


def slowdown() -> None:
    print("\nSlowdown: 21 rounds, and the ratio of one run of `strace -f -c`\n")
    print("| Job | Plain | `weigh` | Ratio | strace |\n|---|---|---|---|---|")
    for set_up in (workloads.compilation, workloads.sweep, workloads.execs, workloads.flushes):
        job = set_up()
        times = interleave({"plain": job.command, "weigh": weighed(job.command)}, 21, job.reset)
        plain, own = times["plain"], times["weigh"]
        shell(f"{job.reset}; sync")
        peer = time_once(["strace", "-f", "-c", *job.command]) / plain.median
        print(
            f"| {job.title} | {plain} | {own} | {own.ratio_to(plain):.2f} | {peer:.3g} |",
            flush=True,
        )


def reports(job: Workload, rounds: int, remedied: list[str]) -> tuple[list[Any], Times]:
    """The report of each round, and the seconds that the remedy saved in it."""
    keep = ["sh", "-c", '"$@" && cat last.json >>reports.json && echo , >>reports.json', "sh"]
    weigh = keep + weighed(job.command, "--json last.json --write-plan plan.toml")
    times = interleave(
        {"weigh": weigh, "plain": job.command, "remedied": remedied}, rounds, job.reset
    )
    documents = json.loads(f"[{Path('reports.json').read_text()} null]")[1:-1]
    os.remove("reports.json")
    pairs = zip(times["plain"].runs, times["remedied"].runs, strict=True)
    return documents, Times([plain - remedied for plain, remedied in pairs])


def show_estimate(job: Workload, estimates: Times, measured: Times) -> None:
    error = estimates.median / measured.median - 1
    print(
        f"| {job.title} | {len(measured.runs)} | {estimates} | {measured} | {error:+.0%} |",
        flush=True,
    )


def estimates() -> None:
    print("\nEstimates against the measured saving: medians and ranges\n")
    print("| Job | Rounds | Estimated | Measured | Error |\n|---|---|---|---|---|")
    jobs: list[tuple[Callable[[], Workload], int]] = [
        (workloads.rpm, 11),
        (workloads.dpkg, 11),
        (workloads.sqlite, 21),
        (workloads.mixed_build, 15),
        (workloads.example, 11),
    ]
    for set_up, rounds in jobs:
        job = set_up()
        planned = [UNLADEN, "run", "--plan", "plan.toml", "--", *job.command]
        documents, measured = reports(job, rounds, planned)
        show_estimate(job, Times([one["likely_saving_seconds"] for one in documents]), measured)

    agent = ["/usr/bin/python3", str(PROJECT / "tests/fixtures/rootwrap_agent.py")]
    job = Workload("oslo.rootwrap under sudo, 50 commands", [*agent, "fork", "50"])
    documents, measured = reports(job, 7, [*agent, "daemon", "50"])
    savings = [sum(f["likely_saving_seconds"] or 0 for f in one["findings"]) for one in documents]
    show_estimate(job, Times(savings), measured)


def nothing_to_gain() -> None:
    job, shares = workloads.compilation(), []
    for _ in range(11):
        shell(job.reset)
        time_once(weighed(job.command, "--json report.json"))
        report = json.loads(Path("report.json").read_text())
        largest = max((finding["seconds"] for finding in report["findings"]), default=0)
        shares.append(largest / report["seconds"])
    print(f"\n{job.title}, 11 runs: the largest finding of any is {max(shares):.2%} of the job")


def resident_megabytes(pid: int | str) -> float:
    """Of a process and its children, except for the job."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        files = [f"/proc/{one}/status" for one in (pid, *children)]
        lines = [line for file in files for line in Path(file).read_text().splitlines()]
    except OSError:
        return 0
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("VmRSS")) / 1e6


def many_processes() -> None:
    print("\nMany processes, with `--html`, `--trace` and `--json`: one run each\n")
    print("| Processes | Plain | `weigh` | For each | Peak memory | Page | Opens in |")
    print("|---|---|---|---|---|---|---|")
    for count in (25_000, 50_000, 100_000):
        job = workloads.execs(count)
        plain = time_once(job.command)
        command = weighed(job.command, "--html page.html --trace trace.json --json report.json")
        started, peak = time.perf_counter(), 0.0
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as front:
            while front.poll() is None:
                peak = max(peak, resident_megabytes(front.pid))
                time.sleep(0.02)
        own = time.perf_counter() - started
        assert json.loads(Path("report.json").read_text())["processes"] == count + 1
        browser = ["chromium", "--headless", "--no-sandbox", "--user-data-dir=profile"]
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        opens = statistics.median(
            time_once([*browser, offline, "--screenshot=page.png", "page.html"]) for _ in range(3)
        )
        print(
            f"| {count:,} | {plain:.3g} s | {own:.3g} s | {own / count * 1000:.2f} ms | {peak:.0f} MB "
            f"| {os.path.getsize('page.html') / 1e6:.1f} MB | {opens:.1f} s |",
            flush=True,
        )


JOBS: dict[str, Callable[[], None]] = {
    "slowdown": slowdown,
    "estimates": estimates,
    "no-findings": nothing_to_gain,
    "processes": many_processes,
}
