//! `unladen-rootwrap`, most often beside the original.

use super::{ORIGINAL, PRIVATE_ETC};
use crate::harness::Need::{Root, Tool};
use crate::harness::cases;

cases! {
    #[needs(ORIGINAL)]
    fn statuses_and_messages_are_the_originals(sh: &Shell) {
        sh.prints(
            r#"filters 'sh: CommandFilter, sh, root' 'Gone: CommandFilter, gone, root' 'odd: OddFilter, a' 'e: EnvFilter, env, root, A=, printenv'
            alike; alike conf; alike absent true; alike --help true; alike conf gone; alike conf env rm $'\xff' 'a b'
            alike conf sh -c 'echo out; echo err >&2; exit 7'; alike conf sh -c 'kill -9 $$'
            alike conf sh -c 'printf %s "$0"' $'\xfe\xff'; alike conf env A=1 printenv A; alike conf A= printenv A
            alike conf sh -c 'env | sort | grep -v ^_='; LANG=C.UTF-8 alike conf sh -c 'echo ${LC_CTYPE-}'
            cp conf good
            for line in use_syslog=maybe syslog_log_facility=LOCAL0 syslog_log_level=loud daemon_timeout=1m rlimit_nofile= \
                USE_SYSLOG:Off syslog_log_facility=LOG_LOCAL7 syslog_log_level=warn daemon_timeout=+1_0; do
                cp good conf; setting $line; alike conf sh -c :
            done"#,
            "98 98 97 97 96 99 7 137 0 0 1 0 0 97 97 97 97 97 0 0 0 0",
        );
    }

    #[needs(ORIGINAL)]
    fn the_command_inherits_what_it_would_from_the_original(sh: &Shell) {
        sh.prints(
            r#"commands sh grep; ulimit -Sn 2000; exec 7</dev/null 1500</dev/null; trap '' PIPE XFSZ USR1; umask 027
            alike conf sh -c 'ulimit -Sn; ulimit -Hn; umask; pwd; ls /proc/$$/fd'; head -1 ours.out
            alike conf sh -c "grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -c18-"
            setting rlimit_nofile=5000; alike conf sh -c 'ulimit -Sn'; cat ours.out
            echo in | wrap sh -c cat
            python3 -c 'import subprocess; print(subprocess.call(["unladen-rootwrap", "conf", "sh", "-c", "kill $$"]))'"#,
            "0 1024 0 0 2000 in 143",
        );
    }

    fn it_answers_to_any_name(sh: &Shell) {
        sh.prints("commands true; ln -s ../bin/unladen-rootwrap cinder-rootwrap; status ./cinder-rootwrap conf false", "99")
            .says("./cinder-rootwrap: Unauthorized command: false (no filter matched)\n");
    }

    fn files_read_the_same_however_they_were_saved(sh: &Shell) {
        sh.prints(
            r#"for change in 's/$/\r/' '1s/^/\xef\xbb\xbf/' G 's/^/  /' 's/^[a-z_]*/\U&/'; do
                filters 'echo: RegExpFilter, echo, root,' '  echo, yes'; sed -i "$change" conf d/a.filters; wrap echo yes
            done"#,
            "yes yes yes yes yes",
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

    fn each_listed_difference_refuses(sh: &Shell) {
        sh.prints(
            r#"mkdir programs images images2 evil; for name in ip privsep-helper; do printf '#!/bin/sh\necho "$*"\n' >programs/$name; done
            chmod +x programs/*; cp /bin/true evil/echo
            filters 'ip: IpFilter, ip, root' 'x: IpNetnsExecFilter, ip, root' 'echo: RegExpFilter, echo, root, echo, a|\d' \
                "ls: PathFilter, ls, root, $PWD/images" 'v: EnvFilter, env, root, A=, true' \
                'least: RegExpFilter, id, nobody, id, -u|-g' 'most: CommandFilter, id, root' 'slow: RegExpFilter, true, root, slow, ((?=a)a|a(?!b))*(?=b)b'
            wrap ip netns exec n echo 1; wrap ip netns exec n /usr/bin/../bin/echo 1; wrap ip netns exec n env A=1 true; wrap privsep-helper on
            setting allow_privsep_helper=no
            while read -r request; do eval "status wrap $request"; done <<'END' | uniq -c
            ip netns exec n evil/echo 1
            ip netns exec n A=1 true
            ip -batch -
            ip vrf exec red sh
            ip -n net netns exec n sh
            ls images2
            id -un
            echo ab
            echo $'1\n'
            echo ٣
            slow $(printf %060d | tr 0 a)
            privsep-helper on
END"#,
            "netns exec n /usr/bin/echo 1 netns exec n /usr/bin/echo 1 netns exec n /usr/bin/env A=1 /usr/bin/true on 12 99",
        )
        .says("a pattern of filter slow reached a limit");
    }

    #[needs(Tool("strace"), Tool("/bin/kill"))]
    fn kill_goes_through_a_pidfd_and_finds_a_replaced_program(sh: &Shell) {
        sh.prints(
            r#"cp /bin/sleep nap; filters "a: KillFilter, root, $PWD/nap, -HUP, -9, -0" "b: KillFilter, root, $PWD/nap"
            start() { $PWD/nap 100 & await test /proc/$!/exe -ef nap; }
            start; status wrap kill -15 $!; status wrap kill +$!; status wrap kill $$; wrap kill -0 $!
            strace -fo trace unladen-rootwrap conf kill -HUP $!; status wait $!; grep -c 'pidfd_send_signal.*SIGHUP' trace
            start; rm nap; cp /bin/sleep nap; wrap kill $!; status wait $!
            start; mv nap 'nap;old'; rm 'nap;old'; cp /bin/sleep nap; wrap kill -9 $!; status wait $!"#,
            "99 99 99 129 1 143 137",
        );
    }

    #[needs(Root, Tool("/bin/kill"))]
    fn another_user_gets_its_own_groups_and_rights(sh: &Shell) {
        sh.prints(
            r#"filters 'id: CommandFilter, id, nobody' 'k: KillFilter, nobody, /usr/bin/sleep' 't: CommandFilter, true, nobody-at-all'
            [ "$(setpriv --groups 1,2 unladen-rootwrap conf id)" = "$(id nobody)" ]; status wrap true
            sleep 100 & await test /proc/$!/exe -ef /bin/sleep; status wrap kill $!; kill $!"#,
            "1 1",
        )
        .says(r#"there is no user "nobody-at-all""#)
        .says("Operation not permitted");
    }

    #[needs(Root, PRIVATE_ETC, Tool("sudo"))]
    fn it_runs_under_sudo_and_never_setuid(sh: &Shell) {
        sh.prints(
            r#"private /etc; commands id; mkdir t; mount -t tmpfs t t; cp ../bin/unladen-rootwrap* t
            echo "nobody ALL = (root) NOPASSWD: $PWD/t/unladen-rootwrap $PWD/conf *" >/etc/sudoers.d/test
            ordinary sudo $PWD/t/unladen-rootwrap $PWD/conf id -u
            chmod u+s t/*; status ordinary t/unladen-rootwrap conf id -u; status ordinary t/unladen-rootwrap-daemon conf"#,
            "0 97 97",
        )
        .says("refuses to run setuid");
    }

    #[needs(Root, ORIGINAL)]
    fn syslog_gets_the_originals_lines(sh: &Shell) {
        sh.prints(
            r#"filters 'sh: CommandFilter, true, root' 'gone: CommandFilter, gone, root' 'odd: OddFilter'
            setting use_syslog=true syslog_log_facility=local3 syslog_log_level=info
            mkdir dev; touch dev/{null,urandom}; for node in null urandom; do mount --bind /dev/$node dev/$node; done; mount --rbind dev /dev
            wrap true; export -f original with_original; export PEERS
            python3 - <<'END'
import socket, subprocess
log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); log.bind('/dev/log'); log.setblocking(False)
def lines(program, *words):
    subprocess.run(['bash', '-c', program + ' conf "$@"', '-', *words])
    return [log.recv(9999), log.recv(9999)]
for words in [['true', "it's", 'a"\'\\\n\x7fé\xa0', b'\xff'], ['gone'], ['rm', '-r']]:
    ours, theirs = lines('unladen-rootwrap', *words), lines('original', *words)
    assert ours == theirs, (ours, theirs)
    print(ours[1][:5].decode())
print(lines('unladen-rootwrap', 'a\nb')[1].split()[3].decode())
END"#,
            r"<158> <155> <155> a\nb",
        );
    }

    fn the_wrapper_holds_none_of_the_daemon(sh: &Shell) {
        sh.prints(
            "for program in unladen-rootwrap{-daemon,}; do
                for text in 'RTNETLINK answers' '#CHALLENGE#'; do status grep -qF \"$text\" ../bin/$program; done
            done",
            "0 0 1 1",
        );
    }
}
