//! `unladen compare`.

use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::cases;
use crate::scratch::{USER, on_each_store};

cases! {
    fn the_sides_interleave_and_only_one_has_the_plan(sh: &Shell) {
        sh.prints(
            "UNLADEN_NOFILE=100 prlimit -n900 unladen compare --runs 3 --prepare 'echo p >>log' --json - \
                -- sh -c 'echo noise; ulimit -n >>log' >result; cat log",
            "p 900 p 100 p 100 p 900 p 900 p 100",
        )
        .says("median of 3, from");
        let result = sh.json("result");
        let [baseline, planned, speedup] =
            ["baseline_seconds", "planned_seconds", "speedup"].map(|key| result[key].as_f64().unwrap());
        assert!((speedup - baseline / planned).abs() < 1e-9 && result["schema"] == 1, "{result}");
        assert_eq!(result["planned_runs_seconds"].as_array().unwrap().len(), 3);
    }

    fn one_run_shows_no_difference(sh: &Shell) {
        sh.prints("unladen compare --runs 1 --nofile 99 --json result -- true", "").says("no measurable difference");
        assert_eq!(sh.json("result")["significant"], false);
    }

    fn a_failure_on_either_side_stops_it(sh: &Shell) {
        let job = |limit| format!("sh -c 'echo >>runs; [ $(ulimit -n) != {limit} ] || {{ echo why; exit 4; }}'");
        for (limit, side, runs) in [(900, "job without the plan", 1), (99, "job with the plan", 2)] {
            let script = format!(
                "rm -f runs; status prlimit -n900 unladen compare --nofile 99 --json result -- {}; wc -l <runs; ls",
                job(limit)
            );
            sh.prints(&script, &format!("4 {runs} runs")).says("why").says(side);
        }
        sh.prints("status unladen compare --prepare 'exit 6' -- true", "6").says("--prepare failed");
        sh.prints("status unladen compare --fast -- mkdir once", "1").says("reset them with --prepare");
        sh.prints("status unladen compare -- ./absent", "127");
    }

    #[needs(USER)]
    fn every_run_starts_from_the_real_files_and_leaves_them_alone(sh: &Shell) {
        let script = r#"mkdir -p s/out; echo precious >s/db; echo old >s/out/f; echo stale >s/object
            before=$(find s -printf '%p %s %T@\n'); cd s
            unladen compare --runs 2 --scratch .,$store --keep out --prepare 'rm object; echo prepared >>db' -- \
                sh -ec 'echo $(ls) $(cat db out/f) >>../seen; rm db; echo new >out/f'
            cd ..; uniq -c seen; [ "$before" = "$(find s -printf '%p %s %T@\n')" ]"#;
        for who in ["", "ordinary"] {
            on_each_store(sh, who, script, "4 db out precious prepared old");
        }
        sh.prints("mkdir s; status unladen compare --scratch s --prepare 'rmdir s' -- true; ls -d s", "1 s")
            .says("can empty but not remove");
    }

    #[needs(Root, LoopDevices)]
    fn the_baseline_pays_for_the_directorys_own_disk(sh: &Shell) {
        sh.prints(
            "image_disk d; unladen compare --runs 1 --scratch d,store=memory -- sh -c 'touch d/f; stat -c %d d/f >>seen'
            grep -nx $(stat -c %d d) seen | cut -d: -f1; ls -A d",
            "1 lost+found",
        );
    }

    fn runs_that_did_other_work_get_no_verdict(sh: &Shell) {
        for work in ["head -c 1M /dev/zero >f", "for _ in $(seq 200); do /bin/true; done", "sleep 1"] {
            let script = format!("rm -f done; unladen compare --runs 3 --fast --json result -- sh -c '[ -e done ] || {{ {work}; : >done; }}'");
            sh.prints(&script, "").says("no verdict, since the runs did not do the same work");
            let result = sh.json("result");
            assert!(result["significant"] == false && result["other_work"].is_string(), "{result}");
        }
    }

    fn a_plan_that_cannot_be_had_stops_it_before_any_run(sh: &Shell) {
        sh.prints("status unladen compare --scratch absent -- touch ran; ls", "125");
        sh.prints("status unladen compare --runs 0 -- touch ran; ls", "125");
    }

    fn an_outer_run_is_named_whatever_the_plan(sh: &Shell) {
        sh.prints("unladen run --fast -- unladen compare --runs 1 --nofile 99 -- true", "").says("an outer run's plan");
    }

    fn the_planned_runs_notices_are_kept_even_in_colour(sh: &Shell) {
        sh.prints("CLICOLOR_FORCE=1 unladen compare --runs 1 --flush drop --json result -- sh -c 'sleep 2 >&- 2>&- &'", "");
        assert_eq!(sh.json("result")["notices"].as_array().unwrap().len(), 1);
    }

    #[needs(Root)]
    fn both_sides_run_as_the_user(sh: &Shell) {
        sh.prints("unladen compare --runs 1 --user 65534 --fast -- sh -c 'id -u >>log'; cat log", "65534 65534");
    }

    #[needs(Root)]
    fn as_pid_1_it_can_be_stopped(sh: &Shell) {
        sh.prints(
            "unshare -pf --mount-proc unladen compare -- sh -c 'touch up; exec sleep 600' & await test -e up
            kill $(</proc/$!/task/$!/children); status wait $!",
            "143",
        );
    }

    #[needs(Tool("script"))]
    fn a_terminal_gets_a_progress_bar(sh: &Shell) {
        sh.prints("TERM=xterm script -qec 'stty cols 80; unladen compare --runs 1 -- sleep 0.2' /dev/null >&2", "")
            .says("/2 runs");
    }

    #[needs(Tool("git"))]
    fn the_example_job_is_compared_without_root_and_without_dpkg(sh: &Shell) {
        sh.prints(
            "cp $PROJECT/examples/install-packages job; HOME=/ ordinary unladen compare --fast --runs 1 -- ./job
            for tool in cat git mkdir mktemp rm seq split; do ln -s $(command -v $tool) ../bin; done
            HOME=/ ordinary env PATH=${PWD%/*}/bin unladen run --fast --report report -- ./job",
            "",
        )
        .says("with the plan");
        assert!(sh.json("report")["flushes"]["skipped"].as_u64().unwrap() > 0);
    }

    fn the_baseline_can_be_the_users_own_alternative(sh: &Shell) {
        sh.passes(
            r#"unladen compare --runs 2 --json result --against 'echo other >>log; "$@"' -- sh -c 'echo job >>log'
            expect 'the alternative is given the job' 'other job job job other job' "$(<log)"
            expect 'one that fails stops it' 7 "$(status unladen compare --against 'exit 7' -- true)""#,
        )
        .says("the alternative")
        .says("run 1 of --against failed");
        assert_eq!(sh.json("result")["against"], true);
    }
}
