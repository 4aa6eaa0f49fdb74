//! Weighing what is running already, and following a job into its containers.

use super::{PERF, finding, time};
use crate::docker::IMAGE;
use crate::harness::Need::{Docker, Root, Tool};
use crate::harness::cases;

cases! {
    fn a_process_is_weighed_until_it_ends_or_the_time_is_up_or_ctrl_c(sh: &Shell) {
        sh.passes("sh -c 'sleep 1; sleep 1; :' & unladen weigh --pid $! --json report");
        assert!(time(sh, "sleep", "sleep") > 1.0 && sh.json("report")["exit"]["code"].is_null());
        sh.passes(
            r#"sleep 600 & job=$!
            unladen weigh --pid $job --duration 0.5S --json report
            set -m; unladen weigh --pid $job --json interrupted 2>said & await test -s said; kill -INT $!; wait $!
            expect 'the job goes on' 0 "$(status kill $job)""#,
        );
        assert!(time(sh, "sleep", "sleep") > 0.4 && sh.json("interrupted")["time"].is_array());
    }

    #[needs(PERF)]
    fn the_counts_of_a_running_job_are_exact_from_then_on(sh: &Shell) {
        sh.passes(
            "mkfifo go; sh -c 'read _ <go; sync .; sync .; sleep 0.1' & job=$!
            unladen weigh --pid $job --json report 2>said & await test -s said; echo >go; wait $!",
        );
        assert_eq!(finding(sh, "flush", "sync")["count"], 2);
    }

    #[needs(Root)]
    fn what_cannot_be_weighed_is_named_with_the_reason(sh: &Shell) {
        for (command, reason) in [
            ("true & wait; unladen weigh --pid $!", "there is none"),
            ("ordinary unladen weigh --pid $$", "another user's"),
            ("unladen weigh --cgroup /no/such/group", "/no/such/group"),
            ("unladen weigh --pid $$ -- true", "cannot be used with"),
            ("unladen weigh --duration 1 -- true", "cannot be used with"),
            ("unladen weigh --pid $$ --duration soon", "not a duration"),
        ] {
            sh.prints(&format!("status eval '{command}'"), "125").says(reason);
        }
    }

    #[needs(Root, Docker, Tool("busybox"))]
    fn a_container_is_found_by_its_name_or_its_group(sh: &Shell) {
        sh.passes(&format!(
            r#"{IMAGE}
            id=$(docker run -d --rm --network none --entrypoint sleep $image 60)
            group=$(grep -m1 -oP ":\K/.*$id.*" /proc/$(docker inspect -f '{{{{.State.Pid}}}}' $id)/cgroup)
            unladen weigh --container $id --duration 0.5 --json report
            unladen weigh --cgroup $group --duration 0.5 --json by-group
            docker rm -f $id >/dev/null
            expect 'one that is gone is refused' 125 "$(status unladen weigh --container $id)""#
        ));
        assert!(time(sh, "sleep", "sleep") > 0.4);
        assert_eq!(sh.json("by-group")["time"][0]["program"], "sleep");
    }

    #[needs(Tool("perl"))]
    fn a_title_that_a_program_gives_itself_is_not_recorded(sh: &Shell) {
        sh.passes(
            r#"perl -e '$0 = "up:$ARGV[0]"; sleep 20' hunter2 &
            await grep -q ^up: /proc/$!/comm
            unladen weigh --pid $! --duration 0.3s --json report --html page --trace trace 2>said; kill $!
            expect 'the secret' 1 "$(status grep -l hunter2 report page trace said)""#,
        );
        assert_eq!(sh.json("report")["time"][0]["program"], "perl");
    }

    #[needs(Root, Docker, Tool("busybox"))]
    fn docker_run_is_followed_into_its_container(sh: &Shell) {
        sh.passes(&format!(
            "{IMAGE} unladen weigh --json report -- docker run --rm --network none --entrypoint '' $image sleep 2"
        ));
        assert!(time(sh, "sleep", "sleep") > 1.0, "{:#}", sh.json("report"));
    }
}
