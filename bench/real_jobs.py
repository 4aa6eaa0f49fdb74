"""Real jobs for `weigh`, each with the change that cures it. Each sets itself up in an empty directory."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import workloads
from pairing import shell
from workloads import UNLADEN, Workload

PYTHON = "/usr/bin/python3"


@dataclass(frozen=True)
class Case:
    job: Workload
    # The kind of cost that the cure removes, and the cured job.
    kind: str | None = None
    cured: list[str] | None = None


def sh(script: str) -> list[str]:
    return ["sh", "-ec", script]


def under(options: str, command: list[str]) -> list[str]:
    return [UNLADEN, "run", "--quiet", *options.split(), "--", *command]


def minimal_root(target: str, *options: str) -> str:
    return (
        f". /etc/os-release; mmdebstrap -q --variant=minbase {' '.join(options)} "
        f'"$VERSION_CODENAME" {target} {workloads.apt_sources()}'
    )


def download_build_dependencies() -> None:
    """Makes `base`, a root that has them in its cache."""
    fetch = 'chroot "$1" apt-get install -dqqy --no-install-recommends gcc libc6-dev make man-db'
    shell(minimal_root("base", "--skip=cleanup/apt", f"--customize-hook='{fetch}'"))


INSTALL = "apt-get install -qqy --no-download --no-install-recommends gcc libc6-dev make man-db"


@contextlib.contextmanager
def image(directory: str) -> Iterator[str]:
    name = subprocess.check_output(sh(f"tar -C {directory} -c . | docker import -"), text=True)
    try:
        yield name.strip()
    finally:
        subprocess.run(["docker", "rmi", "-f", name.strip()], check=False, capture_output=True)


def mmdebstrap() -> Iterator[Case]:
    command = sh(minimal_root("root"))
    job = Workload("mmdebstrap minbase", command, "rm -rf root")
    yield Case(job, "flush", under("--fast", command))


def apt_and_docker_build() -> Iterator[Case]:
    download_build_dependencies()
    shell(f"cp -a base ready; chroot ready {INSTALL} >/dev/null 2>&1")
    command = ["chroot", "root", *INSTALL.split()]
    job = Workload("apt, downloaded already", command, "rm -rf root; cp -a base root")
    yield Case(job, "setup", ["chroot", "ready", *INSTALL.split()])
    with image("base") as base:
        shell(f"mkdir context; printf 'FROM {base}\\nRUN {INSTALL}\\n' >context/Dockerfile")
        build = "docker build -q --no-cache --network none --iidfile built context".split()
        remove = "[ ! -e built ] || docker rmi --no-prune $(cat built) >/dev/null; rm -f built"
        yield Case(Workload("`docker build` with that step", build, remove))
        shell(remove)


def configure() -> Iterator[Case]:
    functions = subprocess.check_output(
        sh(
            "nm -Dj --defined-only $(cc -print-file-name=libc.so.6) | grep -o '^[a-z]*@@' | tr -d @"
        ),
        text=True,
    ).split()[:80]
    checks = f"AC_PROG_CC\nAC_CHECK_FUNCS([{' '.join(functions)}])"
    Path("configure.ac").write_text(f"AC_INIT([job], [1])\n{checks}\nAC_OUTPUT\n")
    shell("autoconf")
    job = Workload("autoconf's `configure`, 80 checks", ["./configure"])
    yield Case(job, "process-storm", ["./configure", "--cache-file=cache"])


def fakeroot() -> Iterator[Case]:
    shell("mkdir tree; cd tree; seq 15500 | xargs touch")
    command = sh("chown -R 0:0 tree; tar -cf tree.tar tree")
    job = Workload("chown and tar under fakeroot", ["fakeroot", *command])
    yield Case(job, "process-storm", ["unshare", "-r", *command])


def make() -> Iterator[Case]:
    parallel = workloads.compilation()
    yield Case(parallel)
    serial = [word for word in parallel.command if word != "-j2"]
    yield Case(
        Workload("the same under `make -j1`", serial, parallel.reset),
        "idle-cores",
        parallel.command,
    )
    shell("mkdir -p empty/tmp; for name in bin lib lib64; do ln -s usr/$name empty/$name; done")
    with image("empty") as empty:
        mounts = f"-v /usr:/usr:ro -v /etc/alternatives:/etc/alternatives:ro -v {Path.cwd()}:/job"

        def with_cpus(cpus: float) -> list[str]:
            options = f"--rm --network none --cpus {cpus} {mounts} -w /job {empty}"
            return ["docker", "run", *options.split(), *parallel.command]

        job = Workload("the same in `docker run --cpus 0.5`", with_cpus(0.5), parallel.reset)
        yield Case(job, "throttling", with_cpus(2))


def pip() -> Iterator[Case]:
    wanted = ["pandas", "requests", "flask", "sphinx"]
    shell(f"{PYTHON} -m venv tools; tools/bin/pip -q install uv")
    shell(f"tools/bin/pip -q download -d wheels {' '.join(wanted)}")
    words = ["install", "-q", "--no-index", "-f", "wheels", "--prefix", "target", *wanted]
    job = Workload("pip, from wheels at hand", ["tools/bin/pip", *words], "rm -rf target")
    yield Case(job, "setup", ["tools/bin/uv", "pip", *words, "--no-cache", "-p", PYTHON])
    yield Case(
        Workload("the same, for `--no-compile`", job.command, job.reset),
        "trigger",
        [*job.command, "--no-compile"],
    )


def micromamba() -> Iterator[Case]:
    words = f"create -qy -p {Path.cwd()}/env -c conda-forge python=3.12 requests jinja2 pygments"
    shell(f"micromamba {words} >/dev/null")
    command = ["micromamba", *words.split(), "--offline"]
    yield Case(
        Workload("micromamba create", command, "rm -rf env"), "trigger", [*command, "--no-pyc"]
    )


def cargo() -> Iterator[Case]:
    manifest = workloads.PROJECT / "Cargo.toml"
    words = f"build -q --offline -p unladen-host --manifest-path {manifest} --target-dir target"
    yield Case(Workload("cargo build", ["cargo", *words.split()], "rm -rf target"))


def postgres() -> Iterator[Case]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    shell("chmod 755 . ..")
    script = f"""PATH={programs}; export PGDATA=db/data PGHOST=$PWD/db; initdb
        pg_ctl -w -o "-k $PGHOST -h ''" -l db/log start
        pgbench -i postgres; pgbench -t 2000 postgres; pg_ctl -w stop"""
    command = ["setpriv", "--reuid=nobody", "--clear-groups", "--regid=65534", *sh(script)]
    job = Workload("PostgreSQL, initdb and pgbench", command, "rm -rf db; install -do nobody db")
    yield Case(job, "flush", under("--scratch db", command))


def polling() -> Iterator[Case]:
    def every(seconds: float) -> list[str]:
        return sh(f"(sleep 0.05; touch ready) & until [ -e ready ]; do sleep {seconds}; done")

    yield Case(Workload("polling with `sleep 2`", every(2), "rm -f ready"), "sleep", every(0.05))


def synchronous_writes() -> Iterator[Case]:
    commit = "with db.begin(write=True) as t: t.put(b'%d' % n, b'x')"
    lmdb = f"import lmdb\ndb = lmdb.open('db', writemap=True)\nfor n in range(5000):\n {commit}"
    for title, command in [
        ("`dd oflag=dsync`", "dd if=/dev/zero of=db/file bs=4k count=5000 oflag=dsync".split()),
        ("LMDB with a writable map", [PYTHON, "-c", lmdb]),
    ]:
        job = Workload(title, command, "rm -rf db; mkdir db")
        yield Case(job, "flush", under("--scratch db,store=memory", command))


def sqlite() -> Iterator[Case]:
    job = workloads.sqlite()
    yield Case(job, "flush", under("--flush defer", job.command))


def rpm() -> Iterator[Case]:
    job = workloads.rpm()
    yield Case(job, "sweep", under("--short-sweeps", job.command))


def compressors() -> Iterator[Case]:
    shell("cat $(cc -print-prog-name=cc1) | head -c 16M >input; cat input input input >large")
    yield Case(
        Workload("xz", ["xz", "-c", "input"]),
        "idle-cores",
        ["xz", "-c", "-T0", "--block-size=4MiB", "input"],
    )
    yield Case(Workload("gzip", ["gzip", "-c", "large"]), "idle-cores", ["pigz", "-c", "large"])


ALL: list[Callable[[], Iterator[Case]]] = [
    mmdebstrap,
    apt_and_docker_build,
    configure,
    fakeroot,
    make,
    pip,
    micromamba,
    cargo,
    postgres,
    polling,
    synchronous_writes,
    sqlite,
    rpm,
    compressors,
]
