//! `unladen-rootwrap-daemon`, under oslo.rootwrap's own client.

use super::{ORIGINAL, PRIVATE_ETC};
use crate::harness::Need::{self, Root, Tool};
use crate::harness::{Shell, cases};

const OLD_PYTHON: Need = Need::Other("Python 3.11", "$PEERS/python-old -c ''");
const NEW_PYTHON: Need = Need::Other("Python 3.12 or later", "$PEERS/python-new -c ''");

fn serves_the_real_client(sh: &Shell, python: &str) {
    sh.prints(
        &format!(
            r#"filters 'sh: CommandFilter, sh, root' 'gone: CommandFilter, gone, root'; python=$PEERS/{python} daemon '
client = real()
data = bytes(range(256)) * 20_000
for stdin in (data, os.fsdecode(data)):
    assert client.execute(["sh", "-c", "tee /dev/stderr"], stdin) == [0, os.fsdecode(data), os.fsdecode(data)]
assert client.execute(["sh", "-c", "printf %s \"$0\"", "é😀\udcff"])[1] == "é😀\udcff"
print(client.execute(["sh", "-c", "exit 3"], data), client.execute(["sh", "-c", "cat; kill -9 $$"]))
print(client.execute(["rm"]), client.execute(["gone"]), client.execute([]), client.execute(["sh", "\0"]))
print(client.execute(["sh", "-c", "grep SigBlk /proc/self/status; ls /proc/$$/fd; (sleep 0.2; echo late) &"])[1])
process, directory = client._process, os.path.dirname(client._manager.address)
in_background(lambda: print(client.execute(["sh", "-c", "echo $PPID"])[1] == f"{{process.pid}}\n")).join()
client._finalize()
print(process.wait(), os.path.exists(directory))'"#
        ),
        "[3, '', ''] [-9, '', ''] [99, '', ''] [96, '', ''] [99, '', ''] [99, '', '']
        SigBlk: 0000000000000000 0 1 2 late True 0 False",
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

    fn it_starts_as_the_original_does_or_says_why_not(sh: &Shell) {
        sh.prints("for words in '' 'a b' absent; do status unladen-rootwrap-daemon $words; done", "98 98 97")
            .says("Extra arguments to daemon")
            .says("Incorrect configuration file: absent");
    }

    #[needs(ORIGINAL)]
    fn commands_run_side_by_side_and_finish_before_it_stops(sh: &Shell) {
        sh.prints(
            r#"commands sh; daemon '
daemon, results = Daemon(), []
print(len(daemon.key), *(oct(os.stat(path).st_mode)[-3:] for path in (os.path.dirname(daemon.path), daemon.path)))
script = "touch started.$0; until [ -e go ]; do sleep 0.05; done; echo done"
threads = [in_background(lambda n=n: results.append(daemon.caller()[1]("run_one_command", ["sh", "-c", script, str(n)]))) for n in range(20)]
idle, stranger = daemon.caller(), daemon.stranger()
until(lambda: sum(name.startswith("started") for name in os.listdir()) == 20)
daemon.process.terminate()
print(is_closed(stranger), daemon.refuses(None), daemon.process.poll())
open("go", "w")
for thread in threads: thread.join()
print([result[1] for result in results] == [[0, "done\n", ""]] * 20, daemon.process.wait(), os.path.exists(daemon.path))'"#,
            "32 755 666 True True None True 0 False",
        );
    }

    #[needs(ORIGINAL)]
    fn it_stops_when_idle_but_not_while_busy_and_the_client_starts_another(sh: &Shell) {
        sh.prints(
            r#"commands sleep; setting daemon_timeout=1; daemon '
client = real()
client.execute(["sleep", "3"]); first = client._process
client.execute(["sleep", "0"]); print(client._process is first, first.wait())
print(client.execute(["sleep", "0"]), client._process is first, Daemon().process.wait())'"#,
            "True 0 [0, '', ''] False 0",
        );
    }

    #[needs(ORIGINAL)]
    fn a_bad_request_gets_an_error_and_harms_no_other(sh: &Shell) {
        sh.prints(
            r#"filters 'yes: CommandFilter, yes, root' 'true: CommandFilter, true, root' 'id: CommandFilter, id, nobody-at-all'; daemon '
daemon = Daemon()
link, call = daemon.caller()
for frame in [b"", b"\xff", b"{}", b"[" * 100_000, b"[\"zz\", \"run_one_command\", [[\"true\"]], {}]"]:
    link.send_bytes(frame); print(link.recv()[0])
print(call("run_one_command", [1])[0], call("run_one_command", "true")[0], call("__init__")[0])
print(call("run_one_command", [""] * 1_000_001)[1], call("run_one_command", ["id"])[0])
print(call("run_one_command", ["yes"])[1].split(", but")[1])
other = daemon.connect(); other._socket.sendall((1 << 40).to_bytes(8)); print(other.recv()[1].split(" is ")[1], is_closed(other._socket))
print(call("run_one_command", ["true"])[1])'"#,
            "#TRACEBACK #TRACEBACK #TRACEBACK #TRACEBACK #TRACEBACK #TRACEBACK #TRACEBACK #TRACEBACK
            expected a list of at most 1000000 words #UNSERIALIZABLE
            one request's output may be only 256 MiB (filter match = yes) over the limit of 268435456 True [0, '', '']",
        );
    }

    #[needs(ORIGINAL)]
    fn strangers_are_limited_and_cannot_lock_the_client_out(sh: &Shell) {
        sh.prints(
            r#"commands true; setting rlimit_nofile=464; daemon '
daemon = Daemon()
print(daemon.refuses(b"k" * 32))
long = daemon.stranger(); long.sendall((257).to_bytes(8)); print(is_closed(long))
stalled = [daemon.stranger() for _ in range(200)]
link, call = daemon.caller()
print(call("run_one_command", ["true"])[1], len(os.listdir(f"/proc/{daemon.process.pid}/task")) <= 70, all(map(is_closed, stalled)))
until(lambda: len(os.listdir(f"/proc/{daemon.process.pid}/task")) == 2)
held = [daemon.connect() for _ in range(99)]
print(daemon.refuses(None), call("run_one_command", ["true"])[1])
held.pop().close(); until(lambda: not daemon.refuses(None))'"#,
            "True True [0, '', ''] True True True [0, '', '']",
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
        sh.prints(
            r#"private /etc; commands id; echo "nobody ALL = (root) NOPASSWD: $(command -v unladen-rootwrap-daemon) conf" >/etc/sudoers.d/test
            daemon '
import multiprocessing.managers, shutil
daemon, program = Daemon(), shutil.which(START[0]); assert not daemon.refuses(None)
os.seteuid(65534); print(daemon.refuses(None)); os.seteuid(0)
client = real(["setpriv", "--reuid=65534", "sudo", program, "conf"])
client.execute(["id"]); os.seteuid(65534); in_background(lambda: print(client.execute(["id", "-u"])[1])).join(); os.seteuid(0)'"#,
            "True 0",
        );
    }

    #[needs(ORIGINAL)]
    fn python_can_send_a_batch(sh: &Shell) {
        sh.prints(
            r#"commands echo false cat touch; sed -n '/^```python/,/^```$/{/```/d;p}' $PROJECT/docs/rootwrap-service.md >example.py
            daemon '
client = real(); client.execute(["echo"]); batch = client._proxy.run_commands
print(batch([["echo", "a"], {"argv": ["cat"], "stdin": b"b"}, ["false"], ["echo"]]))
print(batch([["false"], ["echo"]], keep_going=True), batch([["touch", "x"], ["rm"]]), os.path.exists("x"), batch([]))
exec(open("example.py").read().replace("[\"sudo\", \"neutron-rootwrap-daemon\", \"/etc/neutron/rootwrap.conf\"]", "START"))'"#,
            r"[[0, 'a\n', ''], [0, 'b', ''], [1, '', ''], None] [[1, '', ''], [0, '\n', '']] [None, [99, '', '']] False []
            99 99 99",
        );
    }
}
