"""A network node's start-up. Each measurement runs this file again, in a throwaway namespace."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pairing import Times, interleave, shell, show
from wrappers import CLIENT, DAEMON, configure, original, real_client, service

ROUNDS = 3
# A bridge takes 1,023 ports.
ROUTERS_PER_BRIDGE = 192
FILTERS = "ip: IpFilter, ip, root\nexec: IpNetnsExecFilter, ip, root\n" + "".join(
    f"{name}: CommandFilter, {name}, root\n"
    for name in ("sysctl", "iptables-save", "iptables-restore")
)
RULES = "*nat\n-A POSTROUTING -j MASQUERADE\nCOMMIT\n"
Command = tuple[list[str], str | None]


def router(number: int) -> Iterator[Command]:
    inside, high, low = f"ip netns exec r{number}", *divmod(number, 256)
    lines = [
        f"ip netns add r{number}",
        f"{inside} ip link set lo up",
        f"{inside} sysctl -w net.ipv4.ip_forward=1",
    ]
    for side in (0, 1):
        lines += [
            f"ip link add tap{side}-{number} type veth peer name q{side} netns r{number}",
            f"ip link set tap{side}-{number} master br{side}-{number // ROUTERS_PER_BRIDGE} up",
            f"{inside} ip link set q{side} address 02:00:00:0{side}:{high:02x}:{low:02x} up",
            f"{inside} ip addr add 10.{side}.{high + 1}.{low}/16 dev q{side}",
        ]
    lines += [
        f"{inside} {end}"
        for end in ("ip route add default via 10.0.0.1", "ip addr show", "iptables-save")
    ]
    yield from ((line.split(), None) for line in lines)
    yield f"{inside} iptables-restore".split(), RULES


def from_a_shell(prefix: Sequence[str], commands: Sequence[Command]) -> float:
    Path("rules").write_text(RULES)
    lines = (
        shlex.join([*prefix, *words]) + (" <rules" if stdin else "") for words, stdin in commands
    )
    Path("script").write_text("\n".join(lines))
    return timed(lambda: shell("sh -e script >/dev/null"))


def through_python(start: Sequence[str], commands: Sequence[Command]) -> float:
    client = real_client(["sudo", *start])

    def send() -> None:
        for words, stdin in commands:
            result = client.execute(words, stdin)
            assert result[0] == 0, (words, result)

    return timed(send)


def through_the_service(commands: Sequence[Command]) -> float:
    with service() as prefix:
        return from_a_shell(prefix, commands)


def in_a_batch(commands: Sequence[Command]) -> float:
    Path("batch").write_text(
        "\n".join(json.dumps({"argv": w, "stdin": stdin}) for w, stdin in commands)
    )
    with service():
        return timed(lambda: shell(f"{CLIENT} --batch socket <batch >/dev/null"))


def timed(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


BARE, PYTHON, BATCH = "a root shell", "our daemon, native commands", "one batch, native commands"
WAYS: dict[str, Callable[[Sequence[Command]], float]] = {
    "sudo and oslo.rootwrap": lambda commands: from_a_shell(["sudo", *original("main")], commands),
    "oslo.rootwrap's daemon": lambda commands: through_python(original("daemon"), commands),
    BARE: lambda commands: from_a_shell([], commands),
    "our daemon": lambda commands: through_python([DAEMON, "plain"], commands),
    PYTHON: lambda commands: through_python([DAEMON, "conf"], commands),
    "our client for each, native commands": through_the_service,
    BATCH: in_a_batch,
}


def apart(*arguments: str) -> str:
    command = ["unshare", "--net", "--mount", sys.executable, __file__, *arguments]
    output = subprocess.check_output(command, text=True)
    # The kernel takes the namespaces down afterwards, and its work would count against the next.
    while time_to_make_a_namespace() > 0.01:
        pass
    return output


def time_to_make_a_namespace() -> float:
    time.sleep(2)
    return timed(lambda: shell("unshare --net ip link set lo up"))


def prepare() -> None:
    configure(FILTERS, "plain")
    configure(FILTERS, "conf", "native_commands=true")


def routers() -> None:
    prepare()
    slowest, *ways = WAYS
    runs: dict[str, list[float]] = {way: [] for way in ways}
    for number in range(ROUNDS):
        for way in reversed(ways) if number % 2 else ways:
            runs[way].append(float(apart(way, "192")))
    show("192 routers", {way: Times(own) for way, own in runs.items()}, BARE)
    print(f"\n{slowest}: {float(apart(slowest, '12')) * 16:.0f} s, extrapolated from 12 routers")


def many_routers() -> None:
    prepare()
    print("\n| Way | For each of 192 | For each of 1,920 | Ratio |\n|---|---|---|---|")
    for way in (PYTHON, BATCH):
        few, many = (float(apart(way, str(count))) / count * 1000 for count in (192, 1920))
        print(f"| {way} | {few:.1f} ms | {many:.1f} ms | {many / few:.2f} |", flush=True)


def interfaces() -> None:
    prepare()
    print(apart("interfaces", "0"))


def calls_as_interfaces_grow() -> None:
    with service() as prefix:
        commands = {
            "true": ["/usr/bin/true"],
            "sudo": ["sudo", "true"],
            "our client": [*prefix, "true"],
        }
        show("One call, with no interfaces", interleave(commands, 301), "our client")
        shell("seq 576 | sed 's/.*/link add a& type veth peer b&/' | ip -batch -; sleep 3")
        show("One call, with 1,152 interfaces", interleave(commands, 301), "our client")


def main() -> None:
    way, count = sys.argv[1], int(sys.argv[2])
    assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt")
    shell("mount -t tmpfs run /run; ip link set lo up")
    if way == "interfaces":
        return calls_as_interfaces_grow()
    for number in range(0, count, ROUTERS_PER_BRIDGE):
        for side in (0, 1):
            shell(f"ip link add br{side}-{number // ROUTERS_PER_BRIDGE} up type bridge")
    print(WAYS[way]([command for number in range(count) for command in router(number)]))


JOBS: dict[str, Callable[[], None]] = {
    "rootwrap-client": interfaces,
    "routers": routers,
    "routers-1920": many_routers,
}

if __name__ == "__main__":
    main()
