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
        sh.prints(
            r#"mkdir 'odd dir'; export TMPDIR=$PWD/'odd dir'
            status unladen disk serve --size 1.5K -e 'a?b c' --run 'nbdinfo "$uri" | grep -e ^export= -e size:; exit 7'
            ls -A "$TMPDIR"
            status unladen disk serve --size 1M -p 0 --run '[ $uri = nbd://localhost:$port/ ] && kill -9 $$'
            unladen disk serve --size 1M --run 'touch started; exec sleep 100' & await test -e started
            kill $!; status wait $!"#,
            r#"export="a?b c": export-size: 1536 7 137 143"#,
        );
    }

    #[needs(NBDINFO)]
    fn a_signal_ends_a_slow_start_and_mkfs_and_leaves_a_command_its_disk_to_clean_up(sh: &Shell) {
        sh.prints(
            r#"slow='sleep 100 & echo $! >sleeper; wait'
            unladen disk serve --size 1M -U sock --mkfs "trap 'kill \$!' TERM; $slow" & await asleep sleeper
            kill $!; status wait $!; await gone "$(cat sleeper)"; rm sleeper
            serve --size 1M --temporary --mkfs "$slow"; nbdinfo "$uri" &>/dev/null & await asleep sleeper
            stop; await gone "$(cat sleeper)"; rm sleeper
            unladen disk serve --size 1K --run "trap 'kill \$!; nbdinfo --size \"\$uri\"; exit 3' TERM; $slow" &
            await asleep sleeper; kill $!; status wait $!"#,
            "143 1024 3",
        );
    }

    fn the_command_inherits_the_users_signals_limits_and_descriptors(sh: &Shell) {
        sh.prints(
            r#"state='ulimit -Sn; ls /proc/self/fd; exec grep -E "^Sig(Blk|Ign)" /proc/self/status'
            ulimit -Sn 300; sh -c "$state" >plain
            unladen disk serve --size 1M --log log --run "$state" | diff plain -"#,
            "",
        )
        .is_silent();
    }

    #[needs(PYTHON)]
    fn it_can_end_with_its_parent_process_and_spares_nohup(sh: &Shell) {
        sh.prints(
            r#"python3 -c "
import os, subprocess, threading, time
command = 'nohup unladen disk serve --size 1M -U sock -P pid --exit-with-parent'.split()
def start():
    subprocess.Popen(command)
    while not os.path.exists('pid'): time.sleep(0.02)
thread = threading.Thread(target=start)
thread.start()
thread.join()
os.system('cp pid was; kill -HUP \$(cat pid); sleep 0.3; unladen disk list sock | grep -c shared')"
            await gone "$(cat was)"; ls"#,
            "1 was",
        );
    }

    #[needs(LIBNBD)]
    fn systemd_can_hand_it_sockets_and_hears_when_it_is_ready(sh: &Shell) {
        sh.prints(
            r#"client "
h = nbd.NBD()
h.connect_systemd_socket_activation('unladen disk serve --size 3K'.split())
print(h.get_size())
notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
notices.bind('notices')
notices.settimeout(30)
doors = [socket.create_server(('127.0.0.1', 0)), socket.create_server('sock', family=socket.AF_UNIX)]
numbers = [door.fileno() for door in doors]
start = 'LISTEN_FDS=2 LISTEN_PID=\$\$ NOTIFY_SOCKET=\$PWD/notices exec unladen disk serve --size 4K'
server = subprocess.Popen(['bash', '-c', start + ' 20<&%d 21<&%d 3<&20 4<&21' % (*numbers,)], pass_fds=numbers)
print(notices.recv(99).decode())
for uri in 'nbd://%s:%d' % doors[0].getsockname(), 'nbd+unix:///?socket=sock': print(connect(uri=uri).get_size())
server.terminate()
print(notices.recv(99).decode(), server.wait(), os.path.exists('sock'))""#,
            "3072 READY=1 4096 4096 STOPPING=1 0 True",
        );
    }

    #[needs(LIBNBD)]
    fn list_shows_each_disk_and_its_grace(sh: &Shell) {
        sh.prints(
            r#"serve --size 1G --temporary --grace 1h --quota 2G; client "
connect('left').pwrite(bytes(M), 0)
held = [connect('busy'), connect('busy'), connect()]
until(lambda: listed()[0]['connections'] == 0)
os.system('unladen disk list -U sock --json list.json >table')"
            sed -E 's/^.*\) stores/stores/; s/^  [0-9a-f]{8} //; s/[0-9.]+ [µm]?s / /; s/uid [0-9]+//' table
            status unladen disk list elsewhere"#,
            "stores 1M of 2G
             ID SIZE STORED CONNECTIONS AGE EXPIRES IN TENANT NAME
             1G 1M 0 60 min left   1G 0B 2 - busy   1G 0B 1 - (private)   125",
        )
        .says("no server of yours listens at elsewhere");
        let list = sh.json("list.json");
        assert_eq!((&list["schema"], &list["servers"][0]["disks"][1]["name"]), (&1.into(), &"busy".into()));
    }

    #[needs(LIBNBD, Other("Prometheus's Python client", "python3 -c 'import prometheus_client'"))]
    fn prometheus_can_parse_the_metrics_and_they_count_what_happened(sh: &Shell) {
        sh.prints(
            r#"serve --size 1G --temporary --store tiered --ram 1M --quota 8K --metrics 0; client "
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
print('secret' in text, *[values[name] for name in '''requests_totalwrite requests_totalread errors_totalENOSPC
    written_bytes_total read_bytes_total accepted_connections_total disks stored_bytes tenant_stored_bytes
    quota_bytes ram_bytes ram_hit_bytes_total'''.split()])""#,
            "False 2 1 1 8192 100 2 1 8192 8192 8192 8192 4096",
        );
    }

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn the_log_has_the_lines_that_nbdkit_writes(sh: &Shell) {
        sh.prints(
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
            diff <(shape theirs) <(shape ours) >&2; wc -l <ours
            [ $(($(date +%s) - $(date -ud "$(head -c 26 ours)" +%s))) -lt 200 ]
            unladen disk serve --size 1M -r --log ours --run '! python3 requests.py'
            grep -c Ready ours; grep -o '\.\.\.Write.*-1.*' ours"#),
            "19 2 ...Write id=1 return=-1 error=EPERM",
        );
    }
}
