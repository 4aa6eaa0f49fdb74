"""A mock plugin: the buildroot on unladen scratch, and package installs under `unladen run --fast`.

The base root and a package's dependencies are saved as layers, and later builds get those.
Nothing is intercepted while rpmbuild runs, so %check calls the kernel's own fsync.
"""

# EL9 has Python 3.9, which cannot evaluate `X | Y` for types.
from __future__ import annotations

import ctypes
import glob
import hashlib
import json
import logging
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

requires_api_version = "1.1"

# The same on every architecture that unladen runs on.
OPEN_TREE, MOVE_MOUNT = 428, 429
AT_FDCWD, OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = -100, 1, 4
CLONE_NEWNS, MS_BIND, MS_REC, MS_SLAVE = 0x20000, 0x1000, 0x4000, 0x80000
IN_CHROOT = "/.unladen"
# mock stops logging when standard output closes, which is before unladen reports an error.
HOLD_OUTPUT = ["/bin/sh", "-c", '"$@"; exit', "sh"]
# The variable with the number of our helpers' socket, and what they say with each mount.
LINE, TO_SET_UP, READY = "UNLADEN_MOCK_LINE", b"s", b"r"
# The settings that decide what mock installs in the base root.
BASE_SETTINGS = (
    "chroot_setup_cmd chroot_additional_packages module_setup_commands module_enable "
    "module_install package_manager dnf.conf yum.conf dnf_vars enable_disable_repos releasever "
    "target_arch forcearch macros files chrootuser chrootuid chrootgroup chrootgid chroothome "
    "use_bootstrap use_bootstrap_image bootstrap_image use_buildroot_image buildroot_image"
)
# Merely asking the package manager changes these, and a layer that covered them would never fit.
VOLATILE = ["var/log/dnf*.log*", "var/log/hawkey.log*", "var/log/yum.log"]
DATABASES = ["var/lib/rpm", "usr/lib/sysimage/*", "var/lib/dnf"]


def init(plugins: Any, conf: Mapping[str, Any], buildroot: Any) -> None:
    program = conf.get("program", "/usr/bin/unladen")
    # The bootstrap chroot is meant to be reused.
    options = conf.get("scratch", "store=disk")
    if options and not buildroot.is_bootstrap:
        scratch = Scratch(program, options, conf, buildroot)
        plugins.add_hook("mount_root", scratch.mount)
        plugins.add_hook("postinit", scratch.after_init)
        plugins.add_hook("umount_root", scratch.unmount)
        plugins.add_hook("postumount", scratch.at_exit)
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


def as_root() -> None:
    os.setresuid(0, 0, 0)


class Scratch:
    """`unladen scratch mount` makes each scratch in a helper's namespace, which hands us the mount.

    mock does its own installing. So the set-up command only lends us its scratch, and waits until we
    say that mock has finished. When a layer stands in for it, we get the finished mount at once.
    """

    def __init__(self, program: str, options: str, conf: Mapping[str, Any], buildroot: Any) -> None:
        self.program, self.options, self.buildroot = program, options, buildroot
        self.path = buildroot.make_chroot_path()
        self.lasts = conf.get("keep_mounted", False)
        self.layers = conf.get("layers", "/var/cache/unladen/layers")
        self.layer_options = shlex.split(conf.get("layer_options", ""))
        self.lender: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def depth(self) -> int:
        """How many scratches are mounted on the buildroot."""
        listing = ["findmnt", "-no", "SOURCE", "--mountpoint", self.path]
        return subprocess.run(listing, capture_output=True).stdout.count(b"unladen-scratch:")

    def mount(self) -> None:
        if self.lender or self.depth():
            return
        if not self.lasts:
            # mock's own namespace shares its mounts with the host, where they would outlast a kill.
            libc("unshare", CLONE_NEWNS)
            libc("mount", None, b"/", None, MS_REC | MS_SLAVE, None)
        settings = {name: self.buildroot.config.get(name) for name in BASE_SETTINGS.split()}
        is_new = not os.path.exists(os.path.join(self.path, ".initialized"))
        self.start(self.key(settings) if self.layers and is_new else None)

    def key(self, facts: object) -> str:
        # A package that is rebuilt in a local repository, as by --chain, may keep its version.
        conf = "\n".join(self.buildroot.config.get(name) or "" for name in ("dnf.conf", "yum.conf"))
        places = re.findall(r"(?:file://|baseurl\s*=\s*)(/\S+)", conf)
        patterns = [re.sub(r"\$\{?\w+\}?", "*", f"{it}/repodata/repomd.xml") for it in places]
        indexes = [Path(path).read_text() for it in patterns for path in sorted(glob.glob(it))]
        text = json.dumps([facts, indexes], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()

    def start(self, key: str | None) -> None:
        # A key holds the scratch's path, and Koji has a new one for each buildroot.
        stage = f"{self.layers}-mock-root" if key else self.path
        options = self.options if key else f"copy=true,{self.options}"
        if not re.search(r"dir=|store=(?!disk)", options):
            options += f",dir={os.path.dirname(self.path)}"
        own = [sys.executable, "-I", __file__]
        command = [self.program, "scratch", "mount", "--over", f"{stage},{options}"]
        if key:
            command += ["--layers", self.layers, *self.layer_options]
            command += ["--setup", shlex.join([*own, stage]), "--key", key]
        ours, theirs = socket.socketpair()
        with theirs:
            helper = subprocess.Popen(
                [*own, stage, self.path, *command],
                pass_fds=[theirs.fileno()],
                env={**os.environ, LINE: str(theirs.fileno())},
                cwd="/",
                # Ctrl-C must not take the scratch away while mock is cleaning up.
                start_new_session=True,
                preexec_fn=as_root,
            )
        self.lender = helper, ours
        self.take_mount()

    def take_mount(self) -> None:
        assert self.lender
        word, mounts = socket.recv_fds(self.lender[1], 1, 1)[:2]
        if not mounts:
            raise OSError(f"unladen gave no scratch for {self.path} (status {self.hang_up()})")
        syscall(
            MOVE_MOUNT, mounts[0], b"", AT_FDCWD, os.fsencode(self.path), MOVE_MOUNT_F_EMPTY_PATH
        )
        os.close(mounts[0])
        if word == READY:
            self.hang_up()

    def hang_up(self) -> int:
        """A set-up that is still waiting then fails, and saves nothing."""
        if not self.lender:
            return 0
        (helper, line), self.lender = self.lender, None
        line.close()
        return helper.wait()

    def detach(self) -> None:
        subprocess.run(["umount", "--lazy", self.path], preexec_fn=as_root, check=True)

    def save(self) -> None:
        """Has unladen save what mock has installed, and puts the saved layer in its place."""
        assert self.lender
        if util := sys.modules.get("mockbuild.util"):
            util.orphansKill(self.path)
        self.detach()
        self.lender[1].send(READY)
        self.take_mount()

    def beneath_mocks_mounts(self, change: Callable[[], None], with_users: bool = True) -> None:
        self.buildroot.mounts.umountall()
        change()
        self.buildroot.mounts.mountall_managed()
        if with_users:
            self.buildroot.mounts.mountall_user()

    def after_init(self) -> None:
        if self.lender:
            self.beneath_mocks_mounts(self.save, with_users=False)
        if self.layers:
            self.buildroot.pkg_manager.builddep = self.builddep

    def builddep(self, *sources: str, **options: Any) -> Any:
        """The dependencies are a second scratch, over all that has been done to the root so far."""
        manager = self.buildroot.pkg_manager
        # Overlays stack two deep, so dynamic BuildRequires are installed as usual.
        del manager.builddep
        if self.depth() != 1:
            return manager.builddep(*sources, **options)
        quietly = {"returnOutput": 1, "raiseExc": False, "printOutput": False, "pty": False}
        answer = manager.execute("builddep", "--assumeno", *sources, **quietly)
        if not (packages := transaction(answer)):
            return manager.builddep(*sources, **options)
        installed = sorted(self.buildroot.all_chroot_packages())
        self.remove_volatile_files()
        self.beneath_mocks_mounts(lambda: self.start(self.key([installed, packages])))
        if not self.lender:
            logging.getLogger("mockbuild").info("unladen: from a layer:\n%s", "\n".join(packages))
            return answer
        output = manager.builddep(*sources, **options)
        self.beneath_mocks_mounts(self.save)
        return output

    def remove_volatile_files(self) -> None:
        root = Path(self.path).resolve()
        logs = [path for pattern in VOLATILE for path in root.glob(pattern)]
        # SQLite makes its index of a write-ahead log anew.
        indexes = [path for place in DATABASES for path in root.glob(f"{place}/*.sqlite-shm")]
        for path in logs + indexes:
            # A link in the buildroot must not lead us to the host's files.
            if path.parent.resolve().is_relative_to(root):
                path.unlink(missing_ok=True)

    def at_exit(self) -> None:
        if self.lender and self.lasts:
            self.detach()
            self.hang_up()
        elif not self.lasts:
            self.unmount()

    def unmount(self) -> None:
        for _ in range(self.depth() + bool(self.lender)):
            self.detach()
        self.hang_up()


def transaction(answer: str) -> list[str]:
    """The rows of the table in which yum and dnf say what they would install."""
    table = re.split(r"(?m)^ ?Package +Arch.*$", answer, maxsplit=1)[1:]
    return [" ".join(row.split()) for row in "".join(table).splitlines() if row.startswith(" ")]


def lend(path: str, word: bytes) -> bytes:
    """Returns the answer, which is empty if the plugin has hung up."""
    with socket.socket(fileno=int(os.environ[LINE])) as line:
        mount = syscall(OPEN_TREE, AT_FDCWD, os.fsencode(path), OPEN_TREE_CLONE)
        socket.send_fds(line, [word], [mount])
        os.close(mount)
        return line.recv(1)


def help_plugin(stage: str, root: str, *command: str) -> None:
    libc("unshare", CLONE_NEWNS)
    libc("mount", None, b"/", None, MS_REC | MS_SLAVE, None)
    # mock's umask would let its group write there, and unladen then refuses to keep layers.
    os.umask(0o22)
    os.makedirs(stage, exist_ok=True)
    libc("mount", os.fsencode(root), os.fsencode(stage), None, MS_BIND, None)
    if status := subprocess.run(command, pass_fds=[int(os.environ[LINE])]).returncode:
        sys.exit(status)
    lend(stage, READY)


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
    if len(sys.argv) > 2:
        help_plugin(*sys.argv[1:])
    else:
        sys.exit(lend(sys.argv[1], TO_SET_UP) != READY)
