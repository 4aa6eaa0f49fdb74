//! Clients that stall, flood or babble, and servers that are killed.

use super::{LIBNBD, STORES};
use crate::harness::cases;

cases! {
    #[needs(LIBNBD)]
    fn a_thousand_idle_connections_take_one_thread_each_and_never_wake(sh: &Shell) {
        sh.passes(
            r#"ulimit -Sn 256
            serve --size 1M
            ulimit -Sn 2048
            client "
held = [Bare().go() for _ in range(1000)]
for bare in held: expect('each can write', 0, bare.send(WRITE, 0, 60*K, 0, bytes(60*K)).error())
tasks = [*(process() / 'task').iterdir()]
def activity(): return [(task / 'schedstat').read_text() for task in tasks]
until(lambda: (activity(), time.sleep(1.5))[0] == activity())
assert 1000 < len(tasks) < 1005, f'one thread each, not {len(tasks)}'
expect('an idle connection still works', 0, held[0].send(FLUSH).error())""#,
        );
    }

    #[needs(LIBNBD)]
    fn a_handshake_that_stalls_or_dawdles_is_ended_but_an_idle_client_is_not(sh: &Shell) {
        sh.passes(
            r#"unladen disk certs pki
            serve --size 1M --handshake-timeout 1s --tls-certificates pki
            client "
idle, silent, in_tls, chatty = connect(), Bare(), Bare(), Bare()
for bare in in_tls, chatty: bare.socket.sendall(b'\0\0\0\3')
expect('STARTTLS is accepted', 1, in_tls.option(5))
try:
    until(lambda: chatty.option(3) != 1)
except (struct.error, ConnectionError):
    pass
else:
    assert False, 'a handshake that dawdles is ended'
in_tls.receive(99)
assert silent.is_closed(), 'so is a silent one'
assert in_tls.is_closed(), 'so is one that stalls in TLS'
expect('an idle client still works', 'ok', outcome(idle.flush))"
            cat server.log >&2"#,
        )
        .says("timed out");
    }

    #[needs(LIBNBD)]
    fn stalled_handshakes_lock_nobody_out(sh: &Shell) {
        for (limit, stalled) in [(4096, 1500), (64, 100)] {
            sh.prints(
                &format!(r#"(ulimit -n {limit}; serve --size 1M --max-connections 2 --handshake-timeout 1h
                uri=$uri; echo "$uri" >uri; await test -e done; stop) &
                await test -s uri; ulimit -Sn 2048; uri=$(cat uri) client "
stalled = [socket.socket(socket.AF_UNIX) for _ in range({stalled})]
for one in stalled: one.connect('sock')
print(outcome(connect().flush))"; touch done; wait $!; rm uri done"#),
                "ok",
            );
        }
    }

    #[needs(LIBNBD)]
    fn a_backlog_of_stalled_handshakes_is_not_waited_for_and_a_slow_mkfs_is(sh: &Shell) {
        sh.passes(
            r#"prlimit --nofile=64 unladen disk serve --size 1M --temporary --mkfs 'sleep 1' -U sock -P pid --exit-with-parent &
            await test -s pid
            ulimit -Sn 2048
            uri=nbd+unix:///?socket=sock client "
# At eight places and half a second each, these would outlast the test.
stalled = [socket.socket(socket.AF_UNIX) for _ in range(2000)]
for one in stalled: one.connect('sock')
expect('a client behind them', 'ok', outcome(connect))
del stalled, one
from concurrent.futures import ThreadPoolExecutor
expect('more clients than places', ['ok'] * 9, list(ThreadPoolExecutor(9).map(outcome, [connect] * 9)))""#,
        );
    }

    #[needs(LIBNBD)]
    fn past_the_cap_a_client_is_refused_until_another_leaves(sh: &Shell) {
        sh.passes(
            r#"serve --size 1M --max-connections 2
            client "
a, b = connect(), connect()
assert outcome(connect) != 'ok', 'a third client is refused'
expect('the first still works', 'ok', outcome(a.flush))
b.shutdown()
until(lambda: outcome(connect) == 'ok')"
            cat server.log >&2"#,
        )
        .says("--max-connections of 2");
    }

    #[needs(LIBNBD)]
    fn clients_that_never_read_or_never_finish_hold_up_no_one_nor_the_shutdown(sh: &Shell) {
        for store in STORES {
            sh.passes(
                &format!(r#"serve --size 64M {store}
                client "
h = connect()
h.pwrite(b'1' * (32*M), 0)
before = megabytes()
deaf, halting, silent = Bare().go(), Bare().go(), Bare()
for _ in range(64): deaf.send(READ, 0, 32*M)
halting.send(WRITE, 0, 32*M, 0, b'2' * (M + 100))
h.pwrite(b'3', 2*M)
until(lambda: h.pread(1, M - 4*K) == b'2')
assert h.pread(4*K, M) == b'1' * (4*K), 'a block that came in part is not stored'
assert megabytes() - before < 16, 'unread replies take little memory'
os.kill(int(process().name), 15)
until(has_ended)"
                wait $server
                expect 'the socket is removed' 1 "$(status test -e sock)"
                expect 'the pid file is removed' 1 "$(status test -e server.pid)""#),
            );
        }
    }

    #[needs(LIBNBD)]
    fn malformed_input_ends_only_its_own_connection(sh: &Shell) {
        sh.passes(
            r#"serve --size 4M --temporary --store tiered --ram 1M --log log
            client "
import random
random.seed(1)
import contextlib
h = connect('kept')
h.pwrite(b'safe', 0)
for junk in b'GET / HTTP/1.1\r\n\r\n', b'\0\0\0\3' + bytes(16), b'\0\0\0\3IHAVEOPT\0\0\0\7\xff\xff\xff\xff':
    bare = Bare()
    bare.socket.sendall(junk)
    assert bare.is_closed(), f'{junk} ends the connection'
assert Bare().go().send(WRITE, 0, 4*G - 1).is_closed(), 'a huge write ends the connection'
edges = [0, 1, 4095, 4096, 64*K, M - 1, M, 4*M - 1, 4*M, 32*M, 2**32 - 1]
for _ in range(300):
    bare = Bare().go(extended=random.random() < 0.5)
    requests = [bare.header(random.choice([0, 3, 4, 5, 6, 7, 8]), random.choice([*edges, 2**63, 2**64 - 1]),
        random.choice(edges), random.choice([0, 0, 1, 2, 4, 8, 16])) for _ in range(30)]
    bare.socket.sendall(b''.join(requests) + bare.header(WRITE, 5, random.choice(edges)) + random.randbytes(99))
    bare.socket.shutdown(socket.SHUT_WR)
    with contextlib.suppress(ConnectionError):
        while bare.socket.recv(M): pass
expect('another client keeps its connection and its bytes', b'safe', h.pread(4, 0))"
            stop
            expect 'nothing panics' 1 "$(status grep panic server.log)"
            expect 'stderr is not flooded' 0 "$(status test "$(wc -l <server.log)" -le 31)""#,
        );
    }

    #[needs(LIBNBD)]
    fn after_sigkill_nothing_is_left_and_the_same_command_starts_again(sh: &Shell) {
        sh.passes(
            r#"mkdir store
            options='--size 1G --temporary --store tiered --ram 1M --dir store --mkfs :'
            serve $options
            client "connect('a').pwrite(bytes(8*M), 0)"
            expect 'a live socket is not taken over' 125 "$(status unladen disk serve $options -U sock)"
            kill -9 $server
            wait $server || :
            expect 'no file is left' '' "$(ls -A store)"
            serve $options
            expect 'a dead socket is replaced' ok "$(client "print(outcome(connect))")"
            stop
            echo precious >sock
            expect 'a file is not replaced' 125 "$(status unladen disk serve $options -U sock)"
            expect 'nor changed' precious "$(cat sock)""#,
        )
        .says("it is in use")
        .says("it is not a socket");
    }

    #[needs(LIBNBD)]
    fn a_limit_on_file_sizes_is_enospc_and_a_log_that_fails_stops_nothing(sh: &Shell) {
        sh.passes(
            r#"truncate -s 8M image
            ulimit -f 1024
            serve --file image --log /dev/full
            client "
h = connect()
expect('a write past the limit', 'ENOSPC', outcome(h.pwrite, b'x', 4*M))
expect('a write within it', 'ok', outcome(h.pwrite, b'x', 0))"
            stop
            cat server.log >&2"#,
        )
        .says("cannot write the log");
    }
}
