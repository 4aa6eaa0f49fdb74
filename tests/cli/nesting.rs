//! `run` inside `run`.

use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::cases;
use crate::scratch::USER;

cases! {
    #[needs(USER)]
    fn every_pair_of_common_plans_works(sh: &Shell) {
        let plans = ["", "--fast", "--flush defer", "--flush drop", "--scratch s", "--fast --scratch s"];
        sh.passes("mkdir -m 777 s");
        for (outer, inner) in plans.iter().flat_map(|outer| plans.map(|inner| (outer, inner))) {
            sh.passes(&format!(
                r#"for who in '' ordinary; do
                    status $who unladen run {outer} -- unladen run {inner} -- bash -c 'flush s/f; rm s/f; exit 7' >said
                    expect "the $who job can flush" ok "$(head -n -1 said)"
                    expect 'its status comes through both' 7 "$(tail -n1 said)"
                done"#
            ));
        }
    }

    #[needs(Root, LoopDevices)]
    fn the_inner_final_flush_is_real(sh: &Shell) {
        for outer in ["defer", "drop"] {
            sh.passes(&format!(
                r#"failing_disk {outer}
                rm -f flushed inner
                unladen run --flush {outer} -- bash -c 'status unladen run --fast -- bash -c "flush {outer}/f >flushed" >inner' || :
                expect "the job's own flush is skipped" ok "$(<flushed)"
                expect 'the inner run fails' 125 "$(<inner)""#
            ));
        }
    }

    #[needs(USER)]
    fn what_the_outer_run_rules_out_is_an_error(sh: &Shell) {
        sh.passes("mkdir s");
        // No variable carries the outer plan, so clearing the environment hides nothing.
        let nested = |outer, inner| format!("unladen run -q {outer} -- env -i ../bin/unladen run {inner}");
        for outer in ["--fast", "--flush drop"] {
            sh.refuses(&nested(outer, "--flush keep")).says("real flushes");
            sh.refuses(&nested(outer, "--flush defer --keep-flush db")).says("cannot be durable");
            sh.refuses(&nested(outer, "--scratch s --keep s/out")).says("cannot be durable");
        }
        sh.refuses(&nested("--scratch s", "--scratch s --keep s/out")).says("outer run's scratch");
        sh.refuses(&nested("--fast", "--short-sweeps=tool")).says("sweeps of tool");
        sh.refuses(&nested("--short-sweeps", "--flush defer")).says("--flush defer to the outer");
    }

    #[needs(Tool("cc"))]
    fn fast_goes_on_under_another_programs_filter(sh: &Shell) {
        sh.passes("cc -o filtered $FIXTURES/filtered.c");
        for (filter, cause) in [("drop", "drops every flush"), ("listen", "another program's seccomp supervisor")] {
            sh.prints(&format!("./filtered {filter} unladen run --fast -- bash -c 'flush f'"), "ok").says(cause);
            sh.refuses(&format!("./filtered {filter} unladen run --flush defer")).says(cause);
        }
        sh.prints("status unladen run -q --fast -- ./filtered listen true", "1").says("filtered could not start a seccomp supervisor");
    }

    fn compare_warns_of_an_outer_run(sh: &Shell) {
        sh.passes("unladen run --fast -- unladen compare --runs 1 --fast -- true").says("both sides");
    }

    #[needs(USER)]
    fn keep_works_where_the_outer_run_keeps_flushes(sh: &Shell) {
        let inner = "unladen run --scratch s --keep s/out -- touch s/out";
        sh.prints(&format!("mkdir s; unladen run --fast --keep-flush s -- {inner}; ls s"), "out");
    }
}
