"""The jobs that `unladen run` is measured on. Each runs in an empty working directory."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import workloads
from pairing import interleave, shell, show, time_within
from workloads import UNLADEN

RPM_PEER = "`prlimit --nofile=1024:1024 eatmydata`, then `sync -f`"


def under(options: str, command: list[str]) -> list[str]:
    return [UNLADEN, "run", *options.split(), "--", *command]


def then_flush(command: list[str]) -> list[str]:
    return ["sh", "-ec", f"{shlex.join(command)}; exec sync -f ."]


def other_build() -> dict[str, str]:
    """The program that `UNLADEN_OTHER` names, such as the last release, by its row's label."""
    program = os.environ.get("UNLADEN_OTHER")
    return {"`--fast`, the other build": program} if program else {}


def fast(command: list[str]) -> dict[str, list[str]]:
    programs = {"`--fast`": UNLADEN} | other_build()
    return {name: [program, "run", "--fast", "--", *command] for name, program in programs.items()}


def rpm_commands(install: list[str]) -> dict[str, list[str]]:
    tuned = then_flush(["prlimit", "--nofile=1024:1024", "eatmydata", *install])
    return {"plain": install, RPM_PEER: tuned} | fast(install)


def rpm() -> None:
    job = workloads.rpm()
    title, fresh, peer = job.title, job.reset, RPM_PEER
    commands = rpm_commands(job.command)
    show(f"{title}, no /proc in the root", interleave(commands, 31, fresh), peer)

    shell(f"{fresh}; {shlex.join(commands['`--fast`'])} 2>/dev/null")
    heard = sorted(set(Path("system/limits").read_text().split()))
    print(f"\nLimits of the scriptlets under `--fast`: {', '.join(heard)}")

    with_proc = ["unshare", "-m", "sh", "-ec", 'mount -t proc proc system/proc; exec "$@"', "sh"]
    commands = {name: with_proc + command for name, command in commands.items()}
    show(f"{title}, with /proc", interleave(commands, 11, fresh), peer)


def limits() -> None:
    workloads.in_guest([*workloads.GUEST_JOB, "limits"])


def limits_in_guest() -> None:
    """Only in the guest may fs.nr_open be raised."""
    steps = [1024, 1_048_576, 10_000_000, 100_000_000, 1_073_741_816]
    Path("/proc/sys/fs/nr_open").write_text(str(steps[-1]))
    lsof = ["lsof", "-n", "-p", str(os.getpid())]
    at = {limit: ["prlimit", f"--nofile={limit}:{limit}"] for limit in steps}
    fast = interleave({str(limit): at[limit] + under("--fast", lsof) for limit in steps}, 31)
    print("\nlsof in the guest: 31 rounds with `--fast`, one plain run\n")
    print("| Limit | `--fast`, median (range) | Ratio to 1,024 | Plain |\n|---|---|---|---|")
    for limit in steps:
        own, plain = fast[str(limit)], time_within(120, at[limit] + lsof)
        shown = "over 120 s" if plain is None else f"{plain:.3g} s"
        print(f"| {limit:,} | {own} | {own.ratio_to(fast['1024']):.2f} | {shown} |", flush=True)


def dpkg() -> None:
    job = workloads.dpkg()
    title, install = job.title, job.command
    commands = {
        "plain": install,
        "eatmydata": ["eatmydata", *install],
        **fast(install),
        "`--flush drop`": under("--flush drop", install),
    }
    show(title, interleave(commands, 11, job.reset), "`--fast`")

    empty, unpack = "rm -rf root; mkdir root", "tar -C root -xf base.tar"
    whole = ["sh", "-ec", f"{unpack}; {shlex.join(install)}"]
    commands = {
        "plain, then `rm -rf`": ["sh", "-ec", f"{shlex.join(whole)}; rm -rf root"],
        "`--scratch root`": under("--scratch root", whole),
        "`--scratch root,store=memory`": under("--scratch root,store=memory", whole),
    }
    times = interleave(commands, 7, empty)
    show(f"{title}, from an empty directory and back", times, "`--scratch root`")


def sqlite() -> None:
    job = workloads.sqlite()
    commands = {
        "plain": job.command,
        "eatmydata": ["eatmydata", *job.command],
        "`--flush drop`": under("--flush drop", job.command),
        "`--flush defer`": under("--flush defer", job.command),
    }
    show(job.title, interleave(commands, 31, job.reset), "eatmydata")


def compile_bound() -> None:
    job = workloads.compilation()
    commands = {"plain": job.command, "`--fast`": under("--fast", job.command)}
    show(job.title, interleave(commands, 101, job.reset), "plain")


def children(pid: str) -> list[str]:
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def startup() -> None:
    peer = "`prlimit --nofile=1024 true`"
    commands = {
        peer: ["prlimit", "--nofile=1024", "true"],
        "`unladen run -- true`": under("", ["true"]),
        "the same, from the packages": [workloads.packaged("unladen"), "run", "--", "true"],
    }
    for locale in ("C", "C.UTF-8"):
        # prlimit loads its locale, and unladen has none.
        os.environ["LC_ALL"] = locale
        show(f"Start-up, LC_ALL={locale}", interleave(commands, 2000), peer)
    del os.environ["LC_ALL"]

    job = "import os; f = open('f', 'w'); [os.fsync(f) for _ in range(100_000)]; print(); input()"
    command = under("--fast", [sys.executable, "-u", "-c", job])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as front:
        assert front.stdout is not None
        front.stdout.readline()
        [keeper] = children(str(front.pid))
        witness = children(keeper)[0]
        print("\nResident memory under `--fast`, after 100,000 flushes\n")
        print("| Process | RSS |\n|---|---|")
        for pid in (str(front.pid), keeper, witness):
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
            status = dict(line.split(":", 1) for line in lines)
            print(f"| {status['Name'].strip()} | {int(status['VmRSS'].split()[0]) / 1024:.1f} MB |")
        front.communicate(b"\n")


JOBS: dict[str, Callable[[], None]] = {
    "rpm": rpm,
    "limits": limits,
    "dpkg": dpkg,
    "sqlite": sqlite,
    "compile": compile_bound,
    "startup": startup,
}
