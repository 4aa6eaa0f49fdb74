"""The jobs that `unladen run` is measured on. Each runs in an empty working directory."""

import os
import resource
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from pairing import interleave, shell, show, time_within

PROJECT = Path(__file__).resolve().parent.parent
UNLADEN = str(PROJECT / "target/release/unladen")


def under(options: str, command: list[str]) -> list[str]:
    return [UNLADEN, "run", *options.split(), "--", *command]


def then_flush(command: list[str]) -> list[str]:
    return ["sh", "-ec", f"{shlex.join(command)}; exec sync -f ."]


def rpm() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    shell(f"{shlex.quote(str(PROJECT / 'tests/fixtures/make-rpms'))} . 300")
    packages = sorted(str(path) for path in Path("rpms").iterdir())
    install = ["rpm", "--root", os.path.abspath("system"), "--nodeps", "-i", *packages]
    peer = "`prlimit --nofile=1024:1024 eatmydata`, then `sync -f`"
    commands = {
        "plain": install,
        peer: then_flush(["prlimit", "--nofile=1024:1024", "eatmydata", *install]),
        "`--fast`": under("--fast", install),
    }
    fresh = "rm -rf system; cp -a root system"
    title = f"rpm, 300 packages, limit {hard:,}"
    show(f"{title}, no /proc in the root", interleave(commands, 31, fresh), peer)

    shell(f"{fresh}; {shlex.join(commands['`--fast`'])} 2>/dev/null")
    heard = sorted(set(Path("system/limits").read_text().split()))
    print(f"\nLimits of the scriptlets under `--fast`: {', '.join(heard)}")

    with_proc = ["unshare", "-m", "sh", "-ec", 'mount -t proc proc system/proc; exec "$@"', "sh"]
    commands = {name: with_proc + command for name, command in commands.items()}
    show(f"{title}, with /proc", interleave(commands, 11, fresh), peer)


def limits() -> None:
    script = str(PROJECT / "bench/run.py")
    command = [str(PROJECT / "tools/in-guest"), "/usr/bin/python3", script, "--in-guest"]
    subprocess.run(command, check=True, env={**os.environ, "IN_GUEST_TIMEOUT": "900"})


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
    sources = [Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list")]
    mirror = next(str(path) for path in sources if path.exists())
    shell(
        "mkdir debs; . /etc/os-release; mmdebstrap -q --variant=extract --include='?essential' "
        "--skip=essential/unlink --extract-hook='sync-out /var/cache/apt/archives debs' "
        f'"$VERSION_CODENAME" base.tar {mirror}; tar -rf base.tar debs'
    )
    title = f"dpkg in a chroot, {len(list(Path('debs').glob('*.deb')))} packages"
    install = ["chroot", "root", "sh", "-c", "dpkg --install --force-depends /debs/*.deb"]
    empty, unpack = "rm -rf root; mkdir root", "tar -C root -xf base.tar"
    commands = {
        "plain": install,
        "eatmydata": ["eatmydata", *install],
        "`--fast`": under("--fast", install),
        "`--flush drop`": under("--flush drop", install),
    }
    show(title, interleave(commands, 11, f"{empty}; {unpack}"), "`--fast`")

    whole = ["sh", "-ec", f"{unpack}; {shlex.join(install)}"]
    commands = {
        "plain, then `rm -rf`": ["sh", "-ec", f"{shlex.join(whole)}; rm -rf root"],
        "`--scratch root`": under("--scratch root", whole),
        "`--scratch root,store=disk`": under("--scratch root,store=disk", whole),
    }
    times = interleave(commands, 7, empty)
    show(f"{title}, from an empty directory and back", times, "`--scratch root`")


def sqlite() -> None:
    inserts = "".join(f"insert into t values ({number});\n" for number in range(1000))
    Path("commits.sql").write_text("create table t (n);\n" + inserts)
    job = ["sqlite3", "db", ".read commits.sql"]
    commands = {
        "plain": job,
        "eatmydata": ["eatmydata", *job],
        "`--flush drop`": under("--flush drop", job),
        "`--flush defer`": under("--flush defer", job),
    }
    show("sqlite, 1,000 commits", interleave(commands, 31, "rm -f db"), "eatmydata")


def compile_bound() -> None:
    for unit in range(8):
        body = "".join(
            f"double f{unit}_{n}(double *v, int c) {{ double s = {n}; for (int i = 0; i < c; i++) "
            f"for (int j = 0; j < i; j++) s += v[i] * v[j] / (s + {n}); return s; }}\n"
            for n in range(100)
        )
        Path(f"u{unit}.c").write_text(body)
    job = ["make", "-j2", "CFLAGS=-O2", *(f"u{unit}.o" for unit in range(8))]
    commands = {"plain": job, "`--fast`": under("--fast", job)}
    show("gcc, 8 files under `make -j2`", interleave(commands, 101, "rm -f *.o"), "plain")


def startup() -> None:
    peer = "`prlimit --nofile=1024 true`"
    commands = {
        peer: ["prlimit", "--nofile=1024", "true"],
        "`unladen run -- true`": under("", ["true"]),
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
        helpers = Path(f"/proc/{front.pid}/task/{front.pid}/children").read_text().split()
        print("\nResident memory under `--fast`, after 100,000 flushes\n")
        print("| Process | RSS |\n|---|---|")
        for pid in [str(front.pid), *helpers]:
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
