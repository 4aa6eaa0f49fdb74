"""Takes one volume through Cinder's LVM driver for each line of input, as the service's own user.

It prints the seconds that each took, and the commands that went through the wrapper with their results.
"""

import importlib
import json
import sys
import time
from typing import Any


def load(name: str) -> Any:
    return importlib.import_module(name)


def record_commands(calls: list[Any]) -> None:
    processes = load("oslo_concurrency.processutils")
    execute = processes.execute

    def recording(*words: str, **options: Any) -> Any:
        output = execute(*words, **options)
        if options.get("run_as_root"):
            calls.append([words, output])
        return output

    processes.execute = recording


def start_driver() -> Any:
    load("cinder.objects").register_all()
    load("cinder.common.config")
    settings = load("oslo_config.cfg").CONF
    drivers = load("cinder.volume.drivers.lvm")
    settings(["--config-file", "/etc/cinder/cinder.conf"], project="cinder")
    own = load("cinder.volume.configuration").Configuration(drivers.volume_opts, "lvm")
    driver = drivers.LVMVolumeDriver(configuration=own)
    driver.check_for_setup_error()
    return driver


def main() -> None:
    calls: list[Any] = []
    record_commands(calls)
    driver = start_driver()
    volume = {"id": "1", "name": "volume-1", "size": 1}
    snapshot = {"id": "2", "name": "snapshot-2", "volume_name": "volume-1", "volume_size": 1}
    print("ready", flush=True)
    for _ in sys.stdin:
        calls.clear()
        started = time.perf_counter()
        driver.create_volume(volume)
        driver.create_snapshot(snapshot)
        driver.delete_snapshot(snapshot)
        driver.delete_volume(volume)
        print(json.dumps([time.perf_counter() - started, calls]), flush=True)


main()
