//! `--keep` and `--keep-on-failure`.

use serde_json::json;

use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::cases;
use crate::scratch::{USER, on_each_store};

const REPLACED: &str = r#"
    mkdir -p s/out/stale; echo old >s/file; echo old >s/other
    unladen run -q --scratch s,$store --keep s/out --keep s/out/a --keep s/file --keep s/new/deep/f -- sh -ec '
        cd s; rm -r out; mkdir -p out/locked new/deep; echo new | tee file other new/deep/f new/junk >out/a
        ln out/a out/b; ln -f file out/c; ln -s /nowhere out/link; mkfifo -m 666 out/fifo
        truncate -s 1G out/sparse; echo x | dd of=out/sparse bs=1M seek=500 conv=notrunc status=none
        touch -d @1000 out/locked/f out/locked; chmod 4751 out/a; chmod 555 out/locked'
    cd s; ls -A . new out; cat file other new/deep/f; cd out
    stat -c '%a %h' a c fifo; stat -c '%a %Y' locked; readlink link; [ a -ef b ]; [ c -ef ../file ]
    stat -c %s sparse; [ $(stat -c %b sparse) -lt 100 ]; tr -d '\0' <sparse; chmod 755 locked"#;
const REPLACED_PRINTS: &str = ".: file new other out  new: deep  out: a b c fifo link locked sparse
    new old new  4751 2 644 2 666 1  555 1000  /nowhere  1073741824 x";

const HELD: &str = r#"
    mkdir s; run="unladen run -q --scratch s,$store --keep-on-failure --"
    $run touch s/f
    status $run sh -c 'echo evidence >s/f; exit 3' 2>&1 | cat >said; tail -n1 said
    held=$(grep -oP 'held at \K\S+' said); cat $held/f; ls s
    $(grep -o 'kill [0-9]*' said); await test ! -e $held"#;

/// Releases the scratch that the report names.
const RELEASE: &str = r#"kill $(grep -oP '"pid": \K\d+' report)"#;

cases! {
    #[needs(Root, LoopDevices)]
    fn kept_paths_replace_the_old_ones_exactly_for_root(sh: &Shell) {
        on_each_store(sh, "", REPLACED, REPLACED_PRINTS);
    }

    #[needs(USER)]
    fn kept_paths_replace_the_old_ones_exactly_for_an_ordinary_user(sh: &Shell) {
        on_each_store(sh, "ordinary", REPLACED, REPLACED_PRINTS);
    }

    #[needs(Root, Tool("setcap"))]
    fn root_keeps_owners_devices_and_capabilities(sh: &Shell) {
        sh.prints(
            "mkdir s; unladen run --scratch s --keep s/out -- sh -ec '
                mkdir s/out; cd s/out; touch f; ln -s f l; mknod n c 1 3; chown -h 12:34 . f l n
                chmod 6755 f; setcap cap_net_raw+p f'
            cd s/out; stat -c '%u:%g %a' . f l; stat -c %t,%T n; getcap f",
            "12:34 755 12:34 6755 12:34 777 1,3 f cap_net_raw=p",
        )
        .is_silent();
    }

    #[needs(Root, LoopDevices)]
    fn what_is_kept_is_on_disk_even_after_a_failure(sh: &Shell) {
        let job = "sh -c 'mkdir d/out; echo log >d/out/f; exit 3'";
        sh.prints(&format!("disk d; status unladen run --scratch d --keep d/out -- {job}; on_disk d out/f"), "3 log");
    }

    #[needs(USER)]
    fn what_the_job_left_alone_stays_and_what_it_removed_goes(sh: &Shell) {
        sh.prints(
            "mkdir -p s/removed/d; echo old >s/untouched; inode=$(stat -c %i s/untouched)
            run='unladen run --scratch s --keep s/removed --keep s/untouched --'
            status $run sh -c 'rm -r s/removed; false'; ls -A s
            $run rm -r s/removed; ls -A s; cat s/*; [ $inode = $(stat -c %i s/untouched) ]",
            "1 removed untouched  untouched old",
        )
        .says("did not produce")
        .says("the real one is removed too");
    }

    #[needs(USER)]
    fn a_path_that_never_exists_is_an_error_and_the_others_are_kept(sh: &Shell) {
        for store in ["store=memory", "store=disk"] {
            let run = format!("rm -rf s; mkdir s; status unladen run --scratch s,{store} --report report");
            sh.prints(&format!("{run} --keep s/output --keep s/log -- mkdir s/out s/log; ls s"), "125 log")
                .says("s/output: the job did not make it")
                .says("held log, out;");
            assert!(sh.json("report")["held"].is_null());
            sh.prints(&format!("{run} --keep 's/*.deb' -- touch s/a.deb"), "125").says("not a pattern or a list");
            sh.prints(&format!("{run} --keep s/out -- sh -c 'exit 3'"), "3");
        }
    }

    #[needs(USER)]
    fn a_failed_killed_or_cramped_jobs_version_goes_beside_the_old_one(sh: &Shell) {
        for (end, status) in [("exit 3", 3), ("kill -KILL $$", 137), ("cat /dev/zero >s/big; :", 125)] {
            let script = format!(
                "rm -rf s; mkdir -p s/out; echo good >s/out/f; echo same >s/out/g
                status unladen run --scratch s,store=memory,size=1M --keep s/out --report report -- sh -c 'echo half >s/out/f; {end}'
                cat s/out/f s/out.failed-*/*"
            );
            sh.prints(&script, &format!("{status} good half same")).says("the job's version is at");
            let report = sh.json("report");
            assert!(report["held"].is_null() && report["kept"] == json!([]), "{report}");
            assert!(report["set_aside"][0].as_str().unwrap().contains("s/out.failed-"), "{report}");
        }
    }

    #[needs(USER)]
    fn a_path_is_removed_with_a_directory_that_the_job_made_again(sh: &Shell) {
        let script = "mkdir -p s/out; touch s/out/f
            unladen run -q --scratch s,$store --keep s/out/f -- sh -c 'rm -r s/out; mkdir s/out'; ls s/out";
        on_each_store(sh, "", script, "");
        on_each_store(sh, "ordinary", script, "");
    }

    #[needs(USER)]
    fn a_writer_that_the_job_did_not_wait_for_is_let_finish_and_a_daemon_is_not(sh: &Shell) {
        sh.prints(
            "mkdir -p s/out; unladen run -q --scratch s --keep s/out -- bash -c '
                sleep 600 >s/out/daemon.log & seq 3000000 > >(sleep 0.2; gzip -9 >s/out/log.gz)'
            zcat s/out/log.gz | tail -n1",
            "3000000",
        );
    }

    #[needs(USER)]
    fn a_cancelled_job_that_exits_with_0_replaces_nothing(sh: &Shell) {
        sh.prints(
            r#"mkdir s; echo good >s/out
            unladen run -q --scratch s --keep s/out -- sh -c 'trap "exit 0" TERM; echo half >s/out; touch up; sleep 600 & wait' &
            await test -e up; kill $!; status wait $!; cat s/out s/out.failed-*"#,
            "125 good half",
        )
        .says("told to end");
    }

    #[needs(USER)]
    fn only_the_latest_failed_versions_stay(sh: &Shell) {
        sh.prints(
            "mkdir s; touch s/out s/out.failed-mine s/out.failed-200001{10..21}T000000Z-abcd
            status unladen run -q --scratch s --keep s/out -- sh -c 'echo half >s/out; false'
            ls s | grep -c Z-; ls s | sed -n '2p;$p'",
            "1 10 out.failed-20000113T000000Z-abcd out.failed-mine",
        );
    }

    #[needs(USER)]
    fn of_jobs_that_keep_one_path_at_once_one_wins_and_no_result_is_lost(sh: &Shell) {
        for make in ["mkdir s/out; echo $0 >s/out/f", "echo $0 >s/out"] {
            let script = format!(
                "rm -rf s up.* go; mkdir s
                for n in 1 2 3 4; do
                    status unladen run -q --scratch s --keep s/out -- bash -c '{make}; touch up.$0; await test -e go' $n &
                done | sort &
                for n in 1 2 3 4; do await test -e up.$n; done; touch go; wait; grep -rh . s | sort"
            );
            sh.prints(&script, "0 125 125 125  1 2 3 4").says("another program changed it");
        }
    }

    #[needs(USER)]
    fn the_next_run_clears_what_a_killed_one_left_and_not_what_a_live_one_holds(sh: &Shell) {
        sh.prints(
                "mkdir -p s/d/out s/d/.unladen-keep-0123456789abcdef/half s/d/.unladen-keep-mine
                status unladen run -q --scratch s --keep s/d/out --keep s/typo --keep-on-failure --report report -- touch s/d/out/a
                unladen run -q --scratch s --keep s/d/new -- touch s/d/new; ls -A s/d | grep -c keep
                kill -KILL $(grep -oP '\"pid\": \\K\\d+' report); await gone $(grep -oP '\"pid\": \\K\\d+' report)
                unladen run -q --scratch s --keep s/d/new -- touch s/d/new; ls -A s/d",
            "125 2 .unladen-keep-mine new out",
        )
        .says("0123456789abcdef, which a killed run left");
    }

    #[needs(Root, LoopDevices)]
    fn a_write_error_under_an_overlay_is_not_taken_for_a_kept_result(sh: &Shell) {
        sh.prints(
            &format!(
                "failing_disk d; mkdir l o; mount -t overlay -o lowerdir=l,upperdir=d/a,workdir=d/b o o
                status unladen run --scratch o,store=memory --keep o/out --report report -- cp /bin/sh o/out; ls -A o; {RELEASE}"
            ),
            "125",
        )
        .says("cannot flush the copy");
    }

    #[needs(Root)]
    fn a_change_by_another_route_counts_as_produced(sh: &Shell) {
        sh.prints(
            "mkdir -p s/{a,b,c}; echo a >s/a/f; echo b >s/b/f; echo old >s/c/f; ln s/c/f s/link
            unladen run --scratch s --keep s/a/f -- sh -c 'rm -r s/a; mv s/b s/a'
            unladen run --scratch s --keep s/c -- sh -c 'echo new >s/link'
            cat s/a/f s/c/f; ln -f s/c/f s/link; unladen run --scratch s --keep s/b -- touch s/link",
            "b new",
        )
        .says("did not produce");
    }

    #[needs(Root)]
    fn if_it_cannot_be_copied_the_old_one_stays_and_the_scratch_is_held(sh: &Shell) {
        sh.prints(
            &format!(
                r#"mkdir s; mount -t tmpfs -o size=1M small s; echo old >s/out
                status unladen run --scratch s,store=memory --keep s/out --report report -- sh -c 'seq 500000 >s/out'
                ls -A s; cat s/out; tail -n1 $(grep -oP '"\K/proc/[^"]*' report)/out; {RELEASE}"#
            ),
            "125 out old 500000",
        )
        .says("No space left")
        .says("held at /proc/");
    }

    #[needs(USER)]
    fn no_symbolic_link_is_followed_at_either_end(sh: &Shell) {
        sh.prints(
            &format!(
                r#"mkdir -p s outside; echo secret >outside/f; ln -s ../outside/f s/final
                status unladen run --scratch s --keep s/d/f --report report -- ln -s ../outside s/d
                {RELEASE}
                unladen run --scratch s --keep s/final -- sh -c 'rm s/final; echo new >s/final'
                ls -A s; cat s/final outside/f; ln -s ../outside s/d"#
            ),
            "125 final new secret",
        )
        .says("d is a symbolic link");
        sh.refuses("unladen run --scratch s --keep s/d/f").says("symbolic link");
        sh.refuses("unladen run --scratch s --keep s/../outside").says("in no --scratch");
    }

    #[needs(Root)]
    fn a_link_that_appears_among_the_real_files_is_not_followed(sh: &Shell) {
        sh.prints(
            &format!(
                r#"mkdir s outside; mkfifo go
                status unladen run --scratch s --keep s/d/f --report report -- sh -c 'mkdir s/d; touch s/d/f; cat go' &
                exec 7>go; ln -s ../outside s/d; exec 7>&-; wait; ls outside; {RELEASE}"#
            ),
            "125",
        );
    }

    #[needs(Root)]
    fn with_user_the_copy_has_that_users_rights(sh: &Shell) {
        sh.prints(
            &format!(
                r#"mkdir -m 777 s s/open; mkdir s/closed; echo secret >s/open/secret; chmod 600 s/open/secret
                run='status unladen run --user 65534 --scratch s --report report'
                $run --keep s/out -- touch s/out; stat -c %u s/out
                $run --keep s/open -- touch s/open/new; ls s/open; {RELEASE}
                mkdir s/tools; chmod 777 s/tools; cp /bin/true s/tools; chmod 4755 s/tools/true
                $run --keep s/tools -- touch s/tools/new; stat -c '%u %a' s/tools/true"#
            ),
            "0 65534  125 secret  0 65534 755",
        )
        .says("secret: Permission denied")
        .says("lack their owner");
    }

    #[needs(Root)]
    fn a_tree_that_is_too_deep_or_holds_a_mount_is_not_kept(sh: &Shell) {
        let deep = "mkdir -p s/out/$(printf 'd/%.0s' $(seq 400))";
        let script = format!("mkdir s; status unladen run --scratch s --keep s/out --report report -- {deep}; ls -A s; {RELEASE}");
        sh.prints(&script, "125").says("s/out: it is more than 400 directories deep");
        sh.prints("mkdir -p s/out/m; mount -t tmpfs m s/out/m; status unladen run --scratch s --keep s/out -- echo", "125")
            .says("because of the mount at");
    }

    #[needs(USER)]
    fn a_directory_replaced_meanwhile_is_not_overwritten_with_a_damaged_copy(sh: &Shell) {
        for meanwhile in ["unladen run --scratch s --keep s/out -- touch s/out/other", "rm -r s/out/sub", "unladen run --scratch s --keep s/out/in -- touch s/out/in"] {
            let script = format!(
                r#"rm -rf s go; mkdir -p s/out/sub; touch s/out/old; mkfifo go
                status unladen run --scratch s --keep s/out --report report -- sh -c 'echo mine >s/out/sub/f; cat go' &
                exec 7>go; {meanwhile}; exec 7>&-; wait
                ls s/out/old; cat s/out.conflict-*/sub/f"#
            );
            sh.prints(&script, "125 s/out/old mine");
        }
    }

    #[needs(USER)]
    fn a_held_scratch_is_whole_whatever_was_kept(sh: &Shell) {
        let held = r#"$(grep -oP '"\K/proc/[^"]*' report)"#;
        sh.prints(
            &format!(
                r#"mkdir -p s/out; touch s/out/old s/x
                status unladen run --scratch s --keep s/out --keep s/new/f --keep s/x/f --report report -- \
                    sh -c 'cd s; rm x; mkdir x new; touch x/f new/f out/new'
                ls -A s s/out; ls {held}/out; {RELEASE}
                status unladen run --scratch s --keep s/out --keep-on-failure --keep s/typo --report report -- \
                    touch s/out/new
                ls s/out; ls {held}/out; {RELEASE}; await eval '! ls -d s/.unladen* &>/dev/null'"#
            ),
            "125 s: out x s/out: old  new old    125 new old  new old",
        );
    }

    #[needs(USER)]
    fn a_redirection_into_a_kept_path_is_refused(sh: &Shell) {
        sh.prints("mkdir -p s/out; status unladen run --scratch s --keep s/out -- true 5>s/out/log", "125")
            .says("would replace");
        sh.prints("unladen run --scratch s --keep s/out -- echo real >s/log; cat s/log", "real");
    }

    #[needs(Root, Tool("setfacl"))]
    fn the_copy_inherits_no_acl_and_its_parents_get_their_modes_last(sh: &Shell) {
        sh.prints(
            "mkdir -m 777 s; setfacl -dm u:1234:rwx s
            unladen run --user 65534 --scratch s --keep s/p/out -- \
                sh -c 'mkdir -p s/p/out; touch s/p/out/f; setfacl -Rbk s/p; chmod 555 s/p'
            getfacl -Rs s/p; stat -c %a s/p; ls s/p/out",
            "555 f",
        );
    }

    #[needs(Root)]
    fn a_place_that_cannot_be_written_is_pointed_out_first(sh: &Shell) {
        sh.prints("mkdir s; unladen run --user 65534 --scratch s --keep s/a/b --dry-run >&2", "")
            .says("s/a/b will fail");
    }

    #[needs(Root, LoopDevices)]
    fn a_failed_jobs_scratch_is_held_until_released_for_root(sh: &Shell) {
        on_each_store(sh, "", HELD, "3 evidence");
    }

    #[needs(USER)]
    fn a_failed_jobs_scratch_is_held_until_released_for_an_ordinary_user(sh: &Shell) {
        on_each_store(sh, "ordinary", HELD, "3 evidence");
    }
}
