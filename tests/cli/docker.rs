//! unladen as the entrypoint of a container with Docker's default settings.

use crate::harness::Need::{Docker, Tool};
use crate::harness::cases;

/// Makes an image of unladen, its libraries and busybox, and defines `entrypoint`.
pub const IMAGE: &str = r#"
    mkdir -p root/{bin,etc}; mkdir -m 1777 root/tmp; cp ../bin/unladen $(command -v busybox) root/bin
    for applet in sh sleep sync id test; do ln -s busybox root/bin/$applet; done
    (ldd root/bin/{unladen,busybox} | grep -oP '\s\K/\S+' || :) | xargs -r cp --parents -t root
    echo 'builder:x:1234:1234::/tmp:/bin/sh' >root/etc/passwd
    image=$(tar -C root -c . | docker import -c 'ENTRYPOINT ["/bin/unladen", "run"]' -)
    trap 'docker rmi -f $image >/dev/null' EXIT
    entrypoint() { docker run --rm --network none $image "$@"; }
"#;

cases! {
    #[needs(Docker, Tool("busybox"))]
    fn remedies_work_for_root_and_for_another_user(sh: &Shell) {
        let job = r#"--fast --nofile 3000:4096 --short-sweeps=sh --report - -- sh -c '
            echo >/tmp/f; sync /tmp/f; ulimit -Sn >&2; ulimit -Sn $(ulimit -Hn); id -u >&2
            busybox grep "open files" /proc/self/limits | busybox tr -s " " >&2'"#;
        sh.passes(&format!("{IMAGE} entrypoint {job} >root.json; entrypoint --user builder {job} >user.json"))
            .says("no_new_privs")
            .says("1024\n0\nMax open files 4096 4096")
            .says("1024\n1234\nMax open files 4096 4096");
        for report in ["root.json", "user.json"] {
            assert_eq!(sh.json(report)["flushes"]["skipped"], 1, "{report}");
        }
    }

    #[needs(Docker, Tool("busybox"))]
    fn jobs_on_the_default_scratch_may_write_more_than_there_is_memory(sh: &Shell) {
        sh.passes(&format!(
            r#"{IMAGE} mkdir volume
            docker run --rm --network none -m 128m --memory-swap 128m --cap-add SYS_ADMIN --security-opt apparmor=unconfined \
                -v $PWD/volume:/v $image -- sh -c 'for n in 1 2 3; do
                    (unladen run --scratch /v -- busybox dd if=/dev/zero of=/v/f bs=1M count=100; echo $?) &
                done; wait' >statuses
            expect 'all three jobs succeed' '0 0 0' "$(<statuses)"
            expect 'nothing is left in the volume' '' "$(ls -A volume)""#
        ));
    }

    #[needs(Docker, Tool("busybox"))]
    fn what_the_job_flushed_and_then_removed_is_no_error(sh: &Shell) {
        let job = "sh -c 'busybox mkdir /tmp/d; echo >/tmp/d/f; sync /tmp/d/f /tmp/d; busybox rm -r /tmp/d'";
        sh.prints(&format!("{IMAGE} status entrypoint -q --fast -- {job} 2>&1"), "0");
    }

    #[needs(Docker, Tool("busybox"))]
    fn it_is_a_good_pid_1(sh: &Shell) {
        sh.passes(
            &format!(r#"{IMAGE}
            expect "the status is the job's" 9 "$(status entrypoint --fast -- sh -c 'exit 9')"
            # This ends only once the orphan is reaped.
            entrypoint --flush drop -- sh -c '(true & echo $! >/pid); read p </pid; while test -e /proc/$p; do sleep 0.1; done'
            box=$(docker run -d --network none $image --fast -- sh -c 'trap "echo stopping; exit 5" TERM; echo up; sleep 600 & wait')
            expect 'the job starts' up "$(await eval 'docker logs $box 2>&1 | grep -x up')"
            docker stop -t 60 $box >/dev/null
            expect 'docker stop reaches it' stopping "$(docker logs --tail 1 $box)"
            expect "its status is the container's" 5 "$(docker wait $box)"
            docker rm $box >/dev/null"#),
        );
    }

    #[needs(Docker, Tool("busybox"))]
    fn a_scratch_is_refused_with_the_way_out(sh: &Shell) {
        sh.passes(
            &format!(r#"{IMAGE}
            expect 'a run is refused' 125 "$(status entrypoint --scratch /tmp -- id -u)"
            expect 'so is a dry run' 125 "$(status entrypoint --scratch /tmp --dry-run | tail -n1)""#),
        )
        .says("--cap-add SYS_ADMIN");
    }
}
