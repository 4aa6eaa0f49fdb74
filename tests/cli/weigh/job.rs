//! The job behaves as under `run`, whoever traces it and wherever.

use super::{finding, text};
use crate::docker::IMAGE;
use crate::harness::Need::{Docker, Other, Root, Tool};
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
        assert_eq!(finding(sh, "flush", "dd")["count"], 1);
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
            await asleep pid; kill -INT -- -$!; status wait $!; test -s page",
            "ok 130",
        )
        .says("until then")
        .says("not run again");
        assert_eq!(sh.json("report")["exit"]["signal"], 2);
        assert_eq!(finding(sh, "flush", "dd")["count"], 1);
    }

    fn a_daemon_keeps_working_holds_nothing_up_and_is_the_last_to_need_the_tracer(sh: &Shell) {
        sh.prints(
            r#"mkfifo go
            daemon='exec </dev/null >log 2>&1 9>&-; cat go; flush f; grep -oP "TracerPid:\s\K.*" /proc/self/status >tracer'
            unladen weigh -- bash -c "($daemon) &" 2>&1 9>&1 | cat >&2
            echo late >go; await test -s tracer; cat log; await gone $(<tracer)"#,
            "late ok",
        );
    }

    #[needs(PYTHON)]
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

    #[needs(PYTHON)]
    fn no_stop_is_missed_among_thousands_of_threads(sh: &Shell) {
        let job = "import os, threading as t\n\
            t.stack_size(1 << 17); file = os.open('.', 0); all_here = t.Barrier(2000)\n\
            for _ in range(2000): t.Thread(target=lambda: (all_here.wait(), os.fsync(file))).start()";
        sh.prints(&format!("unladen weigh --json report -- python3 -c \"{job}\""), "");
        assert_eq!(finding(sh, "flush", "python3")["count"], 2000);
    }

    #[needs(Root, PYTHON)]
    fn the_first_process_of_a_namespace_can_crash(sh: &Shell) {
        for crash in ["ctypes.string_at(0)", "threading.Thread(target=ctypes.string_at, args=[0]).start()"] {
            let job = format!("unshare -pf --kill-child python3 -c 'import ctypes, threading; {crash}'");
            sh.prints(&format!("ulimit -c 0; status unladen weigh -- {job}"), "139");
        }
    }

    #[needs(Other("LeakSanitizer", "cc -fsanitize=leak -o /dev/null $FIXTURES/probe.c"))]
    fn a_program_that_checks_for_leaks_is_named(sh: &Shell) {
        sh.prints("cc -fsanitize=leak -o leaks $FIXTURES/probe.c; unladen weigh -- ./leaks limit >/dev/null || :", "")
            .says("could not trace: leaks");
    }

    fn the_callers_limit_on_file_sizes_does_not_cost_the_report(sh: &Shell) {
        sh.prints("ulimit -f 0; unladen weigh -- true", "").says("nothing to gain");
    }

    #[needs(Root)]
    fn an_ordinary_user_hears_that_setuid_programs_gain_nothing(sh: &Shell) {
        sh.prints("cp /usr/bin/id .; chmod 4755 id; ordinary unladen weigh --json report -- bash -c './id -u; flush f'", "65534 ok")
            .says("cannot gain privilege")
            .says("without their privilege: id");
        assert!(text(&finding(sh, "flush", "dd")["directories"][0]["path"]).ends_with("/work"));
        sh.prints("unladen weigh --user nobody -- ./id -u 2>said; status grep privilege said", "0 1");
    }

    #[needs(Tool("strace"))]
    fn two_tracers_are_explained_either_way_round(sh: &Shell) {
        sh.refuses("strace -fo /dev/null unladen weigh").says("traced already");
        sh.prints("status unladen weigh -- strace -o /dev/null true", "1").says("could not trace: strace");
    }

    fn a_plan_applies_inside_and_is_pointed_out_outside(sh: &Shell) {
        sh.prints("unladen weigh --json report -- unladen run -q --fast -- bash -c 'flush f'", "ok");
        assert!(!sh.json("report")["findings"].to_string().contains("\"flush\""));
        sh.prints("unladen run -q --fast -- unladen weigh -- bash -c 'flush f'", "ok").says("outer run");
    }

    #[needs(GUEST, Tool("lsof"))]
    fn in_the_guest_yama_is_met_or_explained_and_an_endless_sweep_is_reported(sh: &Shell) {
        sh.prints(
            r#"IN_GUEST_TIMEOUT=150 $PROJECT/tools/in-guest sh -c '
                for scope in 1 2; do
                    echo $scope >/proc/sys/kernel/yama/ptrace_scope
                    setpriv --reuid 65534 unladen weigh -- echo ran at $scope >&2
                done
                echo 1073741816 >/proc/sys/fs/nr_open; ulimit -n 1073741816
                unladen weigh --json - -- timeout 5 lsof -p 1; true
            ' >report"#,
            "",
        )
        .says("ran at 1")
        .says("set the sysctl kernel.yama.ptrace_scope to 1");
        assert!(text(&finding(sh, "sweep", "lsof")["remedy"]).contains("--short-sweeps"));
    }

    #[needs(Docker, Tool("busybox"))]
    fn it_works_as_pid_1_of_a_default_container(sh: &Shell) {
        let job = "sh -c 'echo >/tmp/f; busybox sync /tmp/f; exit 3'";
        for (options, user) in [("", ""), ("-u1234", ""), ("", "--user builder")] {
            let script = format!("{IMAGE} {IN_DOCKER}; options={options}; weigh {user} --json - -- {job} >report || echo $?");
            sh.prints(&format!("rm -rf root; {script}"), "3").says("cannot gain privilege");
            assert_eq!(finding(sh, "flush", "sync")["directories"][0]["path"], "/tmp", "{options}{user}");
        }
    }

    #[needs(Docker, Tool("busybox"))]
    fn where_tracing_is_forbidden_the_error_says_what_to_allow(sh: &Shell) {
        let profile = r#"{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["ptrace"], "action": "SCMP_ACT_ERRNO"}]}"#;
        let set_up = format!("{IMAGE} {IN_DOCKER}; echo '{profile}' >profile; options='--security-opt seccomp=profile'");
        sh.prints(&format!("{set_up}; status weigh -- id -u"), "125").says("allow the ptrace call");
    }
}
