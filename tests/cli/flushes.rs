//! `--flush` and `--keep-flush`. On a failing disk only a skipped flush can succeed.

use serde_json::json;

use crate::harness::Need::{self, LoopDevices, Other, Root, Tool};
use crate::harness::{PYTHON, cases};

pub const STATIC_C: Need = Other("a static C library", "cc -static -o /dev/null $FIXTURES/probe.c");
pub const C_32_BIT: Need =
    Other("32-bit programs", "cc -m32 -static -o p $FIXTURES/probe.c; ./p limit; rm p");
pub const BUILD_GO: &str = "GOCACHE=$PWD/cache CGO_ENABLED=0 go build -o probe $FIXTURES/probe.go";

/// Expects `./probe` to have been built.
fn assert_skipped_in_a_chroot(
    sh: &crate::harness::Shell,
    arguments: &str,
    real: &str,
    skipped: &str,
) {
    // Where flushes are skipped the final one fails, and with it the run.
    for (mode, expected, status) in
        [("keep", real, 0), ("defer", skipped, 125), ("drop", skipped, 125)]
    {
        let script = format!(
            r#"mkdir {mode}
            cp probe {mode}
            cd {mode}
            failing_disk d
            status unladen run --flush {mode} -- chroot . /probe {arguments} >said
            expect 'the outcome of each flush' '{expected}' "$(head -n -1 said)"
            expect 'the status of the run' {status} "$(tail -n1 said)""#
        );
        sh.passes(&script);
    }
}

cases! {
    #[needs(Root, LoopDevices, STATIC_C)]
    fn a_static_program_in_a_chroot_skips_every_kind_of_flush(sh: &Shell) {
        sh.passes("cc -static -o probe $FIXTURES/probe.c");
        assert_skipped_in_a_chroot(sh, "flush d/f", "failed failed failed failed", "ok ok ok ok");
    }

    #[needs(Root, LoopDevices, C_32_BIT)]
    fn so_does_a_32_bit_program(sh: &Shell) {
        sh.passes("cc -m32 -static -o probe $FIXTURES/probe.c");
        assert_skipped_in_a_chroot(sh, "flush d/f", "failed failed failed failed", "ok ok ok ok");
    }

    #[needs(Root, LoopDevices, Tool("go"))]
    fn so_does_a_go_program(sh: &Shell) {
        sh.passes(BUILD_GO);
        assert_skipped_in_a_chroot(sh, "d/f", "false", "true");
    }

    #[needs(PYTHON)]
    fn deferred_flushes_have_exactly_the_kernels_errors(sh: &Shell) {
        sh.passes(
            r#"python3 $FIXTURES/flush_errors.py >real
            expect 'the kernel refuses closed descriptors' 6 "$(grep -c 'closed.* EBADF' real)"
            unladen run --flush defer -- python3 $FIXTURES/flush_errors.py | diff real -"#,
        );
    }

    #[needs(Other("CPython's test suite", "python3 -c 'import test.test_os'"))]
    fn cpythons_bad_descriptor_tests_pass_under_defer_and_not_under_drop(sh: &Shell) {
        let suite = "python3 -m unittest test.test_os.TestInvalidFD";
        sh.passes(&format!("unladen run --fast -- {suite}")).says("\nOK");
        sh.prints(&format!("status unladen run --flush drop -- {suite}"), "1").says("test_fsync");
    }

    #[needs(Root, LoopDevices)]
    fn the_data_is_on_disk_when_unladen_exits(sh: &Shell) {
        for (name, plan, job) in [
            ("a", "--flush defer", "echo data | dd of=a/f conv=fsync status=none"),
            ("b", "--flush defer", "echo data >b/f; sync"),
            ("e", "--fast", "echo data >e/f; sync -f e"),
            ("g", "--fast", "echo data >g/t; sync g/t; mv g/t g/f; sync g"),
            ("h", "--fast", "echo da >h/f; sync h/f; sleep 1.5; echo data >h/f; sync h/f"),
            ("c", "--flush drop", "echo data >c/f"),
            ("d", "--flush defer", "unshare -m sh -c \"echo data >d/f; sync d/f d\""),
        ] {
            sh.prints(&format!("disk {name}; unladen run {plan} -- sh -c '{job}'; on_disk {name} f"), "data");
        }
    }

    #[needs(Root, LoopDevices)]
    fn a_failed_final_flush_fails_the_run(sh: &Shell) {
        for mode in ["defer", "drop"] {
            let script = format!(
                r#"failing_disk {mode}
                expect 'the run fails' 125 "$(status unladen run --flush {mode} -- bash -c 'flush {mode}/f >flushed')"
                expect "the job's own flush was skipped" ok "$(<flushed)""#
            );
            sh.passes(&script).says("final flush").says(&format!("work/{mode}"));
        }
    }

    #[needs(Root, LoopDevices)]
    fn a_write_error_under_an_overlay_fails_the_run_even_if_another_program_saw_it_first(sh: &Shell) {
        sh.passes(
            r#"failing_disk d
            mkdir lower o
            mount -t overlay -o lowerdir=lower,upperdir=d/a,workdir=d/b o o
            mkfifo go
            expect 'the run fails' 125 "$(status unladen run --fast -- bash -c 'flush o/f >flushed; cat go')" &
            exec 7>go
            expect 'another program sees the error first' 1 "$(status sync -f d 2>/dev/null)"
            exec 7>&-
            wait $!
            expect "the job's own flush was skipped" ok "$(<flushed)""#,
        )
        .says("work/o/f failed");
    }

    #[needs(Root, LoopDevices, PYTHON)]
    fn a_file_that_gets_its_name_after_its_flush_is_flushed(sh: &Shell) {
        let job = "import os, time; f = os.open('d', os.O_TMPFILE | os.O_RDWR); os.write(f, b'data'); os.fsync(f)\n\
            time.sleep(0.3); os.link(str(f), 'd/f', src_dir_fd=os.open('/proc/self/fd', 0))";
        sh.prints(&format!("failing_disk d; status unladen run --fast -- python3 -c \"{job}\""), "125").says("final flush");
    }

    #[needs(Root, LoopDevices)]
    fn a_job_does_not_get_another_programs_errors(sh: &Shell) {
        for outer in ["", "unladen run --fast --"] {
            let script = format!(
                r#"cd $(mktemp -d -p .)
                failing_disk e
                head -c 64k /dev/zero >e/other
                cd e
                expect 'the job and the run succeed' ok "$({outer} unladen run --fast -- bash -c 'flush ../f')""#
            );
            sh.passes(&script);
        }
    }

    #[needs(Tool("strace"))]
    fn only_what_was_skipped_is_flushed(sh: &Shell) {
        sh.passes(
            r#"run='strace -fy -o trace -e status=successful -e trace=sync,syncfs,fsync unladen run -q --fast --'
            flushed() { { grep -oP '\w*sync\w*\(\K[^)]*' trace || [ $? = 1 ]; } | sed 's|.*/||; s/^$/everything/' | sort -u; }
            $run sh -c 'echo data >f'
            expect 'a job that never flushes gets no flush' '' "$(flushed)"
            $run sh -c 'echo data | tee f >g; sync g'
            expect 'only the file that it flushed gets one' 'g>' "$(flushed)""#,
        );
    }

    #[needs(Root, LoopDevices)]
    fn a_job_can_unmount_or_remount_what_it_flushed(sh: &Shell) {
        sh.passes(
            r#"disk d
            mkdir bound
            unladen run --fast -- bash -ec '
                mount --bind d bound
                expect "a flush before unmounting a bind mount" ok "$(flush bound/f)"
                umount bound
                expect "a flush before remounting" ok "$(flush d/g)"
                rm d/g
                mount -o remount,ro d
                mount -o remount,rw d
                expect "a flush before unmounting the disk" ok "$(flush d/f)"
                umount d
                touch checked'
            test -e checked"#,
        )
        .is_silent();
        sh.passes(
            r#"failing_disk e
            expect 'unmounting hides no error' 125 "$(status unladen run --fast -- bash -ec 'flush e/f >flushed; umount e')"
            expect "the job's own flush was skipped" ok "$(<flushed)""#,
        );
    }

    #[needs(Root, LoopDevices)]
    fn what_the_job_deletes_does_not_fill_its_disk(sh: &Shell) {
        sh.passes(
            "disk d; mount -o remount,size=80M d.image; unladen run --fast -- bash -ec '
                for size in 40M $(yes 1M | head -n 100) 40M; do
                    dd if=/dev/zero of=d/f bs=$size count=1 conv=fsync status=none; rm d/f
                done
                for _ in 1 2 3; do echo >d/f; sync d/f; fallocate -l 40M d/f; rm d/f; done'",
        )
        .is_silent();
    }

    #[needs(PYTHON)]
    fn a_flushed_file_can_be_run_and_locked_and_keeps_its_lease(sh: &Shell) {
        sh.prints(
            r#"unladen run -q --fast -- bash -ec '
                flock program dd if=/bin/true of=program conv=fsync status=none; chmod +x program; ./program; flock -n program true
                python3 -c "import fcntl, os; f = open(\"f\", \"w\"); fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_WRLCK); os.fsync(f); print(fcntl.fcntl(f, fcntl.F_GETLEASE))"'"#,
            "1",
        );
    }

    #[needs(PYTHON)]
    fn beyond_what_can_be_held_open_flushes_are_real(sh: &Shell) {
        let job = "import os; [os.fsync(open(f'f{n}', 'w')) for n in range(500)]";
        sh.passes(&format!("prlimit -n80:80 unladen run -q --fast --report report -- python3 -c \"{job}\"")).is_silent();
        let flushes = &sh.json("report")["flushes"];
        let [skipped, kept] = ["skipped", "kept"].map(|key| flushes[key].as_u64().unwrap());
        assert!(skipped >= 16 && kept > 0 && skipped + kept == 500, "{flushes}");
    }

    #[needs(Root, LoopDevices)]
    fn flushes_are_real_on_an_image_that_was_mounted_before_the_job(sh: &Shell) {
        for (name, flush) in [("a", "sync"), ("b", "sync -f b"), ("c", "sync c/f c")] {
            let job = format!("echo data >{name}/f; {flush}; on_disk {name} f");
            sh.prints(&format!("image_disk {name}; export -f on_disk; unladen run --fast -- bash -c '{job}'"), "data");
        }
        sh.prints(
            "failing_disk d image_disk; mkdir lower o; mount -t overlay -o lowerdir=lower,upperdir=$PWD/d/a,workdir=$PWD/d/b o o
            unladen run --fast -- bash -c 'flush o/f'",
            "failed",
        );
    }

    #[needs(Root, LoopDevices, PYTHON)]
    fn msync_is_skipped_and_made_up_for(sh: &Shell) {
        sh.passes(
            r#"failing_disk d
            status unladen run --fast -- python3 $FIXTURES/mapped_flushes.py flush d/f >said
            expect "the job's msync is skipped" ok "$(head -n -1 said)"
            expect 'the final flush fails the run' 125 "$(tail -n1 said)""#,
        )
        .says("work/d/f failed");
    }

    #[needs(PYTHON)]
    fn msync_keeps_its_errors_and_still_moves_the_files_time(sh: &Shell) {
        let run = "unladen run -q --fast --report report -- python3 $FIXTURES/mapped_flushes.py";
        sh.prints(
            &format!("{run} errors f"),
            "whole ok
            unaligned EINVAL
            both EINVAL
            unmapped ENOMEM
            invalidate ok
            locked EBUSY
            gap ENOMEM",
        );
        assert_eq!(sh.json("report")["flushes"]["skipped"], 2);
        sh.passes(
            &format!(r#"{run} times g >moved
            expect 'each msync after a write moves the time' 'True True True' "$(cut -d' ' -f1-3 moved)"
            expect 'one after no write does not' False "$(cut -d' ' -f4- moved)""#),
        );
    }

    #[needs(Root, LoopDevices)]
    fn flushes_are_real_on_a_disk_that_the_job_mounted(sh: &Shell) {
        sh.passes(
            r#"export -f disk image_disk failing_disk on_disk
            unladen run --fast -- bash -ec '
                failing_disk a
                expect "fsync is real" failed "$(flush a/f)"
                disk b
                echo data >b/f
                sync
                expect "sync is real" data "$(on_disk b f)"
                touch checked'
            test -e checked"#,
        );
    }

    #[needs(Root, LoopDevices)]
    fn flushes_under_a_kept_path_are_real_by_any_route(sh: &Shell) {
        sh.passes(
            r#"failing_disk d
            ln -s d/a link
            mkdir bound private
            mount --bind d/a bound
            cat >job <<'END'
            expect 'skipped in another directory' ok "$(flush d/b/1)"
            expect 'skipped for a name that only begins alike' ok "$(flush d/ab)"
            expect 'real in the kept directory' failed "$(flush d/a/1)"
            expect 'real through a bind mount' failed "$(flush bound/2)"
            unshare -m bash -ec '
                mount --bind d/a private
                expect "real through a private mount" failed "$(flush private/3)"
                expect "skipped elsewhere in that namespace" ok "$(flush d/b/2)"'
END
            expect 'the final flush fails the run' 125 \
                "$(status unladen run --flush defer --keep-flush link --report report -- bash -e job)""#,
        );
        let flushes = &sh.json("report")["flushes"];
        assert_eq!((&flushes["skipped"], &flushes["kept"]), (&json!(3), &json!(3)));
    }

    #[needs(Root, LoopDevices)]
    fn a_surviving_daemon_gets_real_flushes(sh: &Shell) {
        sh.prints(
            r#"failing_disk d; mkfifo go
            unladen run --flush defer -- bash -c '(cat go; flush d/f; touch done) >log 2>&1 &'
            echo >go; await test -e done; cat log"#,
            "failed",
        )
        .is_silent();
    }

    fn drop_names_the_survivors(sh: &Shell) {
        sh.prints(
            r#"mkfifo go; unladen run -q --flush drop --report report -- bash -c \
                'setsid cat go & echo $! >pid; await grep -q cat /proc/$!/comm' 2>said
            echo >go; grep -c "cat (pid $(<pid))" said"#,
            "1",
        );
        assert_eq!(sh.json("report")["survivors"][0]["program"], "cat");
        sh.passes("unladen run -q --flush drop -- true").is_silent();
        sh.passes("unladen compare --runs 1 --flush drop -- setsid -f sleep 2").says("outlive the job");
    }

    #[needs(Tool("sqlite3"))]
    fn the_report_counts_the_flushes_of_a_real_database(sh: &Shell) {
        sh.prints(
            r#"(echo 'create table t (n);'; seq -f 'insert into t values (%g);' 50) |
                unladen run --fast --report report -- sqlite3 db
            sqlite3 db 'select sum(n) from t'"#,
            "1275",
        );
        let report = sh.json("report");
        assert_eq!((&report["schema"], &report["exit"]["code"]), (&json!(1), &json!(0)));
        assert!(report["flushes"]["skipped"].as_u64().unwrap() >= 100, "{report}");
        assert_eq!(report["flushes"]["kept"], 0);
    }

    #[needs(Root)]
    fn it_works_in_a_chroot_without_proc(sh: &Shell) {
        sh.passes(
            r#"mkdir root; cp ../bin/unladen root
            for file in $(ldd root/unladen /bin/sync | grep -o '/[^ :]*' | grep -v ^/unladen); do
                cp --parents "$file" root
            done
            chroot root /unladen run --fast --report /report -- /bin/sync /unladen"#,
        );
        assert_eq!(sh.json("root/report")["flushes"]["skipped"], 1);
    }
}
