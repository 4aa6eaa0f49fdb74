//! The job cannot tell unladen from no launcher.

use crate::harness::Need::{Root, Tool, UserNamespaces};
use crate::harness::{PYTHON, cases};

const PLANS: [&str; 3] = ["", "-q --flush drop", "-q --fast"];

/// Expects `$run` to be the launcher.
const EACH_SIGNAL_ONCE: &str = r#"
    python3 $FIXTURES/signals.py $run >counts
    # Each line counts 20 signals to the launcher, 20 to its group and 20 more to it. Then SIGTERM ends it.
    expect "for a job in the launcher's group" '20 20 20 -15' "$(head -n1 counts)"
    expect 'for a job in its own group' '20 20 20 -15' "$(tail -n +2 counts)""#;

pub const INHERITED_STATE: &str = r#"
    state='grep -E "^(Sig(Blk|Ign)|Umask)" /proc/self/status; ls /proc/self/fd; env | grep -v ^_=; pwd'
    odd() {
        python3 -c 'import os, signal as s, sys
s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR2]); s.signal(s.SIGCHLD, s.SIG_IGN); os.close(0)
os.execvp(sys.argv[1], sys.argv[1:])' "$@" 7</dev/null
    }
    signals() { "$@" grep -E '^Sig(Blk|Ign)' /proc/self/status; }
    { bash -c "$state"; odd bash -c "$state"; signals odd; } >plain
    { $run bash -c "$state"; odd $run bash -c "$state"; signals odd $run; } | diff plain -"#;

cases! {
    fn with_nothing_to_supervise_the_job_keeps_the_process(sh: &Shell) {
        sh.passes(r#"unladen run --nofile 99 --close-fds -- sh -c 'echo $$' >pid & wait; [ $! = $(<pid) ]"#)
            .is_silent();
    }

    #[needs(Tool("readelf"))]
    fn no_library_but_the_c_librarys_is_loaded_before_a_job_or_a_privileged_command(sh: &Shell) {
        sh.passes(
            r#"libraries() { readelf -d "$@" | grep -oP 'NEEDED.*\[\K[^.]+'; }
            expect 'unladen loads no other' '' "$(libraries ../bin/unladen | sed -E '/^(libc|libm|ld-linux.*)$/d')"
            expect 'nor does rootwrap' '' "$(libraries ../bin/unladen-* | sed -E '/^(libc|ld-linux.*)$/d')""#,
        )
        .is_silent();
    }

    fn the_exit_status_and_the_streams_are_the_jobs(sh: &Shell) {
        for plan in PLANS {
            let script = format!(
                r#"echo in | status unladen run {plan} -- sh -c 'cat; echo err >&2; exit 42' >out 2>err
                expect 'stdin reaches stdout' in "$(head -n -1 out)"
                expect "the status is the job's" 42 "$(tail -n1 out)"
                expect "stderr is the job's alone" err "$(<err)""#
            );
            sh.passes(&script);
        }
    }

    #[needs(PYTHON)]
    fn a_fatal_signal_is_raised_again(sh: &Shell) {
        for (plan, signal) in PLANS.into_iter().flat_map(|plan| [9, 11, 13, 15].map(|n| (plan, n))) {
            let caller = "python3 -c 'import subprocess, sys; print(subprocess.call(sys.argv[1:]))'";
            let script = format!("ulimit -c 0; {caller} unladen run {plan} -- sh -c 'kill -{signal} $$'");
            sh.prints(&script, &format!("-{signal}"));
        }
    }

    fn own_failures_are_125_126_and_127(sh: &Shell) {
        for plan in PLANS {
            sh.prints(&format!("status unladen run {plan} -- ./absent"), "127").says("./absent");
            sh.prints(&format!("touch f; status unladen run {plan} -- ./f"), "126").says("./f");
        }
        sh.refuses("unladen run --no-such-option");
        sh.prints("status unladen run --fast", "125");
        sh.refuses("unladen run --short-sweeps echo").says("belongs to no option");
        sh.passes(
            r#"expect 'the job needs no --' a "$(unladen run echo a)"
            expect "a second -- is the job's" 'b --' "$(unladen run -- echo b --)""#,
        );
    }

    fn words_need_not_be_utf8_and_a_script_needs_no_first_line(sh: &Shell) {
        let script = r#"echo 'printf %s "$1" | od -An -tx1' >s; chmod +x s; unladen run -q --fast -- ./s $'\xff'"#;
        sh.prints(script, "ff");
    }

    #[needs(PYTHON)]
    fn the_job_inherits_what_unladen_inherited(sh: &Shell) {
        for plan in PLANS {
            sh.passes(&format!("run='unladen run {plan} --'; {INHERITED_STATE}"));
        }
    }

    #[needs(PYTHON)]
    fn each_signal_arrives_once(sh: &Shell) {
        for plan in PLANS {
            sh.passes(&format!("run='unladen run {plan} --'; {EACH_SIGNAL_ONCE}"));
        }
    }

    #[needs(PYTHON)]
    fn ctrl_c_and_ctrl_z_work_on_a_terminal(sh: &Shell) {
        for plan in PLANS {
            sh.passes(&format!("python3 $FIXTURES/terminal.py unladen run {plan} --"));
        }
    }

    #[needs(PYTHON, UserNamespaces)]
    fn all_that_holds_on_a_scratch_too(sh: &Shell) {
        let run = "mkdir -p s; run='unladen run -q --fast --scratch s --'";
        sh.passes(&format!("{run}; {INHERITED_STATE}"));
        sh.passes(&format!("{run}; {EACH_SIGNAL_ONCE}"));
        sh.passes(&format!("{run}; python3 $FIXTURES/terminal.py $run"));
    }

    fn unladen_stops_and_continues_with_the_job(sh: &Shell) {
        sh.passes(
            r#"for continued in job front; do
                unladen run -q --fast -- sh -c 'echo $$ >pid; kill -STOP $$; echo went on' >said &
                front=$!
                await stopped $front
                job=$(<pid)
                kill -CONT ${!continued}
                wait $front
                expect "after SIGCONT to the $continued" 'went on' "$(<said)"
            done"#,
        );
    }

    fn a_stopped_group_can_be_continued_through_unladen_alone(sh: &Shell) {
        sh.prints(
            r#"mkfifo go; setsid unladen run -q --fast -- sh -c 'echo $$ >pid; exec cat go' &
            await test -s pid; kill -STOP -- -$!; await stopped $(<pid)
            kill -CONT $!; await eval '! stopped $(<pid)'
            kill -CONT -- -$!; echo went on >go; wait $!"#,
            "went on",
        );
    }

    fn a_job_with_a_group_of_its_own_can_still_be_ended(sh: &Shell) {
        sh.prints("status timeout 1 unladen run -q --fast -- setsid sleep 600", "124");
        sh.passes(
            r#"setsid unladen run -q --fast -- timeout 600 sh -c 'echo $$ >pid; exec sleep 600' &
            await test -s pid; kill -KILL -- -$!; await gone $(<pid)"#,
        );
    }

    fn a_job_can_end_its_own_process_group(sh: &Shell) {
        sh.passes(r#"echo 'sleep 600 >&- 2>&- & echo $! >helper; await asleep helper; trap "" TERM; kill -- $TARGET' |
            sed 's/[$]TARGET/$(eval echo $1)/' >job"#);
        for launcher in ["run -q --fast --", "run --flush drop --", "weigh --", "compare --runs 1 --fast --"] {
            for target in ["0", "'-$$'"] {
                let script = format!("export -f asleep; setsid -w unladen {launcher} bash -e job {target}; await gone $(<helper)");
                sh.passes(&script);
            }
        }
        for command in ["weigh", "compare --runs 1"] {
            sh.passes(&format!("setsid -w unladen {command} --prepare 'trap \"\" TERM; kill 0' -- true"));
        }
    }

    fn killing_unladen_alone_spares_the_rest_of_the_jobs_group(sh: &Shell) {
        sh.passes(
            r#"setsid unladen run -q --fast -- sh -c 'sleep 600 >&- 2>&- & echo $! >helper; echo $$ >pid; wait' &
            await test -s pid
            kill -KILL $!
            await gone $(<pid)
            expect 'the helper is not gone' 1 "$(status gone $(<helper))"
            kill $(<helper)"#,
        );
    }

    #[needs(Root)]
    fn an_old_kernel_is_named(sh: &Shell) {
        let old = "echo 4.18.0-553.el8 >release; mount --bind release /proc/sys/kernel/osrelease";
        sh.prints(&format!("{old}; status unladen run --fast -- true; unladen run --nofile 99 -- true"), "125")
            .says("Linux 4.18.0-553.el8, and the plan needs 5.10");
        sh.passes("setarch --uname-2.6 unladen run --fast -- true").is_silent();
    }

    fn a_signal_to_each_of_unladens_processes_reaches_the_job(sh: &Shell) {
        sh.prints(
            "unladen run -q --fast -- sh -c 'touch up; exec sleep 600' & await test -e up
            kill $(</proc/$!/task/$!/children) $!; status wait $!",
            "143",
        );
    }

    #[needs(PYTHON)]
    fn a_lock_taken_for_the_job_stays_held(sh: &Shell) {
        let lock = "import fcntl, os, sys; f = open(\"lock\", \"w\"); fcntl.lockf(f, fcntl.LOCK_EX | fcntl.LOCK_NB)";
        let then_exec = "os.dup2(f.fileno(), 8); os.set_inheritable(f.fileno(), True); os.execvp(sys.argv[1], sys.argv[1:])";
        sh.prints(&format!("status python3 -c '{lock}; {then_exec}' unladen run -q --fast -- python3 -c '{lock}'"), "1")
            .says("BlockingIOError");
    }

    fn a_job_can_tell_its_caller_that_it_is_ready(sh: &Shell) {
        sh.prints("trap 'echo told' USR1; unladen run -q --fast -- sh -c 'kill -USR1 $PPID; sleep 0.5'", "told");
    }

    fn a_stream_that_the_job_closes_is_closed(sh: &Shell) {
        let job = "sh -c 'exec >&- 5>&-; cat done >&2'";
        sh.passes(&format!("mkfifo done; unladen run -q --fast -- {job} 5>&1 | {{ cat; echo end >done; }}"))
            .says("end");
    }

    fn a_daemon_keeps_working_and_holds_nothing_up(sh: &Shell) {
        sh.passes(
            r#"mkfifo go
            daemon='exec </dev/null >log 2>&1 9>&-; cat go; flush f >flushed; ulimit -n >limit; touch done'
            unladen run -q --nofile 2000 --fast -- bash -c "($daemon) &" 2>&1 9>&1 | cat
            echo late >go
            await test -e done
            expect 'the daemon outlives the run' late "$(<log)"
            expect 'it can flush' ok "$(<flushed)"
            expect 'it can read its limit' 2000 "$(<limit)""#,
        );
    }

    fn killing_unladen_kills_the_job_and_spares_its_daemons(sh: &Shell) {
        sh.passes(
            r#"mkfifo go
            job='echo $$ >pid; setsid bash -c "touch up; cat go; flush f >flushed; touch done" >log & exec sleep 600'
            setsid unladen run -q --fast -- bash -c "$job" &
            await test -e up
            kill -KILL $!
            await gone $(<pid)
            echo late >go
            await test -e done
            expect 'the daemon outlives the job' late "$(<log)"
            expect 'it can flush' ok "$(<flushed)""#,
        );
    }

    fn the_supervisor_ends_with_the_last_daemon(sh: &Shell) {
        sh.passes(
            r#"mkfifo go
            unladen run -q --fast -- sh -c 'echo $PPID >keeper; cat go &' >/dev/null
            expect 'it is not gone while the daemon lives' 1 "$(status gone $(<keeper))"
            echo >go
            await gone $(<keeper)"#,
        );
    }

    #[needs(Root)]
    fn as_pid_1_it_reaps_orphans_and_reports_a_signal_as_a_status(sh: &Shell) {
        for plan in PLANS {
            let init = format!("unshare -pf --mount-proc unladen run {plan} --");
            let orphan = "(true & echo $! >pid); await test ! -e /proc/$(<pid)";
            sh.prints(&format!("{init} bash -c '{orphan}'; status {init} sh -c 'kill $$'"), "143");
        }
        let init = "ln -s /bin/sh init; unshare -pf unladen run --nofile 99 -- ./init -c 'echo $$'";
        sh.prints(init, "1");
    }
}
