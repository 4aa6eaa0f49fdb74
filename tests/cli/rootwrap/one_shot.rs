//! `unladen-rootwrap`, most often beside the original.

use super::{ORIGINAL, PRIVATE_ETC};
use crate::harness::Need::{Root, Tool};
use crate::harness::cases;

cases! {
    #[needs(ORIGINAL)]
    fn statuses_and_messages_are_the_originals(sh: &Shell) {
        sh.passes(
            r#"filters 'sh: CommandFilter, sh, root' 'Gone: CommandFilter, gone, root' 'odd: OddFilter, a' 'e: EnvFilter, env, root, A=, printenv'
            expect 'no arguments' 98 "$(alike)"
            expect 'no command' 98 "$(alike conf)"
            expect 'a missing file' 97 "$(alike absent true)"
            expect 'an option is taken for the file' 97 "$(alike --help true)"
            expect 'a missing program' 96 "$(alike conf gone)"
            expect 'a refusal with odd words' 99 "$(alike conf env rm $'\xff' 'a b')"
            expect 'a failure with output' 7 "$(alike conf sh -c 'echo out; echo err >&2; exit 7')"
            expect 'a killed command' 137 "$(alike conf sh -c 'kill -9 $$')"
            expect 'a word that is not UTF-8' 0 "$(alike conf sh -c 'printf %s "$0"' $'\xfe\xff')"
            expect 'a variable is set' 0 "$(alike conf env A=1 printenv A)"
            expect 'an empty one is not' 1 "$(alike conf A= printenv A)"
            expect 'the environment' 0 "$(alike conf sh -c 'env | sort | grep -v ^_=')"
            expect 'the locale' 0 "$(LANG=C.UTF-8 alike conf sh -c 'echo ${LC_CTYPE-}')"
            cp conf good
            with_setting() {
                cp good conf
                setting $1
                alike conf sh -c :
            }
            for line in use_syslog=maybe syslog_log_facility=LOCAL0 syslog_log_level=loud daemon_timeout=1m rlimit_nofile=; do
                expect "$line is refused" 97 "$(with_setting $line)"
            done
            for line in USE_SYSLOG:Off syslog_log_facility=LOG_LOCAL7 syslog_log_level=warn daemon_timeout=+1_0; do
                expect "$line is accepted" 0 "$(with_setting $line)"
            done"#,
        );
    }

    #[needs(ORIGINAL)]
    fn the_command_inherits_what_it_would_from_the_original(sh: &Shell) {
        sh.passes(
            r#"commands sh grep
            ulimit -Sn 2000
            exec 7</dev/null 1500</dev/null
            trap '' PIPE XFSZ USR1
            umask 027
            expect 'limits, umask, directory and descriptors' 0 "$(alike conf sh -c 'ulimit -Sn; ulimit -Hn; umask; pwd; ls /proc/$$/fd')"
            expect 'the limit is lowered by default' 1024 "$(head -1 ours.out)"
            expect 'ignored and blocked signals' 0 "$(alike conf sh -c "grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -c18-")"
            setting rlimit_nofile=5000
            expect 'the limit with a higher setting' 0 "$(alike conf sh -c 'ulimit -Sn')"
            expect 'it is never raised' 2000 "$(cat ours.out)"
            expect 'standard input' in "$(echo in | wrap sh -c cat)"
            expect 'a signal becomes a status' 143 \
                "$(python3 -c 'import subprocess; print(subprocess.call(["unladen-rootwrap", "conf", "sh", "-c", "kill $$"]))')""#,
        );
    }

    fn it_answers_to_any_name(sh: &Shell) {
        sh.prints("commands true; ln -s ../bin/unladen-rootwrap cinder-rootwrap; status ./cinder-rootwrap conf false", "99")
            .says("./cinder-rootwrap: Unauthorized command: false (no filter matched)\n");
    }

    fn files_read_the_same_however_they_were_saved(sh: &Shell) {
        sh.passes(
            r#"for change in 's/$/\r/' '1s/^/\xef\xbb\xbf/' G 's/^/  /' 's/^[a-z_]*/\U&/'; do
                filters 'echo: RegExpFilter, echo, root,' '  echo, yes'
                sed -i "$change" conf d/a.filters
                expect "the filter works after sed $change" yes "$(wrap echo yes)"
            done"#,
        );
    }

    fn a_file_that_cannot_be_trusted_stops_everything_and_is_named(sh: &Shell) {
        for (damage, message) in [
            ("echo oops >>d/a.filters", "d/a.filters:3: expected `name: value`"),
            ("echo 'x: CommandFilter, x' >>d/a.filters", "d/a.filters:3: CommandFilter needs a program and a user"),
            ("touch d/empty", "d/empty: it has no [Filters]"),
            ("sed -i s/Filters/filters/ d/a.filters", "d/a.filters:1: write [Filters]"),
            ("iconv -t UTF-16 d/a.filters >d/b", "d/b: it is UTF-16"),
            ("truncate -s 1T d/b", "d/b: cannot read it: it is over 16 MiB"),
            ("chmod o+w d/a.filters", "d/a.filters: it is world-writable"),
            ("chmod 1777 d", "/d: it is world-writable"),
            ("sed -i s/DEFAULT/default/ conf", "conf:1: write [DEFAULT]"),
            ("setting exec_dirs=/bin", "Incorrect configuration file: conf\nunladen-rootwrap: conf:4: this is given twice"),
            ("ln -sf /dev/zero conf", "it is over 16 MiB"),
        ] {
            sh.prints(&format!("rm -rf d conf; commands echo; {damage}; status wrap echo ran"), "97").says(message);
        }
    }

    fn a_slip_in_a_list_of_directories_is_named_in_the_refusal(sh: &Shell) {
        sh.prints("commands echo; sed -i 's|,/usr/bin|, /usr/bin|' conf; mkdir -p ' /usr'; ln -s /usr/bin ' /usr'; status wrap echo", "96")
            .says(r#"conf:3: " /usr/bin" in exec_dirs is not used; remove the blank"#);
        sh.prints("commands echo; sed -i '2s/$/  # ours/' conf; status wrap echo", "99").says("put the comment on a line of its own");
        sh.prints(r#"commands echo; sed -i '2s/=\(.*\)/="\1"/' conf; status wrap echo"#, "99").says("remove the quotes");
    }

    #[needs(ORIGINAL)]
    fn a_chained_name_is_found_in_path_like_kollas_side_car_wrappers(sh: &Shell) {
        sh.passes(
            r#"mkdir programs local
            printf '#!/bin/sh\necho real\n' >programs/haproxy
            printf '#!/bin/sh\necho side-car\n' >local/haproxy
            chmod +x */haproxy
            filters 'nice: ChainingRegExpFilter, nice, root, nice' 'haproxy: CommandFilter, haproxy, root' \
                'tagged: EnvFilter, env, root, PROCESS_TAG=, haproxy' 'searching: EnvFilter, env, root, PATH=, haproxy' \
                'outer: ChainingRegExpFilter, /usr/bin/env, root, with, PATH=.*'
            for inner in haproxy 'env PROCESS_TAG=a haproxy'; do
                expect "nice $inner" '0 side-car' "$(PATH=$PWD/local:$PATH alike conf nice $inner; cat ours.out)"
            done
            expect 'alone it is found in exec_dirs' '0 real' "$(PATH=$PWD/local:$PATH alike conf haproxy; cat ours.out)"
            expect "the caller's own PATH chooses nothing" real "$(PATH=$PWD/local:$PATH wrap nice env PATH=$PWD/local haproxy)"
            expect 'nor does one that the outer command sets' real "$(PATH=$PWD/local:$PATH wrap with PATH=$PWD/local haproxy)"
            expect "a name that PATH lacks is the filter's file" real "$(wrap nice haproxy)""#,
        );
    }

    #[needs(Root)]
    fn filters_in_a_read_only_config_map_load_whatever_its_mode(sh: &Shell) {
        sh.passes(
            r#"commands echo
            mv d/a.filters .
            mount -t tmpfs -o mode=1777 map d
            mkdir d/..2026; mv a.filters d/..2026; ln -s ..2026 d/..data; ln -s ..data/a.filters d
            expect 'while anyone can write there' 97 "$(status wrap echo)"
            mount -o remount,bind,ro d
            expect 'once nobody can' loaded "$(wrap echo loaded)"
            expect 'check has no complaint of it' '' "$(unladen rootwrap check conf | sed -n "\|write to $PWD/d|p")""#,
        );
    }

    fn each_listed_difference_refuses(sh: &Shell) {
        sh.passes(
            r#"mkdir programs images images2 evil
            for name in ip privsep-helper; do printf '#!/bin/sh\necho "$*"\n' >programs/$name; done
            chmod +x programs/*
            cp /bin/true evil/echo
            filters 'ip: IpFilter, ip, root' 'x: IpNetnsExecFilter, ip, root' 'echo: RegExpFilter, echo, root, echo, a|\d' \
                "ls: PathFilter, ls, root, $PWD/images" 'v: EnvFilter, env, root, A=, true' \
                'least: RegExpFilter, id, nobody, id, -u|-g' 'most: CommandFilter, id, root' 'slow: RegExpFilter, true, root, slow, ((?=a)a|a(?!b))*(?=b)b'
            expect 'ip gets a bare name as it is' 'netns exec n echo 1' "$(wrap ip netns exec n echo 1)"
            expect "and for a path, the filter's file" 'netns exec n /usr/bin/echo 1' "$(wrap ip netns exec n /usr/bin/../bin/echo 1)"
            expect 'a name behind env stays bare' 'netns exec n env A=1 true' "$(wrap ip netns exec n env A=1 true)"
            expect 'privsep-helper is allowed by default' on "$(wrap privsep-helper on)"
            setting allow_privsep_helper=no
            expect 'and can be refused' 99 "$(status wrap privsep-helper on)"
            expect 'another file of that name' 99 "$(status wrap ip netns exec n evil/echo 1)"
            expect 'an assignment without env' 99 "$(status wrap ip netns exec n A=1 true)"
            expect "ip's batch mode" 99 "$(status wrap ip -batch -)"
            expect 'ip vrf exec' 99 "$(status wrap ip vrf exec red sh)"
            expect 'netns exec behind an option' 99 "$(status wrap ip -n net netns exec n sh)"
            expect 'a path that only begins alike' 99 "$(status wrap ls images2)"
            expect 'a request that would move on to another user' 99 "$(status wrap id -un)"
            expect 'a part of a word' 99 "$(status wrap echo ab)"
            expect 'a newline at the end' 99 "$(status wrap echo $'1\n')"
            expect 'a digit beyond ASCII' 99 "$(status wrap echo ٣)"
            expect 'a match that takes too long' 99 "$(status wrap slow $(printf %060d | tr 0 a))""#,
        )
        .says("a pattern of filter slow reached a limit");
    }

    #[needs(Tool("strace"), Tool("/bin/kill"))]
    fn kill_goes_through_a_pidfd_and_finds_a_replaced_program(sh: &Shell) {
        sh.passes(
            r#"cp /bin/sleep nap
            filters "a: KillFilter, root, $PWD/nap, -HUP, -9, -0" "b: KillFilter, root, $PWD/nap"
            start() {
                $PWD/nap 100 &
                await test /proc/$!/exe -ef nap
            }
            start
            expect 'a signal that is not listed' 99 "$(status wrap kill -15 $!)"
            expect 'an id with a sign' 99 "$(status wrap kill +$!)"
            expect 'another program' 99 "$(status wrap kill $$)"
            wrap kill -0 $!
            strace -fo trace unladen-rootwrap conf kill -HUP $!
            status wait $! >ended
            expect 'a listed signal arrives' 129 "$(<ended)"
            expect 'through a pidfd' 1 "$(grep -c 'pidfd_send_signal.*SIGHUP' trace)"

            start
            rm nap
            cp /bin/sleep nap
            wrap kill $!
            status wait $! >ended
            expect 'a replaced program is found' 143 "$(<ended)"

            start
            mv nap 'nap;old'
            rm 'nap;old'
            cp /bin/sleep nap
            wrap kill -9 $!
            status wait $! >ended
            expect 'so is one that was renamed first, as rpm does' 137 "$(<ended)""#,
        );
    }

    #[needs(Root, Tool("/bin/kill"))]
    fn another_user_gets_its_own_groups_and_rights(sh: &Shell) {
        sh.passes(
            r#"filters 'id: CommandFilter, id, nobody' 'k: KillFilter, nobody, /usr/bin/sleep' 't: CommandFilter, true, nobody-at-all'
            expect "the command has that user's groups" "$(id nobody)" "$(setpriv --groups 1,2 unladen-rootwrap conf id)"
            expect 'an unknown user is an error' 1 "$(status wrap true)"
            sleep 100 &
            await test /proc/$!/exe -ef /bin/sleep
            expect "that user cannot signal root's process" 1 "$(status wrap kill $!)"
            kill $!"#,
        )
        .says(r#"there is no user "nobody-at-all""#)
        .says("Operation not permitted");
    }

    #[needs(Root, PRIVATE_ETC, Tool("sudo"))]
    fn it_runs_under_sudo_and_never_setuid(sh: &Shell) {
        sh.passes(
            r#"private /etc
            commands id
            mkdir t
            mount -t tmpfs t t
            cp ../bin/unladen-rootwrap* t
            echo "nobody ALL = (root) NOPASSWD: $PWD/t/unladen-rootwrap $PWD/conf *" >/etc/sudoers.d/test
            expect 'under sudo the command is root' 0 "$(ordinary sudo $PWD/t/unladen-rootwrap $PWD/conf id -u)"
            chmod u+s t/*
            expect 'a setuid wrapper refuses' 97 "$(status ordinary t/unladen-rootwrap conf id -u)"
            expect 'so does a setuid daemon' 97 "$(status ordinary t/unladen-rootwrap-daemon conf)""#,
        )
        .says("refuses to run setuid");
    }

    #[needs(Root, ORIGINAL)]
    fn syslog_gets_the_originals_lines(sh: &Shell) {
        sh.passes(
            r#"filters 'sh: CommandFilter, true, root' 'gone: CommandFilter, gone, root' 'odd: OddFilter'
            setting use_syslog=true syslog_log_facility=local3 syslog_log_level=info
            mkdir dev
            touch dev/{null,urandom}
            for node in null urandom; do mount --bind /dev/$node dev/$node; done
            mount --rbind dev /dev
            wrap true
            export -f original with_original
            export PEERS
            { echo "$PYTHON_EXPECT"; cat; } <<'END' | python3 -
import socket, subprocess
log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); log.bind('/dev/log'); log.setblocking(False)
def lines(program, *words):
    subprocess.run(['bash', '-c', program + ' conf "$@"', '-', *words])
    return [log.recv(9999), log.recv(9999)]
INFO, ERROR = b'<158>', b'<155>'
for priority, words in [(INFO, ['true', "it's", 'a"\'\\\n\x7fé\xa0', b'\xff']), (ERROR, ['gone']), (ERROR, ['rm', '-r'])]:
    ours, theirs = lines('unladen-rootwrap', *words), lines('original', *words)
    expect(f'the lines for {words}', theirs, ours)
    expect(f'the priority for {words}', priority, ours[1][:5])
expect('a newline in a refused word is escaped', rb'a\nb', lines('unladen-rootwrap', 'a\nb')[1].split()[3])
END"#,
        );
    }

    fn the_wrapper_holds_none_of_the_daemon(sh: &Shell) {
        sh.passes(
            r#"for text in 'RTNETLINK answers' '#CHALLENGE#'; do
                expect "the daemon has $text" 0 "$(status grep -qF "$text" ../bin/unladen-rootwrap-daemon)"
                expect "the wrapper lacks $text" 1 "$(status grep -qF "$text" ../bin/unladen-rootwrap)"
            done"#,
        );
    }
}
