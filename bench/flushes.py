"""`--flush defer` where it is hardest: in a container, beside a neighbour, and under signals."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jobs
import workloads
from jobs import under
from pairing import interleave, shell, show
from workloads import PROJECT

COMMITS = """
import signal, sqlite3, sys
signal.signal(signal.SIGALRM, lambda *_: None)
db = sqlite3.connect(sys.argv[1])
db.execute("create table t (n)")
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
failed = 0
for _ in range(1_000_000):
    try:
        db.execute("insert into t values (1)")
        db.commit()
    except sqlite3.Error:
        failed += 1
        db.rollback()
signal.setitimer(signal.ITIMER_REAL, 0)
print(failed)
"""


def container() -> None:
    """Docker's default settings, and an image that is this machine's own programs."""
    workloads.dpkg()
    shell(
        "mkdir -p image/usr image/work image/tmp image/var/tmp; cd image; "
        "for name in bin sbin lib lib64; do ln -s usr/$name $name; done"
    )
    image = subprocess.check_output("tar -C image -c . | docker import -", shell=True, text=True)
    driver = subprocess.check_output(["docker", "info", "-f", "{{.Driver}}"], text=True)
    print(f"\nDocker's storage driver: {driver.strip()}", flush=True)
    shown = ["/usr", "/etc", str(PROJECT), *jobs.other_build().values()]
    volumes = [f"--volume={path}:{path}:ro" for path in shown]
    volumes.append(f"--volume={Path('base.tar').absolute()}:/work/base.tar:ro")
    run = ["docker", "run", "--rm", "--network=none", "--workdir=/work", "--env=UNLADEN_OTHER"]
    inner = ["/usr/bin/python3", "-B", str(PROJECT / "bench/run.py"), "--in-container"]
    try:
        subprocess.run([*run, *volumes, image.strip(), *inner], check=True)
    finally:
        subprocess.run(["docker", "rmi", image.strip()], check=True, stdout=subprocess.DEVNULL)


def in_container() -> None:
    job = workloads.rpm()
    show(job.title, interleave(jobs.rpm_commands(job.command), 11, job.reset), jobs.RPM_PEER)
    job = workloads.dpkg()
    commands = {"plain": job.command} | jobs.fast(job.command)
    # A container's root may be mounted nodev.
    reset = f"{job.reset}; rm root/dev/null; touch root/dev/null"
    show(job.title, interleave(commands, 5, reset), "`--fast`")


def neighbour() -> None:
    one_file = ["dd", "if=/dev/zero", "of=flushed", "bs=64k", "count=1", "conv=fsync"]
    commands = {"plain": one_file} | jobs.fast(one_file)
    show("One flushed file, on a quiet disk", interleave(commands, 11, "rm -f flushed"), "plain")
    dirty = "rm -f flushed other; sync; head -c 2G /dev/zero >other"
    times = interleave(commands, 11, dirty, sync=False)
    show("The same beside 2 GB that another program has not flushed", times, "plain")


def interruptions() -> None:
    Path().chmod(0o777)
    shell(f"cp {workloads.UNLADEN} .")
    ordinary = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    busy = [sys.executable, "-c", "while True: pass"]
    print("\nA million commits under a 1 kHz timer, beside a busy loop for each core\n")
    print("| unladen runs as | Commits that failed | Calls reported | Time |\n|---|---|---|---|")
    neighbours = [subprocess.Popen(busy) for _ in os.sched_getaffinity(0)]
    try:
        for name, prefix in (("root", []), ("an ordinary user", ordinary)):
            job = ["/usr/bin/python3", "-c", COMMITS, f"{name}.db"]
            _, *words = under(f"--fast --quiet --report {len(prefix)}.json", job)
            began = time.monotonic()
            failed = int(subprocess.check_output([*prefix, "./unladen", *words]))
            reported = json.loads(Path(f"{len(prefix)}.json").read_text())["interrupted_calls"]
            print(f"| {name} | {failed} | {reported} | {time.monotonic() - began:.0f} s |")
    finally:
        for process in neighbours:
            process.kill()


JOBS: dict[str, Callable[[], None]] = {
    "container": container,
    "neighbour": neighbour,
    "interruptions": interruptions,
}
