//! The standing service and its client.

use serde_json::json;

use crate::harness::Need::{Root, Tool};
use crate::harness::cases;

cases! {
    #[needs(Root, Tool("getfacl"))]
    fn a_named_user_runs_commands_on_its_own_streams_in_the_services_environment(sh: &Shell) {
        sh.passes(
            r#"filters 'sh: CommandFilter, sh, root' 'gone: CommandFilter, gone, root'
            setting 'service_users = daemon, nobody, nuetron'
            WHOSE=service start_service
            client='ordinary unladen-rootwrap-client s/sock'
            expect 'the command is root' 0 "$($client sh -c 'id -u')"
            expect "it reads the caller's input" in "$(echo in | $client sh -c cat)"
            expect "it has the service's environment" service "$(WHOSE=caller $client sh -c 'echo $WHOSE')"
            expect 'it has only the three streams' '0 1 2' "$($client sh -c 'ls /proc/$$/fd; :')"
            expect "its status is the client's" 3 "$(status $client sh -c 'echo err >&2; exit 3')"
            $client sh -c 'readlink /proc/self/fd/1; printf %s "$0"' $'\xff' >file
            cmp file <(printf '%s\n\xff' $PWD/file)
            expect 'a signal becomes a status' 143 "$(status $client sh -c 'kill $$')"
            expect 'a refused command' 99 "$(status $client rm -r)"
            expect 'a missing program' 96 "$(status $client gone)"
            expect 'no command' 98 "$(status $client)"
            expect 'a user who is not named' 99 "$(status setpriv --reuid 2 unladen-rootwrap-client s/sock sh -c 'echo ran')"
            expect 'the mode lets in only those' 'user::rw- user:1:rw- user:65534:rw- group::--- mask::rw- other::---' "$(getfacl -cn s/sock)"
            chmod 666 s/sock
            expect 'and the service checks too' 99 "$(status setpriv --reuid 2 --regid 2 --clear-groups unladen-rootwrap-client s/sock sh -c 'echo ran')"
            kill $service
            wait $service
            expect 'a service that has stopped' 1 "$(status $client sh)"
            cat service.log >&2
            expect 'arguments in the wrong order' 98 "$(status unladen-rootwrap-daemon conf --listen s/sock)""#,
        )
        .says("there is no user \"nuetron\"")
        .says("--listen SOCKET CONF")
        .says("err\n")
        .says("Unauthorized command: rm -r (no filter matched)")
        .says("user 2 is not among the service_users of conf")
        .says("user 2 is not among the service_users, or")
        .says("cannot reach the rootwrap service");
    }

    #[needs(Root, Tool("systemd-socket-activate"))]
    fn systemd_can_start_it(sh: &Shell) {
        sh.passes(
            r#"commands sh
            setting daemon_timeout=0
            start_service systemd-socket-activate -l $PWD/s/sock unladen-rootwrap-daemon conf
            expect "a command gets none of systemd's variables" 0 "$(ask sh -c 'env | grep -c LISTEN_; :')"
            expect 'nor its socket' '0 1 2' "$(ask sh -c 'ls /proc/$$/fd; :')"
            sleep 1.5
            expect 'the service has no idle timeout' $service "$(ask sh -c 'ps -o ppid= $PPID')"
            kill $service
            wait $service

            start_service systemd-socket-activate -l $PWD/s/sock -l $PWD/s/other unladen-rootwrap-daemon conf
            expect 'with two sockets the client fails' 1 "$(status ask sh)"
            status wait $service >ended
            expect 'and so does the service' 1 "$(<ended)"
            cat service.log >&2"#,
        )
        .says("systemd must pass one Unix socket");
    }

    #[needs(Root)]
    fn a_command_ends_with_its_client_and_a_daemon_that_it_detached_does_not(sh: &Shell) {
        sh.passes(
            r#"commands sh
            start_service
            job='trap "" TERM; setsid sleep 100 & echo $! >detached; sleep 100 & echo $! $$ >attached; wait'
            kill_the_client() {
                await test -s attached
                kill -9 $!
                for pid in $(cat attached); do await gone $pid; done
                expect 'the detached process is not gone' 1 "$(status gone $(cat detached))"
                kill -9 $(cat detached)
                rm attached
            }
            unladen-rootwrap-client s/sock sh -c "$job" &
            kill_the_client
            python3 -c 'import json, sys; print(json.dumps(["sh", "-c", sys.argv[1]])); print(json.dumps(["sh", "-c", ">later"]))' "$job" >batch
            unladen-rootwrap-client --batch --keep-going s/sock <batch &
            kill_the_client

            ask sh -c 'sleep 100 >/dev/null 2>&1 & echo $! >left'
            sleep 0.3
            expect 'what a finished command left is not gone' 1 "$(status gone $(cat left))"
            kill $(cat left)

            ask sh -c 'touch started; sleep 1; echo finished' >said &
            await test -e started
            kill $service
            wait $service
            wait $!
            expect 'a command finishes though the service stops' finished "$(<said)"
            expect "the rest of the killed client's batch never ran" 1 "$(status test -e later)""#,
        );
    }

    #[needs(Root, Tool("pgrep"))]
    fn a_monitor_is_found_among_the_clients_children_and_ends_when_that_is_killed(sh: &Shell) {
        sh.passes(
            r#"commands sh
            start_service
            for signal in KILL:137 TERM:143; do
                rm -f pid
                job='echo $$ >pid; exec sleep 100'
                unladen-rootwrap-client s/sock sh -c "$job" &
                await asleep pid
                child=$(await pgrep -P $!)
                await sh -c "! grep -q s/sock /proc/$child/cmdline"
                expect 'it has the words of the command' "sh -c $job" "$(tr '\0' ' ' </proc/$child/cmdline)"
                kill -${signal%:*} $child
                status wait $! >ended
                expect 'the status is that of a killed command' ${signal#*:} "$(<ended)"
                gone $(<pid)
            done"#,
        );
    }

    #[needs(Root)]
    fn a_command_has_its_callers_lower_limits_and_never_higher_ones(sh: &Shell) {
        sh.passes(
            r#"commands sh
            start_service prlimit --cpu=500 unladen-rootwrap-daemon --listen s/sock conf
            limited() { prlimit "$@" unladen-rootwrap-client s/sock sh -c 'ulimit -St; ulimit -Ht; ulimit -v'; }
            expect 'lower ones' '8 9 1048576' "$(limited --cpu=8:9 --as=$((1 << 30)))"
            expect 'higher ones' '500 500 unlimited' "$(limited --cpu=900)""#,
        );
    }

    #[needs(Root)]
    fn a_callers_private_tmp_is_seen_only_if_root_made_it(sh: &Shell) {
        sh.passes(
            r#"commands cat readlink
            setting service_users=nobody
            start_service
            job='mount -t tmpfs private /tmp; echo passed >/tmp/unladen-own; exec "$@"'
            client=(unladen-rootwrap-client s/sock)
            nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)
            in_unit() { unshare -m sh -c "$job" sh "${nobody[@]}" "$@"; }
            expect 'a file there is found' passed "$(in_unit "${client[@]}" cat /tmp/unladen-own)"
            expect "other commands keep the host's mounts" "$(readlink /proc/self/ns/mnt)" "$(in_unit "${client[@]}" readlink /proc/self/ns/mnt)"
            expect 'not where sudo would gain nothing' 1 "$(status in_unit --no-new-privs "${client[@]}" cat /tmp/unladen-own)"
            expect "nor in mounts of a user's own making" 1 \
                "$(status ordinary unshare -Urm sh -c "$job" sh "${client[@]}" cat /tmp/unladen-own)""#,
        )
        .says("cat: /tmp/unladen-own: No such file");
    }

    #[needs(Root)]
    fn a_restart_refuses_no_call_and_spares_a_monitor(sh: &Shell) {
        sh.passes(
            r#"commands sh true
            start_service
            ask sh -c 'touch started; until [ -e stop ]; do sleep 0.05; done; echo watched' >said &
            monitor=$!
            await test -e started
            for caller in 1 2; do until [ -e stop ]; do ask true 2>&1 || :; echo called; done >calls.$caller & done
            for _ in 1 2 3 4; do
                kill $service
                wait $service
                setpriv --pdeathsig KILL unladen-rootwrap-daemon --listen s/sock conf &
                service=$!
                ask true
            done
            touch stop
            wait $monitor
            expect 'the monitor ran to its end' watched "$(<said)"
            expect 'no call failed' called "$(sort -u calls.*)""#,
        );
    }

    #[needs(Root)]
    fn systemds_socket_is_never_shut_to_users_that_cannot_be_told_yet(sh: &Shell) {
        sh.passes(
            r#"chmod 755 . ..
            mode_after() {
                rm -f sock; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("sock")'; chmod 600 sock
                commands true; setting "$@"
                unladen-rootwrap-daemon --admit sock conf || :
                stat -c %a sock
            }
            expect 'a known user gets an ACL' 660 "$(mode_after service_users=nobody)"
            expect 'a user that is not known yet' 666 "$(mode_after service_users=later)"
            expect 'a broken file' 666 "$(mode_after oops)""#,
        );
    }

    #[needs(Root)]
    fn as_a_containers_first_process_it_reaps_orphans(sh: &Shell) {
        sh.passes(
            r#"commands sh
            start_service unshare --pid --fork --kill-child --mount-proc unladen-rootwrap-daemon --listen s/sock conf
            orphan=$(ask sh -c 'sleep 0.1 >/dev/null & echo $!')
            await ask sh -c "! test -e /proc/$orphan""#,
        );
    }

    #[needs(Root)]
    fn a_hangup_reloads_and_a_broken_reload_keeps_the_old_filters(sh: &Shell) {
        sh.passes(
            r#"commands echo
            start_service
            expect 'true is refused at first' 99 "$(status ask true)"

            commands true
            kill -HUP $service
            await grep -q Reloaded service.log
            expect 'a reload allows true' 0 "$(status ask true)"
            expect 'and refuses echo' 99 "$(status ask echo)"

            commands echo
            echo oops >>d/a.filters
            kill -HUP $service
            await grep -q Keeping service.log
            expect 'a broken reload still allows true' 0 "$(status ask true)"
            expect 'and still refuses echo' 99 "$(status ask echo)"
            cat service.log >&2"#,
        )
        .says("Keeping the old filters: Incorrect filters:")
        .says("a.filters:3");
    }

    #[needs(Root)]
    fn its_socket_is_replaced_only_when_dead_and_only_in_a_safe_place(sh: &Shell) {
        sh.passes(
            r#"commands echo
            start_service
            again='unladen-rootwrap-daemon --listen'
            expect 'a live socket is not taken over' 1 "$(status $again s/sock conf)"
            expect 'and still works' alive "$(ask echo alive)"
            echo data >s/file
            expect 'a file is not replaced' 1 "$(status $again s/file conf)"
            expect 'nor changed' data "$(cat s/file)"
            mkdir -m 777 open
            expect 'a directory that others can write is refused' 1 "$(status $again open/sock conf)"
            kill -9 $service
            wait $service || :
            $again s/sock conf &
            expect 'a dead socket is replaced' back "$(await ask echo back)"
            kill $!"#,
        )
        .says("Address already in use")
        .says("others can write to");
    }

    #[needs(Root)]
    fn a_batch_is_checked_whole_and_stops_at_the_first_failure(sh: &Shell) {
        let batch = |options: &str, lines: &str, status: &str| {
            sh.prints(
                &format!(
                    r#"mkdir -p in; filters 'sh: CommandFilter, sh, root' 'cat: CommandFilter, cat, root' "t: PathFilter, touch, root, $PWD/in"
                    start_service; printf '{lines}' | {{ unladen-rootwrap-client --batch {options} s/sock >lines && echo 0 || echo $?; }}
                    echo "[$(paste -sd, lines)]" >results; [ ! -e never ]"#
                ),
                status,
            )
        };
        let statuses = || sh.json("results").as_array().unwrap().iter().map(|line| line["status"].clone()).collect::<Vec<_>>();
        let three = r#"\xef\xbb\xbf{"argv": ["cat"], "stdin": "é"}\r\n\n["sh", "-c", "echo no >&2; exit 4"]\n["cat"]"#;
        batch("", three, "4");
        assert_eq!(sh.json("results"), json!([
            {"schema": 1, "status": 0, "stdout": "é", "stderr": ""},
            {"schema": 1, "status": 4, "stdout": "", "stderr": "no\n"},
            {"schema": 1, "status": null, "stdout": "", "stderr": ""},
        ]));
        batch("--keep-going", three, "4");
        assert_eq!(statuses(), [0, 4, 0]);
        batch("--keep-going", r#"["sh", "-c", ">never"]\n["rm"]"#, "99");
        assert_eq!(statuses(), [json!(null), json!(99)]);
        batch("", r#"["sh", "-c", "ln -s .. in/link"]\n["touch", "in/link/never"]"#, "99");
        assert_eq!(statuses(), [0, 99]);
        batch("", r#"["sh", "-c", ">never"]\n\n{"args": []}"#, "98").says("line 3: expected [WORD...] or");
        batch("", "", "0");
    }
}
