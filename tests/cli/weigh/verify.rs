//! `--write-plan`, `--prepare` and `--verify`.

use super::PERF;
use crate::harness::cases;
use crate::sweeps::ROOM;

/// Writes `job`, which sweeps for a long time unless it hears a small limit.
const SWEEPING: &str = r#"
    ulimit -n 4096
    cat >job <<'END'
#!/bin/bash
echo run >>log; limit=$(ulimit -n)
for pass in {1..20}; do for ((n = 300; n < limit; n++)); do exec {n}>&-; done; done
END
    chmod +x job"#;

cases! {
    #[needs(PERF, ROOM)]
    fn the_report_ends_with_the_line_that_the_saved_plan_stands_for(sh: &Shell) {
        sh.prints(
            &format!(
                "{SWEEPING}; unladen weigh --write-plan plan --json report -- ./job 2>said; tail -n1 said
                diff <(unladen run --plan plan --dry-run) <(unladen run --short-sweeps=job --dry-run)"
            ),
            "unladen run --short-sweeps=job -- ./job",
        );
        assert_eq!(sh.json("report")["run"], "unladen run --short-sweeps=job -- ./job");
    }

    fn an_old_plan_outlives_a_job_that_never_starts_and_an_empty_one_can_be_run(sh: &Shell) {
        sh.prints("echo old >plan; status unladen weigh --write-plan plan -- ./absent; cat plan", "127 old");
        sh.prints("status unladen weigh --write-plan plan -- false; cat plan", "1 old").says("the earlier plan stays");
        sh.prints("status unladen weigh --write-plan first -- false; grep -c schema first", "1 1");
        sh.prints("unladen weigh --verify --write-plan plan -- true; unladen run --plan plan -- echo ran", "ran")
            .says("nothing to verify");
    }

    #[needs(PERF, ROOM)]
    fn the_measured_saving_stands_beside_the_estimate(sh: &Shell) {
        sh.prints(
            &format!(
                "{SWEEPING}; unladen weigh --verify --runs 2 --prepare 'echo prepare >>log' --json report -- ./job 2>said
                cat log; tail -n2 said | grep -c 'Estimated saving: .* Measured: '"
            ),
            &("prepare run ".repeat(5) + "1"),
        );
        assert_eq!(sh.json("report")["comparison"]["planned_runs_seconds"].as_array().unwrap().len(), 2);
    }

    #[needs(PERF, ROOM)]
    fn a_job_that_cannot_be_repeated_fails_the_verification_and_keeps_its_report(sh: &Shell) {
        let script = format!("{SWEEPING}; echo 'mkdir once || exit 9' >>job; status unladen weigh --verify --json report -- ./job");
        sh.prints(&script, "9").says("nothing was compared");
        let report = sh.json("report");
        assert!(report["exit"]["code"] == 0 && report["comparison"].is_null() && report["run"].is_string());
    }

    #[needs(PERF, ROOM)]
    fn later_runs_that_do_other_work_verify_nothing(sh: &Shell) {
        let script = format!("{SWEEPING}; echo sleep 3 >>job; unladen weigh --verify --runs 3 --json report -- bash <job");
        sh.prints(&script, "").says("nothing was verified").says("--short-sweeps=bash -- bash");
        assert!(sh.json("report")["comparison"].is_null());
    }

    #[needs(PERF, ROOM)]
    fn ctrl_c_during_the_verification_keeps_the_report(sh: &Shell) {
        sh.prints(
            &format!(
                "{SWEEPING}; echo 'mkdir once || {{ echo $$ >pid; exec sleep 600; }}' >>job
                set -m; unladen weigh --verify --json report -- ./job &
                await asleep pid; kill -INT -- -$!; status wait $!"
            ),
            "130",
        );
        assert_eq!(sh.json("report")["findings"][0]["kind"], "sweep");
    }

    fn a_failed_preparation_or_a_stray_option_starts_no_job(sh: &Shell) {
        sh.refuses("unladen weigh --prepare false").says("--prepare failed");
        sh.refuses("unladen weigh --runs 3").says("--verify");
    }
}
