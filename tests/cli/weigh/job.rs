//! The job behaves as under `run`, whoever watches it and wherever.

use super::{PERF, finding, text, time};
use crate::docker::IMAGE;
use crate::harness::Need::{Docker, Other, Tool};
use crate::harness::{PYTHON, cases};
use crate::launcher::INHERITED_STATE;
use crate::sweeps::GUEST;

/// As `entrypoint`, but for `weigh`. Docker's own options go in `$options`.
const IN_DOCKER: &str = r#"
    weigh() { docker run --rm --network none ${options-} --entrypoint /bin/unladen $image weigh "$@"; }"#;

cases! {
    fn the_exit_status_and_the_streams_are_the_jobs(sh: &Shell) {
        let job = "bash -c 'cat; flush f; exit 42'";
        sh.prints(&format!("echo in | status unladen weigh --json report -- {job}"), "in ok 42").says("failed");
        assert_eq!(sh.json("report")["exit"]["code"], 42);
        sh.prints("status unladen weigh -- ./absent", "127").says("./absent");
        sh.prints("status unladen weigh -- ./f", "126").says("./f");
    }

    #[needs(PYTHON)]
    fn the_job_inherits_what_unladen_inherited_and_keeps_its_limits(sh: &Shell) {
        for options in ["", "--prepare true --json report"] {
            sh.prints(&format!("run='unladen weigh {options} --'; {INHERITED_STATE}"), "");
        }
        sh.prints("ulimit -n 900; UNLADEN_NOFILE=99 unladen weigh -- sh -c 'ulimit -n'", "900");
    }

    #[needs(PYTHON)]
    fn signals_and_the_terminal_work(sh: &Shell) {
        sh.prints("python3 $FIXTURES/signals.py unladen weigh --", "20 20 20 -15  20 20 20 -15");
        sh.prints("python3 $FIXTURES/terminal.py unladen weigh --", "");
    }

    fn a_stopped_job_stays_stopped_until_it_is_continued(sh: &Shell) {
        sh.prints(
            "unladen weigh -- sh -c 'kill -STOP $$; echo went on' & await stopped $!
            echo stopped; kill -CONT $!; wait $!",
            "stopped went on",
        );
    }

    fn ctrl_c_gives_the_report_so_far(sh: &Shell) {
        sh.prints(
            "set -m; unladen weigh --verify --json report --html page -- bash -c 'flush f; echo $$ >pid; exec sleep 600' &
            await asleep pid; sleep 0.3; kill -INT -- -$!; status wait $!; test -s page",
            "ok 130",
        )
        .says("until then")
        .says("not run again");
        assert_eq!(sh.json("report")["exit"]["signal"], 2);
        assert!(time(sh, "sleep", "sleep") > 0.0);
    }

    #[needs(PERF, PYTHON)]
    fn a_thread_may_execute_a_program_and_children_may_be_killed_at_birth(sh: &Shell) {
        let job = "import os, threading\n\
            for _ in range(200):\n \
                if not (pid := os.fork()): os.fork(); os._exit(0)\n \
                os.kill(pid, 9); os.waitpid(pid, 0)\n\
            threading.Thread(target=os.execlp, args=('sync', 'sync', '.')).start()\n\
            threading.Event().wait()";
        sh.prints(&format!("unladen weigh --json report -- python3 -c \"{job}\""), "");
        assert_eq!(finding(sh, "flush", "sync")["count"], 1);
    }

    #[needs(PERF, PYTHON)]
    fn no_flush_is_missed_among_thousands_of_threads(sh: &Shell) {
        let job = "import os, threading as t\n\
            t.stack_size(1 << 17); file = os.open('.', 0); all_here = t.Barrier(2000)\n\
            for _ in range(2000): t.Thread(target=lambda: (all_here.wait(), os.fsync(file))).start()";
        sh.prints(&format!("unladen weigh --json report -- python3 -c \"{job}\""), "");
        assert_eq!(finding(sh, "flush", "python3")["count"], 2000);
    }

    fn the_callers_limit_on_file_sizes_does_not_cost_the_report(sh: &Shell) {
        sh.prints("ulimit -f 0; unladen weigh -- true", "").says("The job took");
    }

    fn a_plan_applies_inside_and_is_pointed_out_outside(sh: &Shell) {
        sh.prints("unladen weigh --json report -- unladen run -q --fast -- bash -c 'flush f'", "ok");
        assert!(sh.json("report")["run"].is_null());
        sh.prints("unladen run -q --fast -- unladen weigh -- bash -c 'flush f'", "ok").says("outer run");
    }

    fn a_daemon_keeps_working_and_holds_nothing_up(sh: &Shell) {
        sh.prints(
            r#"mkfifo go
            unladen weigh -- bash -c '(exec </dev/null >log 2>&1 9>&-; cat go; flush f) &' 2>&1 9>&1 | cat >&2
            echo late >go; await grep -q ok log; cat log"#,
            "late ok",
        );
    }

    fn the_job_has_no_tracer_no_filter_and_the_same_groups(sh: &Shell) {
        sh.passes(
            r#"look='grep -E "^(TracerPid|Seccomp|NoNewPrivs)" /proc/self/status; cat /proc/self/cgroup; nice'
            expect 'what the job sees of itself' "$(sh -c "$look")" "$(unladen weigh -- sh -c "$look")""#,
        );
    }

    #[needs(PYTHON)]
    fn a_blocked_write_is_not_cut_short_when_a_child_ends(sh: &Shell) {
        let job = "import subprocess; child = subprocess.Popen(['sleep', '0.3']); print('x' * 999_999); child.wait()";
        sh.prints(&format!("unladen weigh -- python3 -uc \"{job}\" | (sleep 1; wc -c)"), "1000000");
    }

    #[needs(Tool("strace"), Other("LeakSanitizer", "cc -fsanitize=leak -o /dev/null $FIXTURES/probe.c"))]
    fn tracers_and_sanitizers_work_either_way_round(sh: &Shell) {
        sh.passes(
            "cc -fsanitize=leak -o leaks $FIXTURES/probe.c; unladen weigh -- ./leaks limit >/dev/null
            unladen weigh -- strace -o /dev/null true; strace -fo /dev/null unladen weigh -- true",
        );
    }

    #[needs(PERF, PYTHON)]
    fn a_setuid_program_gains_its_privilege_and_root_counts_on_or_not_at_all(sh: &Shell) {
        sh.passes(
            r#"cp /usr/bin/env /usr/bin/python3 .; chmod 4755 env python3
            expect 'for an ordinary user' 0 "$(ordinary unladen weigh -- ./env id -u)"
            unladen weigh --user nobody --json report -- ./python3 -c \
                'import os, time; time.sleep(0.5); os.setuid(0); os.system("sync .; sync .; sleep 0.1")'
            unladen weigh --user nobody --json lost -- ./env sh -pc 'sleep 0.3; sleep 0.3; sync .'"#,
        );
        assert!(sh.json("lost")["processes"].is_null());
        assert_eq!(finding(sh, "flush", "sync")["count"], 2);
    }

    fn a_job_with_more_threads_than_we_have_descriptors_is_weighed(sh: &Shell) {
        sh.passes("ulimit -n 80; unladen weigh --json report -- sh -c 'for n in $(seq 60); do sleep 1 & done; wait'");
        assert!(time(sh, "sleep", "sleep") > 0.4);
    }

    #[needs(GUEST, Tool("lsof"))]
    fn in_the_guest_yama_is_no_obstacle_and_a_huge_limit_is_pointed_out(sh: &Shell) {
        sh.passes(
            r#"IN_GUEST_TIMEOUT=150 $PROJECT/tools/in-guest sh -c '
                for scope in 1 2; do
                    echo $scope >/proc/sys/kernel/yama/ptrace_scope
                    setpriv --reuid 65534 unladen weigh -- sleep 2 2>&1 | grep -q "^ 1  sleep" && echo saw it at $scope >&2
                done
                echo 1073741816 >/proc/sys/fs/nr_open; ulimit -n 1073741816
                unladen weigh --source proc -- timeout 5 lsof -p 1 2>&1 | grep -q "sweep  *lsof" && echo inferred it >&2
                unladen weigh --json - -- timeout 5 lsof -p 1; true
            ' >report"#,
        )
        .says("saw it at 1")
        .says("saw it at 2")
        .says("inferred it")
        .says("try unladen run --nofile auto");
        assert!(text(&finding(sh, "sweep", "lsof")["remedy"]).contains("--short-sweeps"));
    }

    #[needs(Docker, Tool("busybox"))]
    fn it_works_as_pid_1_of_a_default_container(sh: &Shell) {
        for (options, user) in [("", ""), ("-u1234", ""), ("", "--user builder")] {
            let weigh = format!("weigh {user} --json - -- sh -c 'sleep 0.5; exit 3' >report || echo $?");
            sh.prints(&format!("rm -rf root; {IMAGE} {IN_DOCKER}; options={options}; {weigh}"), "3").says("/proc alone");
            assert!(time(sh, "sleep", "sleep") + time(sh, "sleep", "sh") > 0.3, "{options}{user}");
        }
    }

    #[needs(PERF, PYTHON)]
    fn nothing_is_left_for_an_init_to_reap_and_ending_threads_are_not_signals(sh: &Shell) {
        let job = "import threading as t, time; t.Thread(target=time.sleep, args=[9], daemon=True).start()";
        sh.passes(&format!(
            r#"init='import os, subprocess, sys, time; subprocess.run(sys.argv[1:]); time.sleep(0.5); print(repr(open("/proc/1/task/1/children").read()))'
            expect 'the orphans' "''" "$(unshare -pf --mount-proc python3 -c "$init" unladen weigh --json report -- python3 -c '{job}')""#
        ));
        assert_eq!(sh.json("report")["signals"]["total"], 0);
    }

    #[needs(PERF, PYTHON)]
    fn a_job_that_needs_sudo_gets_no_plan_that_would_break_it(sh: &Shell) {
        // On a fast disk, sampling misses flushes of less.
        let job = "import os, time; f = os.open('f', 66); end = time.time() + 1.5\n\
            while time.time() < end: os.pwrite(f, bytes(4 << 20), 0); os.fsync(f)";
        sh.passes(&format!(r#"cp /bin/sleep sudo; ordinary unladen weigh --json report -- sh -c './sudo 0.2; python3 -c "$0"' "{job}""#));
        assert!(finding(sh, "flush", "python3")["remedy"].is_null() && sh.json("report")["run"].is_null());
    }
}
