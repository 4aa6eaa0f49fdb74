"""Jobs on the kernel's NBD client. They run in the guest, so their times are emulated."""

import contextlib
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import workloads
from pairing import Times, shell, time_once
from workloads import GUEST_JOB, PROJECT, UNLADEN, in_guest

ROUNDS = 3
MKFS = "mkfs.ext4 -qF -O ^has_journal -E lazy_itable_init=1,nodiscard"
WITH_LINKS = (
    f"PATH={shlex.quote(str(Path(UNLADEN).parent))}:$PATH; cd {shlex.quote(str(PROJECT))}; "
    ". tests/fixtures/helpers.sh; . tests/fixtures/links.sh; cd /run; "
)
NBDKIT = "nbdkit -f WHERE"
OURS = f"{UNLADEN} disk serve WHERE --size 1G"
DISCARDING = "nbdkit file, flushes discarded"
# Each with the set-up that it is to match.
SERVERS = {
    "nbdkit file": (f"{NBDKIT} file /srv/image", DISCARDING),
    DISCARDING: (f"{NBDKIT} --filter=fua file /srv/image fuamode=discard", DISCARDING),
    "nbdkit memory": (f"{NBDKIT} memory 1G", "nbdkit memory"),
    "unladen memory": (OURS, "nbdkit memory"),
    "unladen disk": (f"{OURS} --store disk --dir /srv", DISCARDING),
    "unladen tiered": (f"{OURS} --store tiered --ram 32M --dir /srv", DISCARDING),
}


def install() -> None:
    """Emulation would make decompression and scripts dwarf the I/O, so the packages lose both.

    Every fourth package is enough for a run of 42 installs.
    """
    workloads.dpkg()
    shell(
        "mkdir plain; for deb in $(ls debs/*.deb | sed -n 1~4p); do rm -rf tree; dpkg-deb -R $deb tree; "
        "(cd tree; rm -rf DEBIAN/p* DEBIAN/triggers usr/share/doc usr/share/locale usr/share/man); "
        "dpkg-deb -Znone --nocheck -b tree plain/${deb#*/} >/dev/null 2>&1; done; truncate -s 4G disk"
    )
    in_guest([*GUEST_JOB, "install"], disk="disk", mem="3072")


def install_in_guest() -> None:
    shell(f"cp -r plain /run; modprobe virtio_blk; {MKFS} /dev/vda; mount /dev/vda /srv")
    subprocess.run(["bash", "-ec", WITH_LINKS + "link_to_storage"], check=True)
    places: dict[str, Callable[[], contextlib.AbstractContextManager[None]]] = {
        "the plain disk": lambda: mounted("mkdir /srv/root; mount --bind /srv/root /mnt"),
        "tmpfs": lambda: mounted("mount -t tmpfs root /mnt"),
    }
    peers = dict.fromkeys(places, "tmpfs")
    for place in ("local", "remote"):
        for name, (command, peer) in SERVERS.items():
            places[f"{name}, {place}"] = on_server(command, place == "remote")
            peers[f"{name}, {place}"] = f"{peer}, {place}"
    script = "dpkg --root /mnt --log /dev/null --force-depends --unpack /run/plain/*; umount /mnt"
    runs: dict[str, list[float]] = {name: [] for name in places}
    for number in range(ROUNDS):
        for name in reversed(places) if number % 2 else places:
            with places[name]():
                runs[name].append(time_once(["sh", "-ec", script]))
            print(f"{name}: {runs[name][-1]:.1f} s", file=sys.stderr)
    count = len(list(Path("plain").iterdir()))
    print(f"\ndpkg unpacks {count} packages, emulated, {ROUNDS} rounds\n")
    print("| Root | Median (range) | Ratio | To |\n|---|---|---|---|")
    for name, own in runs.items():
        ratio = Times(own).ratio_to(Times(runs[peers[name]]))
        print(f"| {name} | {Times(own)} | {ratio:.2f} | {peers[name]} |")


@contextlib.contextmanager
def mounted(script: str) -> Iterator[None]:
    shell(f"{script}; mkdir -p /mnt/var/lib/dpkg; sync")
    yield
    shell("rm -rf /srv/root")


def on_server(
    command: str, is_remote: bool
) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Every server gets the same client and the same filesystem."""
    uri, where = "nbd+unix:///?socket=/run/socket", "-U /run/socket"
    if is_remote:
        uri, where = "nbd://10.9.0.1", "-i 10.9.0.1"
        where += " --allow 10.9.0.2" if command.startswith(UNLADEN) else ""
        command = f"nsenter --net=/run/netns/storage {command}"

    @contextlib.contextmanager
    def root() -> Iterator[None]:
        shell("rm -f /srv/image /run/socket; truncate -s 1G /srv/image")
        words = shlex.split(command.replace("WHERE", where))
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as server:
            while server.poll() is None and not is_listening(is_remote):
                time.sleep(0.1)
            attach = f"{UNLADEN} disk attach --device nbd0 '{uri}' >/dev/null 2>&1"
            with mounted(f"{attach}; {MKFS} /dev/nbd0; mount -o noinit_itable /dev/nbd0 /mnt"):
                yield
            shell(f"{UNLADEN} disk detach nbd0")
            server.kill()

    return root


def is_listening(is_remote: bool) -> bool:
    with socket.socket(socket.AF_INET if is_remote else socket.AF_UNIX) as probe:
        return probe.connect_ex(("10.9.0.1", 10809) if is_remote else "/run/socket") == 0


def faults() -> None:
    script = """
    options='--size 64M --temporary'; serve_remotely $options; ways=(all requests replies)
    for cut in $(seq 20); do
        start_churning store=$uri; cut_link ${ways[cut % 3]} $((cut % 7 + 1)); stop_churning || :
    done >ends 2>said
    echo "Of 20 jobs with a cut of 1 to 7 s, $(grep -c intact ends) finished intact," \
        "and $(grep -c reconnected said) had to reconnect"
    for _ in $(seq 10); do
        start_churning store=$uri 2>said; started=$(date +%s%3N)
        kill -9 $server; wait $server 2>/dev/null || :; serve_remotely $options
        status wait $job >ended
        [ $(cat ended) != 125 ] || ! grep -q 'a different disk' said ||
            echo $(($(date +%s%3N) - started)) >>times
    done
    echo; echo "Of 10 jobs whose server was restarted, $(wc -l <times) failed with 125 and said why," \
        "after $(sort -n times | sed -n '1p;$p' | xargs | sed 's/ / to /') ms"
    """
    in_guest(["bash", "-euc", WITH_LINKS + script])


JOBS: dict[str, Callable[[], None]] = {"nbd-install": install, "nbd-faults": faults}
