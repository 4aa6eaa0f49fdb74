"""Timing several commands against each other in one interleaved run."""

import os
import signal
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Times:
    """The seconds that each run of one command took."""

    runs: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    def ratio_to(self, other: "Times") -> float:
        """The median of the rounds' ratios, in which a drift of the machine's speed cancels."""
        return statistics.median(a / b for a, b in zip(self.runs, other.runs, strict=True))

    def __str__(self) -> str:
        scale, unit = (1000, "ms") if max(self.runs) < 0.999 else (1, "s")
        low, high = min(self.runs) * scale, max(self.runs) * scale
        return f"{self.median * scale:.3g} {unit} ({low:.3g} to {high:.3g})"


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def time_once(command: Sequence[str]) -> float:
    """Raises TimeoutError, having killed the command, if an alarm goes off."""
    silence = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    started = time.perf_counter()
    pid = os.posix_spawnp(command[0], list(command), os.environ, file_actions=silence, setpgroup=0)
    try:
        _, status = os.waitpid(pid, 0)
    except BaseException:
        os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        raise
    elapsed = time.perf_counter() - started
    if status != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return elapsed


def time_within(seconds: int, command: Sequence[str]) -> float | None:
    """None if the command does not finish in time."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        return time_once(command)
    except TimeoutError:
        return None
    finally:
        signal.alarm(0)


def interleave(
    commands: Mapping[str, Sequence[str]],
    rounds: int,
    prepare: str | None = None,
    sync: bool = True,
) -> dict[str, Times]:
    """Times each command once a round, in an order that rotates, after one round to warm up.

    `prepare` is run untimed before each command, followed by a sync unless `sync` is false.
    """
    names = list(commands)
    runs: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            if prepare is not None:
                shell(f"{prepare}; sync" if sync else prepare)
            runs[name].append(time_once(commands[name]))
    return {name: Times(times[1:]) for name, times in runs.items()}


def show(title: str, times: Mapping[str, Times], against: str) -> None:
    """Prints a Markdown table, with each time as a multiple of that of `against`."""
    print(f"\n{title}, {len(times[against].runs)} rounds\n")
    print("| Command | Median (range) | Ratio |\n|---|---|---|")
    for name, own in times.items():
        print(f"| {name} | {own} | {own.ratio_to(times[against]):.2f} |", flush=True)
