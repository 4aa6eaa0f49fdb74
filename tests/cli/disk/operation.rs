//! The server as a process: commands, systemd, the list of disks, metrics and the log.

use super::{LIBNBD, NBDINFO};
use crate::harness::Need::{Other, Tool};
use crate::harness::{PYTHON, cases};

/// One request of each kind, at offsets that nbdkit's memory treats as we do.
const EACH_REQUEST: &str = "h = connect('a $b')
h.pwrite(b'x' * (32*K), 0, nbd.CMD_FLAG_FUA)
h.pread(512, 0)
h.zero(32*K, 64*K)
h.zero(16, 0, nbd.CMD_FLAG_NO_HOLE)
h.trim(32*K, 128*K)
h.flush()
h.cache(512, 0)
extents(h, 64*K)
h.shutdown()";

cases! {
    #[needs(NBDINFO)]
    fn run_gives_the_uri_and_takes_the_exit_status(sh: &Shell) {
        sh.passes(
            r#"mkdir 'odd dir'
            export TMPDIR=$PWD/'odd dir'
            expect "the status is the command's" 7 \
                "$(status unladen disk serve --size 1.5K -e 'a?b c' --run 'nbdinfo "$uri" | grep -e ^export= -e size: >info; exit 7')"
            expect 'the URI leads to the export' 'export="a?b c": export-size: 1536' "$(<info)"
            expect 'the socket is removed' '' "$(ls -A "$TMPDIR")"
            expect 'the URI has the port, and a signal becomes a status' 137 \
                "$(status unladen disk serve --size 1M -p 0 --run '[ $uri = nbd://localhost:$port/ ] && kill -9 $$')"
            unladen disk serve --size 1M --run 'touch started; exec sleep 100' &
            await test -e started
            kill $!
            status wait $! >ended
            expect 'SIGTERM is passed on to the command' 143 "$(<ended)""#,
        );
    }

    #[needs(NBDINFO)]
    fn a_signal_ends_a_slow_start_and_mkfs_and_leaves_a_command_its_disk_to_clean_up(sh: &Shell) {
        sh.passes(
            r#"slow='sleep 100 & echo $! >sleeper; wait'
            unladen disk serve --size 1M -U sock --mkfs "trap 'kill \$!' TERM; $slow" &
            await asleep sleeper
            kill $!
            status wait $! >ended
            expect 'SIGTERM ends a slow start' 143 "$(<ended)"
            await gone "$(cat sleeper)"
            rm sleeper

            serve --size 1M --temporary --mkfs "$slow"
            nbdinfo "$uri" &>/dev/null &
            await asleep sleeper
            stop
            await gone "$(cat sleeper)"
            rm sleeper

            unladen disk serve --size 1K --run "trap 'kill \$!; nbdinfo --size \"\$uri\" >size; exit 3' TERM; $slow" &
            await asleep sleeper
            kill $!
            status wait $! >ended
            expect 'the command still has its disk after SIGTERM' 1024 "$(<size)"
            expect "the status is the command's" 3 "$(<ended)""#,
        );
    }

    fn the_command_inherits_the_users_signals_limits_and_descriptors(sh: &Shell) {
        sh.passes(
            r#"state='ulimit -Sn; ls /proc/self/fd; exec grep -E "^Sig(Blk|Ign)" /proc/self/status'
            ulimit -Sn 300; sh -c "$state" >plain
            unladen disk serve --size 1M --log log --run "$state" | diff plain -"#,
        )
        .is_silent();
    }

    #[needs(PYTHON)]
    fn it_can_end_with_its_parent_process_and_spares_nohup(sh: &Shell) {
        sh.passes(
            r#"listed=$(python3 -c "
import os, subprocess, threading, time
command = 'nohup unladen disk serve --size 1M -U sock -P pid --exit-with-parent'.split()
def start():
    subprocess.Popen(command)
    while not os.path.exists('pid'): time.sleep(0.02)
thread = threading.Thread(target=start)
thread.start()
thread.join()
os.system('cp pid was; kill -HUP \$(cat pid); sleep 0.3; unladen disk list sock | grep -c shared')")
            expect "it outlives its parent's thread and a hangup" 1 "$listed"
            await gone "$(cat was)"
            expect 'it removes its socket and its pid file' was "$(ls)""#,
        );
    }

    #[needs(LIBNBD)]
    fn systemd_can_hand_it_sockets_and_hears_when_it_is_ready(sh: &Shell) {
        sh.passes(
            r#"client "
h = nbd.NBD()
h.connect_systemd_socket_activation('unladen disk serve --size 3K'.split())
expect('libnbd can activate it', 3*K, h.get_size())
notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
notices.bind('notices')
notices.settimeout(30)
doors = [socket.create_server(('127.0.0.1', 0)), socket.create_server('sock', family=socket.AF_UNIX)]
numbers = [door.fileno() for door in doors]
start = 'LISTEN_FDS=2 LISTEN_PID=\$\$ NOTIFY_SOCKET=\$PWD/notices exec unladen disk serve --size 4K'
server = subprocess.Popen(['bash', '-c', start + ' 20<&%d 21<&%d 3<&20 4<&21' % (*numbers,)], pass_fds=numbers)
expect('the first notice', b'READY=1', notices.recv(99).strip())
for uri in 'nbd://%s:%d' % doors[0].getsockname(), 'nbd+unix:///?socket=sock':
    expect('it serves ' + uri, 4*K, connect(uri=uri).get_size())
server.terminate()
expect('the last notice', b'STOPPING=1', notices.recv(99).strip())
expect('its status', 0, server.wait())
assert os.path.exists('sock'), 'a socket that it was handed stays'""#,
        );
    }

    #[needs(LIBNBD)]
    fn list_shows_each_disk_and_its_grace(sh: &Shell) {
        sh.passes(
            r#"serve --size 1G --temporary --grace 1h --quota 2G
            client "
connect('left').pwrite(bytes(M), 0)
held = [connect('busy'), connect('busy'), connect()]
until(lambda: listed()[0]['connections'] == 0)
os.system('unladen disk list -U sock --json list.json >table')"
            expect 'the table, less ids, ages and tenants' 'stores 1M of 2G
                ID SIZE STORED CONNECTIONS AGE EXPIRES IN TENANT NAME
                   1G   1M     0               60 min            left
                   1G   0B     2               -                 busy
                   1G   0B     1               -                 (private)' \
                "$(sed -E 's/^.*\) stores/stores/; s/^  [0-9a-f]{8} //; s/[0-9.]+ [µm]?s / /; s/uid [0-9]+//' table)"
            expect 'an address with no server is an error' 125 "$(status unladen disk list elsewhere)""#,
        )
        .says("no server of yours listens at elsewhere");
        let list = sh.json("list.json");
        assert_eq!((&list["schema"], &list["servers"][0]["disks"][1]["name"]), (&1.into(), &"busy".into()));
    }

    #[needs(LIBNBD, Other("Prometheus's Python client", "python3 -c 'import prometheus_client'"))]
    fn prometheus_can_parse_the_metrics_and_they_count_what_happened(sh: &Shell) {
        sh.passes(
            r#"serve --size 1G --temporary --store tiered --ram 1M --quota 8K --metrics 0
            client "
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
from urllib.request import ProxyHandler, build_opener
url = re.search('http://\S*', Path('server.log').read_text())[0]
stalled = socket.create_connection(('127.0.0.1', re.search(r':(\d+)', url)[1]))
connect('secret').pwrite(bytes(8*K), 0)
h = connect('secret')
h.pread(100, 0)
outcome(h.pwrite, b'x', M)
text = build_opener(ProxyHandler({})).open(url).read().decode()
values = {s.name[13:] + s.labels.get('command', s.labels.get('error', '')): s.value for f in parse(text) for s in f.samples}
assert 'secret' not in text, 'the names of disks are not shown'
for name, value in dict(
    requests_totalwrite=2, requests_totalread=1, errors_totalENOSPC=1, written_bytes_total=8*K, read_bytes_total=100,
    accepted_connections_total=2, disks=1, stored_bytes=8*K, tenant_stored_bytes=8*K, quota_bytes=8*K,
    ram_bytes=8*K, ram_hit_bytes_total=4*K,
).items():
    expect(name, value, values[name])""#,
        );
    }

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn the_log_has_the_lines_that_nbdkit_writes(sh: &Shell) {
        sh.passes(
            &format!(r#"cat >requests.py <<'END'
from disk_clients import *
{EACH_REQUEST}
END
            export PYTHONPATH=$FIXTURES PYTHONDONTWRITEBYTECODE=1
            nbdkit -U - --filter=log memory 1M logfile=theirs --run 'export uri; python3 requests.py'
            unladen disk serve --size 1M --log ours --run 'python3 requests.py'
            shape() {{
                grep -v -e Preconnect -e Fork $1 | sed -E 's/^20[0-9]{{2}}-[01][0-9]-[0-3][0-9] [0-9:]{{8}}\.[0-9]{{6}} //
                    s/ (minsize|prefsize|maxsize|disk)=[^ ]*//g; s/(0x[0-9a-f]+ 0x[0-9a-f]+ )([a-z,]+)/\1"\2"/g'
            }}
            diff <(shape theirs) <(shape ours) >&2
            expect 'the number of lines' 19 "$(wc -l <ours)"
            [ $(($(date +%s) - $(date -ud "$(head -c 26 ours)" +%s))) -lt 200 ]
            unladen disk serve --size 1M -r --log ours --run '! python3 requests.py'
            expect 'a second server appends' 2 "$(grep -c Ready ours)"
            expect 'a failure has its error' '...Write id=1 return=-1 error=EPERM' "$(grep -o '\.\.\.Write.*-1.*' ours)""#),
        );
    }
}
