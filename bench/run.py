#!/usr/bin/env python3
"""Measures unladen beside its peers and prints the tables of docs/benchmarks.md.

Run it as root on an idle machine, after scripts/install-tools.
"""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import attached
import disks
import flushes
import jobs
import loads
import page
import quotas
import reports
import routers
import setups
import volumes
import weighing
import wrappers
from workloads import PROJECT

JOBS = jobs.JOBS | flushes.JOBS | weighing.JOBS | disks.JOBS | attached.JOBS | reports.JOBS
JOBS |= loads.JOBS | setups.JOBS | volumes.JOBS | wrappers.JOBS | routers.JOBS | quotas.JOBS
GUEST_JOBS = {
    "limits": jobs.limits_in_guest,
    "install": attached.install_in_guest,
    "volumes": volumes.volumes_in_guest,
}


def stolen_and_all_ticks() -> tuple[int, int]:
    """Stolen time is what a virtual machine wanted and its host gave to others."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[-1], sum(ticks)


def write_page(names: list[str]) -> None:
    for name in names:
        page.place_of(name)
    for name in names:
        # In a process of its own, since some tables come from the guest.
        stolen_before, before = stolen_and_all_ticks()
        tables = subprocess.check_output([sys.executable, __file__, name], text=True)
        stolen, after = stolen_and_all_ticks()
        if (share := (stolen - stolen_before) / (after - before)) >= 0.02:
            tables += f"\nMeanwhile the host took {share:.0%} of this machine's time.\n"
        print(tables, flush=True)
        page.write(name, tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="*", help=f"any of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--write", action="store_true", help="put the tables in the page")
    parser.add_argument("--in-guest", choices=GUEST_JOBS, help=argparse.SUPPRESS)
    parser.add_argument("--in-container", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_container:
        return flushes.in_container()
    if options.in_guest:
        if socket.gethostname() != "(none)":
            parser.error("--in-guest changes the machine, so it is only for tools/in-guest")
        GUEST_JOBS[options.in_guest]()
        return
    if unknown := set(options.job) - set(JOBS):
        parser.error(f"no job is called {unknown.pop()}; see --help")
    if os.geteuid() != 0:
        parser.error("the package jobs need root")
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=PROJECT, check=True)
    if options.write:
        return write_page(options.job or list(JOBS))
    for name in options.job or JOBS:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as work, contextlib.chdir(work):
            JOBS[name]()


if __name__ == "__main__":
    main()
