"""Set-up layers, beside the best that a tuned farm has: a tmpfs, eatmydata and zstd archives."""

import contextlib
import ctypes
import filecmp
import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import workloads
from pairing import interleave, shell, show
from real_jobs import minimal_root
from workloads import UNLADEN

CLONE_NEWNS = 0x20000
APT = "apt-get -qqy --no-install-recommends"
PACKAGES = "build-essential debhelper man-db"
INSTALL = f"DEBIAN_FRONTEND=noninteractive chroot root {APT} --no-download install {PACKAGES}"
READY = "chroot root gcc --version"
TMPFS = "mount -t tmpfs none root"


def sh(script: str) -> list[str]:
    return ["sh", "-ec", script]


def alone(script: str) -> list[str]:
    """In a mount namespace, whose end throws a tmpfs away as unladen's does."""
    return ["unshare", "-m", *sh(script)]


def layered(job: str, *options: str, setup: str = INSTALL, scratch: str = "root") -> list[str]:
    plan = ["--layers", "layers", "--scratch", scratch, "--setup", setup, "--key", "1"]
    return [UNLADEN, "run", "--quiet", *plan, *options, "--", *sh(job)]


def make_root() -> None:
    """Makes `root`, with the packages in apt's cache, and `whole`, where they are installed."""
    fetch = f'chroot "$1" {APT} -d install {PACKAGES}'
    options = ["--skip=cleanup/apt", "--include=eatmydata", f"--customize-hook='{fetch}'"]
    shell(minimal_root("root", *options))
    shell(f"cp -a root whole; {INSTALL.replace('chroot root', 'chroot whole')} >/dev/null 2>&1")
    shell("tar --zstd -C whole --exclude='*.deb' -cf whole.tar.zst .")
    shell("tar --zstd -C root -cf base.tar.zst .; sync")


def ready() -> None:
    commands = {
        "Unpacking a zstd archive into a tmpfs": alone(
            f"{TMPFS}; tar -C root -xf whole.tar.zst; {READY}"
        ),
        "A layer": layered(READY),
        "A layer, with `store=memory`": layered(READY, scratch="root,store=memory"),
    }
    title = "Getting a root with build-essential and debhelper, and running `gcc --version`"
    show(title, interleave(commands, 15), "A layer")


def many_files() -> None:
    fill = "for d in $(seq 300); do mkdir $d; (cd $d; seq 500 | xargs touch); done"
    flat = "seq 150000 | xargs touch"
    shell(f"mkdir few flat many; touch few/file flat/file; cd many; {fill}; sync")
    commands = {
        "One file in each": layered(":", setup="touch few/new", scratch="few"),
        "150,000 in the layer": layered(":", setup=f"cd few; {fill}", scratch="few"),
        "150,000 in the layer, all in one real directory": layered(
            ":", setup=f"cd flat; {flat}", scratch="flat"
        ),
        "150,000 in the base": layered(":", setup="touch many/1/new", scratch="many"),
    }
    show("Starting a job on a layer", interleave(commands, 15), "One file in each")
    shell(f"{UNLADEN} layers prune --all --layers layers >/dev/null; rm -r many")


def first_run() -> None:
    # Its clock covers the installation alone, and not filling or emptying the tmpfs.
    commands = {
        "The set-up alone, on a tmpfs": sh(INSTALL.replace("chroot root", "chroot memory")),
        "`--setup`, saving the layer": layered(":"),
    }
    reset = "rm -rf layers; find memory -mindepth 1 -delete; cp -a root/. memory"
    with tmpfs("memory"):
        show("The first run", interleave(commands, 5, reset), "The set-up alone, on a tmpfs")


@contextlib.contextmanager
def tmpfs(directory: str) -> Iterator[None]:
    """In a mount namespace of this process's own."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    shell(f"mount --make-rslave /; mkdir {directory}; mount -t tmpfs none {directory}")
    try:
        yield
    finally:
        shell(f"umount {directory}; rmdir {directory}")


@contextlib.contextmanager
def registry() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": os.path.abspath("registry")}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": address}}
    Path("registry.yml").write_text(json.dumps(config))
    command = [str(workloads.PROJECT / "target/peers/docker-registry"), "serve", "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        time.sleep(1)
        try:
            yield address
        finally:
            server.terminate()


def from_registry() -> None:
    with registry() as address:
        option = f"--registry=oci+http://{address}/layers"
        shell("rm -rf layers")
        subprocess.run(layered(":", option, "--push"), check=True, capture_output=True)
        api = f"http://{address}/v2/layers"
        tag = json.load(urllib.request.urlopen(f"{api}/tags/list"))["tags"][0]
        accept = {"Accept": "application/vnd.oci.image.manifest.v1+json"}
        request = urllib.request.Request(f"{api}/manifests/{tag}", headers=accept)
        digest = json.load(urllib.request.urlopen(request))["layers"][0]["digest"]
        fetch = f"curl -sf {api}/blobs/{digest} | tar --zstd -C unpacked -x"
        commands = {
            "`curl` and `tar`, into a tmpfs": alone(f"mount -t tmpfs none unpacked; {fetch}"),
            "`curl` and `tar`, onto the disk": sh(fetch),
            "The same, and `sync`": sh(f"{fetch}; sync -f unpacked"),
            "`--registry`": layered(READY, option),
        }
        times = interleave(commands, 9, "rm -rf layers unpacked; mkdir unpacked")
    show("Fetching that layer from a registry on loopback", times, "`curl` and `tar`, into a tmpfs")


def debian_package() -> None:
    sources = workloads.apt_sources()
    suffix = Path(sources).suffix
    as_source = "s/^Types:.*/Types: deb-src/; s/^deb /deb-src /"
    shell(
        f"mkdir -p source/lists/partial out; cd source; sed '{as_source}' {sources} >list{suffix}; "
        "apt='apt-get -qq -o Dir::Etc::SourceParts=. -o Dir::Etc::SourceList=/dev/null'; "
        'apt="$apt -o Dir::Etc=$PWD -o Dir::State::Lists=$PWD/lists -o Dir::Cache=$PWD"; '
        'apt="$apt -o Dir::Etc::TrustedParts=/etc/apt/trusted.gpg.d"; '
        "{ $apt update; $apt source tree; } >/dev/null 2>&1; mkdir ../root/build; "
        f"cp -a tree-*/ ../root/build/tree; cd ..; chroot root {APT} -d build-dep /build/tree "
        ">/dev/null 2>&1; tar --zstd -C root -cf base.tar.zst ."
    )
    dependencies = f"{APT} --no-download build-dep /build/tree"
    build = "sh -c 'cd /build/tree; DEB_BUILD_OPTIONS=noautodbgsym dpkg-buildpackage -b -us -uc'"
    commands = {
        "On a tmpfs, with eatmydata": alone(
            f"{TMPFS}; tar -C root -xf base.tar.zst; chroot root eatmydata {dependencies}; "
            f"chroot root eatmydata {build}; cp root/build/*.deb out/tuned.deb"
        ),
        "With a layer": layered(
            f"chroot root {build}; cp root/build/*.deb out/layered.deb",
            "--key-file=root/build/tree/debian/control",
            setup=f"chroot root {dependencies}",
        ),
    }
    title = "Debian's package `tree`: its dependencies and its build"
    show(title, interleave(commands, 5), "With a layer")
    if not filecmp.cmp("out/tuned.deb", "out/layered.deb", shallow=False):
        raise SystemExit("the two packages differ")


def job_on_layer() -> None:
    job = workloads.compilation()
    shell("for root in root whole; do mkdir $root/src; cp u?.c $root/src; done")
    script = f"'cd /src; tar -c /usr/include | cksum; {' '.join(job.command)}'"
    commands = {
        "On a plain tree": sh(f"chroot whole sh -c {script}"),
        "On a layer": layered(f"chroot root sh -c {script}"),
    }
    times = interleave(commands, 15, "rm -f whole/src/*.o")
    show(f"Reading all of `/usr/include`, and then {job.title}", times, "On a plain tree")


def layers() -> None:
    make_root()
    for measure in ready, job_on_layer, many_files, first_run, from_registry, debian_package:
        measure()


JOBS = {"layers": layers}
