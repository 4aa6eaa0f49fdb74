"""The jobs that are measured. Each function sets one up in the working directory."""

import os
import resource
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pairing import shell

PROJECT = Path(__file__).resolve().parent.parent
UNLADEN = str(PROJECT / "target/release/unladen")
GUEST_JOB = ["/usr/bin/python3", "-B", str(PROJECT / "bench/run.py"), "--in-guest"]


def packaged(program: str) -> str:
    """Builds the packages, and unpacks the static program of this name."""
    subprocess.run([PROJECT / "scripts/package", "packages"], check=True, stdout=sys.stderr)
    shell(f"tar -xf packages/*.tar.gz --strip-components=2 --wildcards '*/bin/{program}'; sync")
    return str(Path(program).absolute())


def in_guest(command: Sequence[str], **settings: str) -> None:
    """The settings are those of tools/in-guest, without their prefix."""
    environment = {f"IN_GUEST_{name.upper()}": value for name, value in settings.items()}
    environment = {**os.environ, "IN_GUEST_TIMEOUT": "3600", **environment}
    subprocess.run([PROJECT / "tools/in-guest", *command], check=True, env=environment)


@dataclass(frozen=True)
class Workload:
    title: str
    command: list[str]
    reset: str = ":"


def rpm() -> Workload:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    shell(f"{shlex.quote(str(PROJECT / 'tests/fixtures/make-rpms'))} . 300")
    packages = sorted(str(path) for path in Path("rpms").iterdir())
    return Workload(
        f"rpm, 300 packages, limit {hard:,}",
        ["rpm", "--root", os.path.abspath("system"), "--nodeps", "-i", *packages],
        "rm -rf system; cp -a root system",
    )


def apt_sources() -> str:
    sources = [Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list")]
    return next(str(path) for path in sources if path.exists())


def download_essential_packages() -> None:
    shell(
        "mkdir debs; . /etc/os-release; mmdebstrap -q --variant=extract --include='?essential' "
        "--skip=essential/unlink --extract-hook='sync-out /var/cache/apt/archives debs' "
        f'"$VERSION_CODENAME" base.tar {apt_sources()}; tar -rf base.tar debs'
    )


def dpkg() -> Workload:
    if not Path("base.tar").exists():
        download_essential_packages()
    listing = subprocess.check_output(["tar", "-tf", "base.tar", "debs"], text=True)
    return Workload(
        f"dpkg in a chroot, {listing.count('.deb')} packages",
        ["chroot", "root", "sh", "-c", "dpkg --install --force-depends /debs/*.deb"],
        "rm -rf root; mkdir root; tar -C root -xf base.tar",
    )


def sqlite(commits: int = 1000) -> Workload:
    inserts = "".join(f"insert into t values ({number});\n" for number in range(commits))
    Path("commits.sql").write_text("create table t (n);\n" + inserts)
    return Workload(
        f"sqlite, {commits:,} commits", ["sqlite3", "db", ".read commits.sql"], "rm -f db"
    )


def compilation() -> Workload:
    for unit in range(8):
        body = "".join(
            f"double f{unit}_{n}(double *v, int c) {{ double s = {n}; for (int i = 0; i < c; i++) "
            f"for (int j = 0; j < i; j++) s += v[i] * v[j] / (s + {n}); return s; }}\n"
            for n in range(100)
        )
        Path(f"u{unit}.c").write_text(body)
    command = ["make", "-j2", "CFLAGS=-O2", *(f"u{unit}.o" for unit in range(8))]
    return Workload("gcc, 8 files under `make -j2`", command, "rm -f *.o")


def in_c(title: str, body: str) -> Workload:
    headers = "".join(f"#include <{name}.h>\n" for name in ("fcntl", "unistd", "sys/wait"))
    Path("job.c").write_text(f"{headers}int main(void) {{ {body} return 0; }}\n")
    shell("cc -O2 -o job job.c")
    return Workload(title, ["./job"], "rm -f data")


def sweep() -> Workload:
    return in_c(
        "A sweep of 2 million `fcntl`", "for (int n = 3; n < 2000000; n++) fcntl(n, F_GETFD);"
    )


def execs(count: int = 1000) -> Workload:
    start = 'if (!fork()) { execl("/bin/true", "true", "argument", (char *)0); _exit(1); }'
    return in_c(f"{count:,} execs", f"for (int n = 0; n < {count}; n++) {{ {start} wait(0); }}")


def flushes() -> Workload:
    loop = 'for (int n = 0; n < 5000; n++) if (write(file, "data", 4) < 0 || fsync(file)) return 1;'
    return in_c("5,000 flushes", f'int file = creat("data", 0600); {loop}')
