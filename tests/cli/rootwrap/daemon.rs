//! `unladen-rootwrap-daemon`, under oslo.rootwrap's own client.

use super::{ORIGINAL, PRIVATE_ETC};
use crate::harness::Need::{self, Root, Tool};
use crate::harness::{Shell, cases};

const OLD_PYTHON: Need = Need::Other("Python 3.11", "$PEERS/python-old -c ''");
const EL9_PYTHON: Need = Need::Other("Python 3.9", "$PEERS/python-el9 -c ''");
const NEW_PYTHON: Need = Need::Other("Python 3.12 or later", "$PEERS/python-new -c ''");

fn serves_the_real_client(sh: &Shell, python: &str) {
    sh.passes(
        &format!(r#"filters 'sh: CommandFilter, sh, root' 'gone: CommandFilter, gone, root'
        python=$PEERS/{python} checking_daemon '
client = real()
data = bytes(range(256)) * 20_000
for stdin in (data, os.fsdecode(data)):
    assert client.execute(["sh", "-c", "tee /dev/stderr"], stdin) == [0, os.fsdecode(data), os.fsdecode(data)]
expect("any word gets through", "é😀\udcff", client.execute(["sh", "-c", "printf %s \"$0\"", "é😀\udcff"])[1])
expect("a command that reads no input", [3, "", ""], client.execute(["sh", "-c", "exit 3"], data))
expect("a killed command", [-9, "", ""], client.execute(["sh", "-c", "cat; kill -9 $$"]))
expect("a refused command", [99, "", ""], client.execute(["rm"]))
expect("a missing program", [96, "", ""], client.execute(["gone"]))
expect("no words", [99, "", ""], client.execute([]))
expect("a NUL in a word", [99, "", ""], client.execute(["sh", "\0"]))
def output(script): return client.execute(["sh", "-c", script])[1].split()
expect("no signal is blocked", ["SigBlk:", "0000000000000000"], output("grep SigBlk /proc/self/status; :"))
expect("no descriptor leaks", ["0", "1", "2"], output("ls /proc/$$/fd; :"))
expect("output after the exit is collected", ["late"], output("(sleep 0.2; echo late) &"))
process, directory, parents = client._process, os.path.dirname(client._manager.address), []
in_background(lambda: parents.append(client.execute(["sh", "-c", "echo $PPID"])[1])).join()
expect("another thread gets the same daemon", [f"{{process.pid}}\n"], parents)
client._finalize()
expect("the status of the daemon", 0, process.wait())
assert not os.path.exists(directory), "it removes its directory"'"#),
    );
}

cases! {
    #[needs(ORIGINAL, OLD_PYTHON)]
    fn the_real_client_works_with_python_3_11(sh: &Shell) {
        serves_the_real_client(sh, "python-old");
    }

    #[needs(ORIGINAL, NEW_PYTHON)]
    fn the_real_client_works_with_python_3_12_or_later(sh: &Shell) {
        serves_the_real_client(sh, "python-new");
    }

    #[needs(EL9_PYTHON, Need::Other("Debian's oslo.rootwrap", "python3 -c 'import oslo_rootwrap'"))]
    fn the_real_client_works_with_el9s_digest(sh: &Shell) {
        // The release from PyPI needs a later Python. EL9's patch changes only the digest's name.
        sh.prints(
            r#"commands echo
            ln -s /usr/lib/python3/dist-packages/oslo_rootwrap .
            $PEERS/python-el9 -B -c '
import hmac, sys
new = hmac.new
hmac.new = lambda key, message, _: new(key, message, "sha256")
sys.modules["debtcollector"] = type(sys)("absent")
from oslo_rootwrap.client import Client
print(Client(["unladen-rootwrap-daemon", "conf"]).execute(["echo", "served"])[1])'"#,
            "served",
        );
    }

    fn it_starts_as_the_original_does_or_says_why_not(sh: &Shell) {
        sh.passes(
            r#"expect 'no configuration file' 98 "$(status unladen-rootwrap-daemon)"
            expect 'a word too many' 98 "$(status unladen-rootwrap-daemon a b)"
            expect 'a missing file' 97 "$(status unladen-rootwrap-daemon absent)""#,
        )
        .says("Extra arguments to daemon")
        .says("Incorrect configuration file: absent");
    }

    #[needs(ORIGINAL)]
    fn commands_run_side_by_side_and_finish_before_it_stops(sh: &Shell) {
        sh.passes(
            r#"commands sh
            checking_daemon '
daemon, results = Daemon(), []
expect("the length of the key", 32, len(daemon.key))
expect("the mode of the directory", "755", oct(os.stat(os.path.dirname(daemon.path)).st_mode)[-3:])
expect("the mode of the socket", "666", oct(os.stat(daemon.path).st_mode)[-3:])
script = "touch started.$0; until [ -e go ]; do sleep 0.05; done; echo done"
threads = [in_background(lambda n=n: results.append(daemon.caller()[1]("run_one_command", ["sh", "-c", script, str(n)]))) for n in range(20)]
idle, stranger = daemon.caller(), daemon.stranger()
until(lambda: sum(name.startswith("started") for name in os.listdir()) == 20)
daemon.process.terminate()
try:
    assert is_closed(stranger), "a stranger is dropped"
    assert daemon.refuses(None), "a new client is refused"
    expect("it waits for the commands", None, daemon.process.poll())
finally:
    open("go", "w")
for thread in threads: thread.join()
expect("each command finishes", [[0, "done\n", ""]] * 20, [result[1] for result in results])
expect("the status of the daemon", 0, daemon.process.wait())
assert not os.path.exists(daemon.path), "it removes its socket"'"#,
        );
    }

    #[needs(ORIGINAL)]
    fn it_stops_when_idle_but_not_while_busy_and_the_client_starts_another(sh: &Shell) {
        sh.passes(
            r#"commands sleep
            setting daemon_timeout=1
            checking_daemon '
client = real()
client.execute(["sleep", "3"])
first = client._process
client.execute(["sleep", "0"])
assert client._process is first, "a busy daemon outlasts its timeout"
expect("an idle one stops", 0, first.wait())
expect("the next command works", [0, "", ""], client.execute(["sleep", "0"]))
assert client._process is not first, "it got another daemon"
expect("one that never had a client stops too", 0, Daemon().process.wait())'"#,
        );
    }

    #[needs(ORIGINAL)]
    fn a_bad_request_gets_an_error_and_harms_no_other(sh: &Shell) {
        sh.passes(
            r##"filters 'yes: CommandFilter, yes, root' 'true: CommandFilter, true, root' 'id: CommandFilter, id, nobody-at-all'
            checking_daemon '
daemon = Daemon()
link, call = daemon.caller()
for frame in [b"", b"\xff", b"{}", b"[" * 100_000, b"[\"zz\", \"run_one_command\", [[\"true\"]], {}]"]:
    link.send_bytes(frame)
    expect(f"the frame {frame[:9]}", "#TRACEBACK", link.recv()[0])
expect("a number for a word", "#TRACEBACK", call("run_one_command", [1])[0])
expect("a string for a list", "#TRACEBACK", call("run_one_command", "true")[0])
expect("a private method", "#TRACEBACK", call("__init__")[0])
expect("too many words", "expected a list of at most 1000000 words", call("run_one_command", [""] * 1_000_001)[1].strip())
expect("an unknown user", "#UNSERIALIZABLE", call("run_one_command", ["id"])[0])
expect("endless output", "one request\x27s output may be only 256 MiB (filter match = yes)",
    call("run_one_command", ["yes"])[1].split(", but")[1].strip())
other = daemon.connect()
other._socket.sendall((1 << 40).to_bytes(8))
expect("a huge frame", "over the limit of 268435456", other.recv()[1].split(" is ")[1].strip())
assert is_closed(other._socket), "it ends its connection"
expect("the first connection still works", [0, "", ""], call("run_one_command", ["true"])[1])'"##,
        );
    }

    #[needs(ORIGINAL)]
    fn strangers_are_limited_and_cannot_lock_the_client_out(sh: &Shell) {
        sh.passes(
            r#"commands true
            setting rlimit_nofile=464
            checking_daemon '
daemon = Daemon()
def threads(): return len(os.listdir(f"/proc/{daemon.process.pid}/task"))
assert daemon.refuses(b"k" * 32), "a wrong key is refused"
long = daemon.stranger()
long.sendall((257).to_bytes(8))
assert is_closed(long), "a long greeting ends the connection"
stalled = [daemon.stranger() for _ in range(200)]
link, call = daemon.caller()
expect("the client gets past stalled strangers", [0, "", ""], call("run_one_command", ["true"])[1])
assert threads() <= 70, "they get few threads"
assert all(map(is_closed, stalled)), "they are dropped in the end"
until(lambda: threads() == 2)
held = [daemon.connect() for _ in range(99)]
assert daemon.refuses(None), "a client past the limit is refused"
expect("the first still works", [0, "", ""], call("run_one_command", ["true"])[1])
held.pop().close()
until(lambda: not daemon.refuses(None))'"#,
        );
    }

    #[needs(ORIGINAL)]
    fn a_client_that_never_reads_does_not_keep_it_from_stopping(sh: &Shell) {
        sh.prints(
            r#"commands seq; daemon '
daemon = Daemon()
link, _ = daemon.caller(); link.send(["0", "run_one_command", [["seq", "1000000"]], {}])
link._socket.recv(1); daemon.process.terminate(); print(daemon.process.wait())'"#,
            "0",
        );
    }

    #[needs(Root, ORIGINAL, PRIVATE_ETC, Tool("sudo"))]
    fn only_the_user_who_started_it_gets_in_even_with_the_key(sh: &Shell) {
        sh.passes(
            r#"private /etc
            commands id
            echo "nobody ALL = (root) NOPASSWD: $(command -v unladen-rootwrap-daemon) conf" >/etc/sudoers.d/test
            checking_daemon '
import multiprocessing.managers, shutil
daemon, program = Daemon(), shutil.which(START[0])
assert not daemon.refuses(None), "the user who started it gets in"
os.seteuid(65534)
assert daemon.refuses(None), "another does not"
os.seteuid(0)
client, outputs = real(["setpriv", "--reuid=65534", "sudo", program, "conf"]), []
client.execute(["id"])
os.seteuid(65534)
in_background(lambda: outputs.append(client.execute(["id", "-u"])[1])).join()
os.seteuid(0)
expect("the user who started it with sudo gets in", ["0\n"], outputs)'"#,
        );
    }

    #[needs(ORIGINAL)]
    fn python_can_send_a_batch(sh: &Shell) {
        sh.passes(
            r#"commands echo false cat touch
            sed -n '/^```python/,/^```$/{/```/d;p}' $PROJECT/docs/rootwrap-service.md >example.py
            checking_daemon '
client = real()
client.execute(["echo"])
batch = client._proxy.run_commands
expect("it stops at the first failure", [[0, "a\n", ""], [0, "b", ""], [1, "", ""], None],
    batch([["echo", "a"], {"argv": ["cat"], "stdin": b"b"}, ["false"], ["echo"]]))
expect("unless told to keep going", [[1, "", ""], [0, "\n", ""]], batch([["false"], ["echo"]], keep_going=True))
expect("it is checked whole", [None, [99, "", ""]], batch([["touch", "x"], ["rm"]]))
assert not os.path.exists("x"), "so nothing of a refused batch runs"
expect("an empty batch", [], batch([]))
exec(open("example.py").read().replace("[\"sudo\", \"neutron-rootwrap-daemon\", \"/etc/neutron/rootwrap.conf\"]", "START"))' >printed
            expect "the manual's example runs, and these filters refuse it" '99 99 99' "$(<printed)""#,
        );
    }
}
