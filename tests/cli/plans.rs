//! `--plan`, `--dry-run` and `--report`.

use crate::harness::cases;
use crate::scratch::USER;

cases! {
    fn a_plan_file_applies_and_flags_win(sh: &Shell) {
        sh.passes(
            r#"printf '\xef\xbb\xbfnofile = "100:200"\r\n\r\nclose-fds = true\r\n' >plan.toml
            job='ulimit -n; test -e /dev/stdin -a ! -e /proc/$$/fd/7'
            expect 'the file applies' 100 "$(unladen run --plan plan.toml -- sh -c "$job" 7<.)"
            expect 'a flag wins' 150 "$(unladen run --plan plan.toml --nofile 150 -- sh -c "$job" 7<.)""#,
        );
    }

    fn a_wrong_plan_file_gets_its_line_and_the_nearest_key(sh: &Shell) {
        sh.passes(r#"printf 'fast = true\n\nshort_sweep = true\n' >plan.toml"#);
        sh.refuses("unladen run --plan plan.toml").says("plan.toml, line 3").says("\"short-sweeps\"");
        sh.refuses("unladen run --plan absent.toml").says("absent.toml");
        sh.refuses("unladen run --plan /dev/zero").says("over 1 MiB");
    }

    #[needs(USER)]
    fn the_plan_file_in_the_docs_is_valid(sh: &Shell) {
        sh.prints(
            r#"sed -n '/^```toml/,/^```$/{/```/!p}' $PROJECT/docs/run.md >plan.toml; mkdir build
            unladen run --plan plan.toml -- sh -c 'mkdir build/out; touch build/junk'; ls build"#,
            "out",
        );
    }

    #[needs(USER)]
    fn a_dry_run_describes_and_does_nothing(sh: &Shell) {
        sh.passes(
            r#"mkdir s
            unladen run --dry-run --fast --nofile 99:100 --scratch s,size=1.5g --keep s/out --report report -- touch ran >&2
            expect 'there is no job and no report' s "$(ls -A)"
            expect 'nor a store' '' "$(ls -A s)""#,
        )
        .says("disk scratch of 1.5G")
        .says("99:100")
        .says("defer flushes")
        .says("sweeps of rpm");
    }

    fn a_dry_run_lists_everything_that_is_not_allowed(sh: &Shell) {
        sh.prints("status ordinary prlimit -n99 unladen run --dry-run --user root --nofile 200 --scratch absent | tail -n1", "125")
            .says("--user needs root")
            .says("hard limit of 99")
            .says("absent");
    }

    fn a_report_is_checked_first_and_written_last(sh: &Shell) {
        sh.refuses("unladen run --report absent/report").says("absent/report");
        sh.passes(
            r#"echo precious >victim
            expect "the status is the job's" 143 \
                "$(status unladen run --report report -- sh -c 'seen=$(ls); echo $seen >seen; ln -s victim report; kill $$')"
            expect 'the job finds no report' victim "$(<seen)"
            expect 'its link is not followed' precious "$(cat victim)""#,
        );
        assert_eq!(sh.json("report")["exit"]["signal"], 15);
        sh.passes("unladen run --report report -- rm report");
        assert_eq!(sh.json("report")["exit"]["code"], 0);
        sh.passes("unladen run --report report -- mv report moved; test -s report");
        sh.passes(
            r#"expect 'a job that cannot start' 127 "$(status unladen run --report report -- ./absent)"
            expect 'leaves no stale report' 0 "$(wc -c <report)""#,
        );
    }

    fn names_in_messages_stay_text(sh: &Shell) {
        sh.refuses(r"unladen run --scratch $'a\nunladen: \e[2J'").says(r"a\nunladen: \u{1b}[2J");
    }
}
