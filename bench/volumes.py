"""Cinder's own LVM driver through sudo, with each wrapper. It runs in the guest, so it is emulated."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

from pairing import Times, shell, show
from workloads import GUEST_JOB, PROJECT, UNLADEN, in_guest

ROUNDS = 3
VENV = PROJECT / "target/peers/cinder"
# The guest has no udev, so LVM makes the device nodes itself.
HOST = f"""modprobe virtio_blk; modprobe dm-thin-pool; modprobe dm-snapshot
    echo 'activation {{ udev_sync=0 udev_rules=0 monitoring=0 }}
        devices {{ obtain_device_list_from_udev=0 }}' >/etc/lvm/lvm.conf
    vgcreate volumes /dev/vda >&2
    cp -r {VENV}/etc/cinder /etc
    printf '%s\\n' [oslo_concurrency] lock_path=/tmp [lvm] volume_group=volumes lvm_type=thin \\
        target_helper=fake >/etc/cinder/cinder.conf
    chown root: /usr/local /usr/local/bin; chmod 755 /usr/local /usr/local/bin
    cp {VENV}/bin/cinder-rootwrap /usr/local/bin
    echo '127.0.0.1 (none)' >>/etc/hosts
    echo 'nobody ALL = (root) NOPASSWD: /usr/local/bin/cinder-rootwrap /etc/cinder/rootwrap.conf *' \\
        >/etc/sudoers.d/cinder"""
SWITCHES = {"oslo.rootwrap": "uninstall cinder", "unladen": "install cinder"}


def volumes() -> None:
    shell(f"{PROJECT}/scripts/install-tools lvm2 thin-provisioning-tools >&2; truncate -s 8G disk")
    if not (VENV / "bin/cinder-rootwrap").exists():
        shell(f"/usr/bin/python3 -m venv {VENV}; {VENV}/bin/pip install -q cinder==29.0.0")
    in_guest([*GUEST_JOB, "volumes"], disk="disk", mem="2048")


def volumes_in_guest() -> None:
    shell(HOST)
    as_service = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    command = [*as_service, f"{VENV}/bin/python", str(Path(__file__).with_name("cinder_driver.py"))]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd="/") as driver:

        def one_volume(switch: str) -> tuple[float, list[object]]:
            assert driver.stdin and driver.stdout
            shell(f"{UNLADEN} rootwrap {switch} >/dev/null")
            print(file=driver.stdin, flush=True)
            seconds, calls = json.loads(driver.stdout.readline())
            return seconds, calls

        assert driver.stdout and driver.stdout.readline() == "ready\n"
        _, expected = one_volume("install cinder --trial")
        runs: dict[str, list[float]] = {name: [] for name in SWITCHES}
        for number in range(ROUNDS):
            for name in reversed(SWITCHES) if number % 2 else SWITCHES:
                seconds, calls = one_volume(SWITCHES[name])
                assert calls == expected, f"{name} gave {calls}, and not {expected}"
                runs[name].append(seconds)
    title = "A volume and a snapshot, made and deleted, emulated"
    show(title, {name: Times(own) for name, own in runs.items()}, "unladen")
    trial = subprocess.check_output([UNLADEN, "rootwrap", "report", "cinder"], text=True)
    print(f"\nEach round had the same {len(expected)} commands, with the same output.")
    print(f"A trial of one round reported:\n\n    {trial}")


JOBS: dict[str, Callable[[], None]] = {"cinder": volumes}
