"""A mock plugin: the buildroot on unladen scratch, and package installs under `unladen run --fast`.

Nothing is intercepted while rpmbuild runs, so %check calls the kernel's own fsync.
"""

# EL9 has Python 3.9, which cannot evaluate `X | Y` for types.
from __future__ import annotations

import ctypes
import logging
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

requires_api_version = "1.1"

# The same on every architecture that unladen runs on.
OPEN_TREE, MOVE_MOUNT = 428, 429
AT_FDCWD, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = -100, 1, 4
CLONE_NEWNS, MS_REC, MS_SLAVE = 0x20000, 0x4000, 0x80000
IN_CHROOT = "/.unladen"
# mock stops logging when standard output closes, which is before unladen reports an error.
HOLD_OUTPUT = ["/bin/sh", "-c", '"$@"; exit', "sh"]


def init(plugins: Any, conf: Mapping[str, Any], buildroot: Any) -> None:
    program = conf.get("program", "/usr/bin/unladen")
    # The bootstrap chroot is meant to be reused.
    options = conf.get("scratch", "store=disk")
    if options and not buildroot.is_bootstrap:
        scratch = Scratch(program, options, buildroot)
        plugins.add_hook("mount_root", scratch.mount)
        plugins.add_hook("umount_root", scratch.unmount)
        plugins.add_hook("postumount", scratch.unmount)
    if conf.get("fast_install", True):
        install = FastInstall(program, buildroot)
        plugins.add_hook("preyum", install.begin)
        plugins.add_hook("postyum", install.end)


def syscall(*arguments: int | bytes) -> int:
    return libc("syscall", *arguments)


def libc(function: str, *arguments: int | bytes | None) -> int:
    result: int = ctypes.CDLL(None, use_errno=True)[function](*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Scratch:
    """`unladen run` gets the scratch and looks after it. Its job, `lend`, hands us the mount."""

    def __init__(self, program: str, options: str, buildroot: Any) -> None:
        self.path = buildroot.make_chroot_path()
        self.command = [program, "run", "--scratch", f"{self.path},copy=true,{options}", "--"]
        self.holder: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def mount(self) -> None:
        if self.holder:
            return
        # mock's own namespace shares its mounts with the host, where they would outlast a kill.
        libc("unshare", CLONE_NEWNS)
        libc("mount", None, b"/", None, MS_REC | MS_SLAVE, None)
        ours, theirs = socket.socketpair()
        with theirs:
            holder = subprocess.Popen(
                [*self.command, sys.executable, "-I", __file__, self.path],
                stdin=theirs.fileno(),
                # Ctrl-C must not take the scratch away while mock is cleaning up.
                start_new_session=True,
                preexec_fn=lambda: os.setresuid(0, 0, 0),
            )
        mounts = socket.recv_fds(ours, 1, 1)[1]
        if not mounts:
            raise OSError(f"unladen gave no scratch for {self.path} (status {holder.wait()})")
        syscall(
            MOVE_MOUNT, mounts[0], b"", AT_FDCWD, os.fsencode(self.path), MOVE_MOUNT_F_EMPTY_PATH
        )
        os.close(mounts[0])
        self.holder = holder, ours

    def unmount(self) -> None:
        if self.holder:
            (holder, line), self.holder = self.holder, None
            subprocess.run(
                ["umount", "--lazy", self.path], preexec_fn=lambda: os.setresuid(0, 0, 0)
            )
            line.close()
            holder.wait()


def lend(path: str) -> None:
    line = socket.socket(fileno=0)
    mount = syscall(OPEN_TREE, AT_FDCWD, os.fsencode(path), OPEN_TREE_CLONE)
    socket.send_fds(line, [b"."], [mount])
    os.close(mount)
    line.recv(1)


class FastInstall:
    """Puts unladen before the package manager, in whichever root mock runs that."""

    def __init__(self, program: str, buildroot: Any) -> None:
        self.program, self.buildroot, self.copy = program, buildroot, ""

    def begin(self) -> None:
        manager, program = self.buildroot.pkg_manager, self.program
        is_inside = not manager.support_installroot or manager.is_bootstrap_image
        if root := self.buildroot if is_inside else manager.bootstrap_buildroot:
            program, self.copy = (
                IN_CHROOT,
                shutil.copy(self.program, root.make_chroot_path(IN_CHROOT)),
            )
            trial = ["chroot", root.make_chroot_path(), *HOLD_OUTPUT, program, "-V"]
            if subprocess.run(trial, capture_output=True).returncode:
                logging.getLogger("mockbuild").warning(
                    "unladen: %s does not run in the chroot, so installs run as usual; "
                    "use the static program",
                    self.program,
                )
                return
        plain = manager.build_invocation
        # mock's SELinux plugin adds this to a command that starts with the package manager.
        util = sys.modules.get("mockbuild.util")
        is_on = util and util.selinuxEnabled() and manager.config["plugin_conf"]["selinux_enable"]

        def wrapped(*arguments: str) -> list[str]:
            words = plain(*arguments)
            if is_on and words[0].startswith(manager.command):
                words.append("--setopt=tsflags=nocontexts")
            return [*HOLD_OUTPUT, program, "run", "--fast", "--quiet", "--", *words]

        manager.build_invocation = wrapped

    def end(self) -> None:
        vars(self.buildroot.pkg_manager).pop("build_invocation", None)
        if self.copy:
            os.unlink(self.copy)
            self.copy = ""


if __name__ == "__main__":
    lend(sys.argv[1])
