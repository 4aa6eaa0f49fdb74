# unladen-rootwrap-trial:1
#
# Runs the original wrapper, which is kept beside this file. Before it starts a command, unladen's
# judge is told what it has decided. Nothing that goes wrong with that reaches the caller.
import contextlib
import json
import os
import subprocess
import sys
import time
from typing import Any

HERE = os.path.realpath(__file__)
CONF = sys.argv[1:2]


def decision(wrapper: Any, filters: Any, request: Any, exec_dirs: Any) -> "dict[str, Any]":
    # A filter may change the list that it is given.
    words = list(request)
    try:
        chosen = wrapper.match_filter(filters, words, exec_dirs)
    except wrapper.NoFilterMatched:
        return {"verdict": "deny"}
    except wrapper.FilterMatchNotExecutable as error:
        return {"verdict": "no-executable", "filter": error.match.name}
    argv = chosen.get_command(words, exec_dirs)
    added = (chosen.get_environment(words) or os.environ).items() - os.environ.items()
    return {
        "verdict": "allow",
        "filter": chosen.name,
        "user": chosen.run_as,
        "argv": argv,
        "environment": [f"{name}={value}" for name, value in added],
    }


def watch(wrapper: Any) -> None:
    start = wrapper.start_subprocess

    def judge_and_start(filters: Any, words: Any, exec_dirs: Any = None, **options: Any) -> Any:
        with contextlib.suppress(Exception):
            # A daemon starts only once.
            seconds = None if HERE.endswith("-daemon") else time.process_time()
            call = decision(wrapper, filters, words, exec_dirs or [])
            subprocess.run(
                [HERE + ".unladen-trial", "--trial", *CONF],
                input=json.dumps({"words": words, "seconds": seconds, **call}).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=2,
                check=False,
            )
        return start(filters, words, exec_dirs=exec_dirs, **options)

    wrapper.start_subprocess = judge_and_start


def original() -> "tuple[str, bytes]":
    try:
        with open(HERE + ".before-unladen", "rb") as kept:
            return os.path.realpath(kept.name), kept.read()
    except FileNotFoundError:
        # The trial may have just ended, with the original back in this file's place.
        with open(HERE, "rb") as restored:
            text = restored.read()
        if b"# unladen-rootwrap-trial:" in text:
            raise
        return HERE, text


with contextlib.suppress(ImportError):
    watch(__import__("oslo_rootwrap.wrapper").wrapper)
PATH, TEXT = original()
if TEXT.startswith(b"\x7fELF"):
    # The original is a link to a wrapper that has been switched.
    os.execv(PATH, sys.argv)
exec(compile(TEXT, PATH, "exec"), {"__name__": "__main__", "__file__": PATH})
