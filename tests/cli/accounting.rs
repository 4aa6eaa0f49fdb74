//! `--own-accounting`.

use crate::docker::IMAGE;
use crate::harness::Need::{Docker, LoopDevices, Root, Tool, UserNamespaces};
use crate::harness::{PYTHON, cases};
use crate::launcher::INHERITED_STATE;
use crate::privileges::SUDOERS;

/// Defines `owner PID`, and a `$first` id that tests which run at the same time do not share.
const OWNERS: &str = r#"
    first=$((2000000000 + $$ * 16))
    owner() {
        python3 -c 'import fcntl, os, struct, sys
print(*struct.unpack("I", fcntl.ioctl(os.open(sys.argv[1], 0), 0xB704, bytes(4))))' /proc/$1/ns/user
    }"#;

cases! {
    #[needs(Root, UserNamespaces, PYTHON)]
    fn a_job_that_uses_up_its_signals_starves_another_only_without_it(sh: &Shell) {
        for (option, queued_by_the_second) in [("", 0), ("--own-accounting", 100)] {
            sh.passes(&format!(
                r#"cp $FIXTURES/queue_signals.py .
                rm -f a hold
                mkfifo hold
                ulimit -i 100
                job() {{ unladen run {option} --user $((1900000000 + $$)) -- python3 queue_signals.py; }}
                job <hold >a &
                exec 7>hold
                await test -s a
                expect 'signals that the first job can queue' 100 "$(cat a)"
                expect 'signals that the second can queue' {queued_by_the_second} "$(job)"
                exec 7>&-
                wait $!"#
            ));
        }
    }

    #[needs(Root, UserNamespaces, Tool("sudo"))]
    fn files_keep_their_owners_and_sudo_changes_user(sh: &Shell) {
        sh.passes(&format!(
            r#"{SUDOERS}
            touch f
            chown 12:34 f
            run='unladen run --own-accounting --user nobody --'
            expect 'the job is the user' 65534 "$($run id -u)"
            expect 'it sees the real owner' 12:34 "$($run stat -c %u:%g f)"
            expect 'sudo makes it root' 0 "$($run sudo -n id -u)"
            $run sudo -n chown 77:88 f
            expect 'its chown is real' 77:88 "$(stat -c %u:%g f)""#
        ))
        .is_silent();
    }

    #[needs(Root, UserNamespaces)]
    fn root_loses_host_wide_powers_gains_none_and_the_dry_run_says_so(sh: &Shell) {
        sh.passes(
            r#"mkdir m
            mknod plain c 1 3
            own='unladen run --own-accounting'
            expect 'it cannot make a device node' 1 "$(status $own -- mknod null c 1 3)"
            expect 'it cannot mount /proc' 32 "$(status $own -- mount -t proc proc m)"
            expect 'the dry run says so' 1 "$($own --dry-run | grep -c 'cannot make device nodes')"
            some=+sys_admin,+setuid,+setgid,+setfcap
            held='setpriv -dd'
            for drop in '--bounding-set -dac_read_search' "--securebits +noroot --inh-caps $some --ambient-caps $some"; do
                setpriv $drop $held >plain.held
                setpriv $drop $own -- $held | diff plain.held -
            done"#,
        );
    }

    #[needs(Root, UserNamespaces, PYTHON)]
    fn launches_at_the_same_time_get_different_owners_until_there_are_none(sh: &Shell) {
        sh.passes(
            &format!(r#"{OWNERS}
            run="unladen run --own-accounting --owner-uids $first-$((first + 7)) --"
            for n in {{1..8}}; do $run sh -c 'echo $$ >>pids; exec sleep 100' & done
            await eval '[ "$(cat pids | wc -l)" = 8 ]'
            expect 'each has another owner' "$(seq $first $((first + 7)))" "$(for pid in $(<pids); do owner $pid; done | sort)"
            expect 'a ninth is refused' 125 "$(status $run true)"
            kill $(<pids)
            wait"#),
        )
        .says("no owner is free");
    }

    #[needs(Root, UserNamespaces, PYTHON)]
    fn an_owner_is_held_by_a_daemon_and_not_by_a_killed_launcher(sh: &Shell) {
        sh.passes(
            &format!(r#"{OWNERS}
            run="unladen run -q --fast --own-accounting --owner-uids $first --"
            $run sh -c 'setsid sleep 100 & echo $! >daemon; exec sleep 100' &
            await test -s daemon
            kill -KILL $!
            expect 'the daemon holds the owner' 125 "$(status $run true)"
            kill $(<daemon)
            await $run true"#),
        );
    }

    #[needs(Root, UserNamespaces, LoopDevices)]
    fn it_combines_with_the_other_options(sh: &Shell) {
        sh.passes(
            r#"failing_disk d
            mkdir -m 777 s
            printf 'own-accounting = true\nnofile = "2000:3000"\n' >plan
            cat >job <<'END'
            expect 'a flush is skipped' ok "$(flush d/f)"
            expect 'a named program hears a small limit' 1024 "$(sh -c 'ulimit -n')"
            expect 'another hears the real one' 2000 "$(ulimit -n)"
            touch s/kept s/lost
            readlink /proc/self/ns/user >inner
END
            expect 'the final flush fails the run' 125 "$(status unladen run --plan plan --flush defer --short-sweeps=sh \
                --scratch s,store=disk,size=64M --keep s/kept --user nobody -- bash -e job)"
            expect 'only the kept file is left' kept "$(ls s)"
            expect "it is the user's" 65534 "$(stat -c %u s/kept)"
            inner=$(<inner)
            expect 'the job had its own user namespace' 0 "$(status test "$inner" != "$(readlink /proc/self/ns/user)")""#,
        );
    }

    #[needs(Root, UserNamespaces, PYTHON)]
    fn the_job_inherits_what_unladen_inherited(sh: &Shell) {
        for plan in ["", "--fast"] {
            sh.passes(&format!("run='unladen run --own-accounting {plan} --'; {INHERITED_STATE}"));
        }
        sh.prints("ulimit -Su 999; unladen run --own-accounting -- bash -c 'ulimit -u'", "999");
    }

    fn without_root_or_with_a_bad_range_it_is_an_error(sh: &Shell) {
        sh.refuses("ordinary unladen run --own-accounting").says("needs root with CAP_SYS_ADMIN");
        sh.refuses("unladen run --own-accounting --owner-uids 0-999").says("FIRST-LAST");
        sh.refuses("unladen run --owner-uids 70000-70009").says("--own-accounting");
    }

    #[needs(Docker, Tool("busybox"))]
    fn a_default_container_hears_what_to_add(sh: &Shell) {
        sh.prints(&format!("{IMAGE} status entrypoint --own-accounting -- id -u"), "125").says("--cap-add SYS_ADMIN");
    }
}
