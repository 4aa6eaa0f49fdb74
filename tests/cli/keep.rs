//! `--keep` and `--keep-on-failure`.

use serde_json::json;

use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::cases;
use crate::scratch::{USER, passes_on_each_store};

const REPLACED: &str = r#"
    mkdir -p s/out/stale
    echo old | tee s/file >s/other
    unladen run -q --scratch s,$store --keep s/out --keep s/out/a --keep s/file --keep s/new/deep/f -- sh -ec '
        cd s
        rm -r out
        mkdir -p out/locked new/deep
        echo new | tee file other new/deep/f new/junk >out/a
        ln out/a out/b
        ln -f file out/c
        ln -s /nowhere out/link
        mkfifo -m 666 out/fifo
        truncate -s 1G out/sparse
        echo x | dd of=out/sparse bs=1M seek=500 conv=notrunc status=none
        touch -d @1000 out/locked/f out/locked
        chmod 4751 out/a
        chmod 555 out/locked'
    cd s
    expect 'nothing is left beside the kept paths' 'file new other out' "$(ls -A)"
    expect 'a new parent holds only what was kept' deep "$(ls -A new)"
    expect 'a directory is replaced, not merged' 'a b c fifo link locked sparse' "$(ls -A out)"
    expect 'a kept file is replaced' new "$(cat file)"
    expect 'another file is not' old "$(cat other)"
    expect 'a file in new directories is kept' new "$(cat new/deep/f)"
    cd out
    expect 'the mode and links of a setuid file' '4751 2' "$(stat -c '%a %h' a)"
    expect 'the mode and links of a plain file' '644 2' "$(stat -c '%a %h' c)"
    expect 'the mode and links of a fifo' '666 1' "$(stat -c '%a %h' fifo)"
    expect 'the mode and time of a read-only directory' '555 1000' "$(stat -c '%a %Y' locked)"
    expect 'a dangling link keeps its target' /nowhere "$(readlink link)"
    expect 'a hard link holds within a kept path' 0 "$(status test a -ef b)"
    expect 'a hard link holds between kept paths' 0 "$(status test c -ef ../file)"
    expect 'a sparse file keeps its size' 1073741824 "$(stat -c %s sparse)"
    expect 'and its holes' 0 "$(status test "$(stat -c %b sparse)" -lt 100)"
    expect 'and its data' x "$(tr -d '\0' <sparse)"
    chmod 755 locked"#;

const HELD: &str = r#"
    mkdir s
    run="unladen run -q --scratch s,$store --keep-on-failure --"
    $run touch s/f
    status $run sh -c 'echo evidence >s/f; exit 3' 2>&1 | cat >said
    expect "the status is the job's" 3 "$(tail -n1 said)"
    held=$(grep -oP 'held at \K\S+' said)
    expect 'the held scratch has what the job wrote' evidence "$(cat $held/f)"
    expect 'the real directory does not' '' "$(ls s)"
    release=$(grep -o 'kill [0-9]*' said)
    $release
    await test ! -e $held"#;

/// The path of the held scratch that the report names.
const HELD_AT: &str = r#"$(grep -oP '"\K/proc/[^"]*' report)"#;

/// Releases the scratch that the report names.
const RELEASE: &str = r#"kill $(grep -oP '"pid": \K\d+' report)"#;

cases! {
    #[needs(Root, LoopDevices)]
    fn kept_paths_replace_the_old_ones_exactly_for_root(sh: &Shell) {
        passes_on_each_store(sh, "", REPLACED);
    }

    #[needs(USER)]
    fn kept_paths_replace_the_old_ones_exactly_for_an_ordinary_user(sh: &Shell) {
        passes_on_each_store(sh, "ordinary", REPLACED);
    }

    #[needs(Root, Tool("setcap"))]
    fn root_keeps_owners_devices_and_capabilities(sh: &Shell) {
        sh.passes(
            r#"mkdir s
            unladen run --scratch s --keep s/out -- sh -ec '
                mkdir s/out
                cd s/out
                touch f
                ln -s f l
                mknod n c 1 3
                chown -h 12:34 . f l n
                chmod 6755 f
                setcap cap_net_raw+p f'
            cd s/out
            expect "the directory's owner and mode" '12:34 755' "$(stat -c '%u:%g %a' .)"
            expect "the file's owner and mode" '12:34 6755' "$(stat -c '%u:%g %a' f)"
            expect "the link's owner and mode" '12:34 777' "$(stat -c '%u:%g %a' l)"
            expect "the device's numbers" 1,3 "$(stat -c %t,%T n)"
            expect "the file's capabilities" 'f cap_net_raw=p' "$(getcap f)""#,
        )
        .is_silent();
    }

    #[needs(Root, LoopDevices)]
    fn what_is_kept_is_on_disk_even_after_a_failure(sh: &Shell) {
        sh.passes(
            r#"disk d
            job='mkdir d/out; echo log >d/out/f; exit 3'
            expect "the status is the job's" 3 "$(status unladen run --scratch d --keep d/out -- sh -c "$job")"
            expect 'the file would survive a power cut' log "$(on_disk d out/f)""#,
        );
    }

    #[needs(USER)]
    fn what_the_job_left_alone_stays_and_what_it_removed_goes(sh: &Shell) {
        sh.passes(
            r#"mkdir -p s/removed/d
            echo old >s/untouched
            inode=$(stat -c %i s/untouched)
            run='unladen run --scratch s --keep s/removed --keep s/untouched --'
            expect 'the first job fails' 1 "$(status $run sh -c 'rm -r s/removed; false')"
            expect 'a failed job removes nothing' 'removed untouched' "$(ls -A s)"
            $run rm -r s/removed
            expect 'a successful one does' untouched "$(ls -A s)"
            expect 'the other file has its contents' old "$(cat s/untouched)"
            expect 'and was not copied' $inode "$(stat -c %i s/untouched)""#,
        )
        .says("did not produce")
        .says("the real one is removed too");
    }

    #[needs(USER)]
    fn a_path_that_never_exists_is_an_error_and_the_others_are_kept(sh: &Shell) {
        for store in ["store=memory", "store=disk"] {
            let run = format!("rm -rf s; mkdir s; status unladen run --scratch s,{store} --report report");
            sh.passes(
                &format!(r#"expect 'the run fails' 125 "$({run} --keep s/output --keep s/log -- mkdir s/out s/log)"
                expect 'the path that exists is kept' log "$(ls s)""#),
            )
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
                r#"rm -rf s
                mkdir -p s/out
                echo good >s/out/f
                echo same >s/out/g
                run='unladen run --scratch s,store=memory,size=1M --keep s/out --report report --'
                expect 'the run fails' {status} "$(status $run sh -c 'echo half >s/out/f; {end}')"
                expect 'the old version stays' good "$(cat s/out/f)"
                expect "the job's version is beside it, whole" 'half same' "$(cat s/out.failed-*/*)""#
            );
            sh.passes(&script).says("the job's version is at");
            let report = sh.json("report");
            assert!(report["held"].is_null() && report["kept"] == json!([]), "{report}");
            assert!(report["set_aside"][0].as_str().unwrap().contains("s/out.failed-"), "{report}");
        }
    }

    #[needs(USER)]
    fn a_path_is_removed_with_a_directory_that_the_job_made_again(sh: &Shell) {
        let script = r#"
            mkdir -p s/out
            touch s/out/f
            unladen run -q --scratch s,$store --keep s/out/f -- sh -c 'rm -r s/out; mkdir s/out'
            expect 'the file is removed' '' "$(ls s/out)""#;
        passes_on_each_store(sh, "", script);
        passes_on_each_store(sh, "ordinary", script);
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
        sh.passes(
            r#"mkdir s
            echo good >s/out
            unladen run -q --scratch s --keep s/out -- sh -c 'trap "exit 0" TERM; echo half >s/out; touch up; sleep 600 & wait' &
            await test -e up
            kill $!
            status wait $! >ended
            expect 'the run fails' 125 "$(<ended)"
            expect 'the old version stays' good "$(cat s/out)"
            expect "the job's version is beside it" half "$(cat s/out.failed-*)""#,
        )
        .says("told to end");
    }

    #[needs(USER)]
    fn only_the_latest_failed_versions_stay(sh: &Shell) {
        sh.passes(
            r#"mkdir s
            touch s/out s/out.failed-mine s/out.failed-200001{10..21}T000000Z-abcd
            expect 'the job fails' 1 "$(status unladen run -q --scratch s --keep s/out -- sh -c 'echo half >s/out; false')"
            expect 'ten versions stay' 10 "$(ls s | grep -c Z-)"
            expect 'the oldest have gone' out.failed-20000113T000000Z-abcd "$(ls s | sed -n 2p)"
            expect "a name that is not unladen's stays" out.failed-mine "$(ls s | tail -n1)""#,
        );
    }

    #[needs(USER)]
    fn of_jobs_that_keep_one_path_at_once_one_wins_and_no_result_is_lost(sh: &Shell) {
        for make in ["mkdir s/out; echo $0 >s/out/f", "echo $0 >s/out"] {
            let script = format!(
                r#"rm -rf s up.* go
                mkdir s
                for n in 1 2 3 4; do
                    status unladen run -q --scratch s --keep s/out -- bash -c '{make}; touch up.$0; await test -e go' $n &
                done | sort >statuses &
                for n in 1 2 3 4; do await test -e up.$n; done
                touch go
                wait
                expect 'one job wins' '0 125 125 125' "$(<statuses)"
                expect 'every result is somewhere' '1 2 3 4' "$(grep -rh . s | sort)""#
            );
            sh.passes(&script).says("another program changed it");
        }
    }

    #[needs(USER)]
    fn the_next_run_clears_what_a_killed_one_left_and_not_what_a_live_one_holds(sh: &Shell) {
        sh.passes(
            r#"mkdir -p s/d/out s/d/.unladen-keep-0123456789abcdef/half s/d/.unladen-keep-mine
            run='unladen run -q --scratch s'
            expect 'the first run fails, and is held' 125 \
                "$(status $run --keep s/d/out --keep s/typo --keep-on-failure --report report -- touch s/d/out/a)"
            $run --keep s/d/new -- touch s/d/new
            expect "the holder's directory and the user's stay" 2 "$(ls -A s/d | grep -c keep)"
            holder=$(grep -oP '"pid": \K\d+' report)
            kill -KILL $holder
            await gone $holder
            $run --keep s/d/new -- touch s/d/new
            expect "then only the user's stays" '.unladen-keep-mine new out' "$(ls -A s/d)""#,
        )
        .says("0123456789abcdef, which a killed run left");
    }

    #[needs(Root, LoopDevices)]
    fn a_write_error_under_an_overlay_is_not_taken_for_a_kept_result(sh: &Shell) {
        sh.passes(
            &format!(r#"failing_disk d
            mkdir l o
            mount -t overlay -o lowerdir=l,upperdir=d/a,workdir=d/b o o
            expect 'the run fails' 125 "$(status unladen run --scratch o,store=memory --keep o/out --report report -- cp /bin/sh o/out)"
            expect 'nothing is kept' '' "$(ls -A o)"
            {RELEASE}"#),
        )
        .says("cannot flush the copy");
    }

    #[needs(Root)]
    fn a_change_by_another_route_counts_as_produced(sh: &Shell) {
        sh.passes(
            r#"mkdir -p s/{a,b,c}
            echo a >s/a/f
            echo b >s/b/f
            echo old >s/c/f
            ln s/c/f s/link
            unladen run --scratch s --keep s/a/f -- sh -c 'rm -r s/a; mv s/b s/a'
            expect 'a change by renaming the parent is kept' b "$(cat s/a/f)"
            unladen run --scratch s --keep s/c -- sh -c 'echo new >s/link'
            expect 'a change through a hard link is kept' new "$(cat s/c/f)"
            # A link to some other file produces nothing.
            ln -f s/c/f s/link
            unladen run --scratch s --keep s/b -- touch s/link"#,
        )
        .says("did not produce");
    }

    #[needs(Root)]
    fn if_it_cannot_be_copied_the_old_one_stays_and_the_scratch_is_held(sh: &Shell) {
        sh.passes(
            &format!(r#"mkdir s
            mount -t tmpfs -o size=1M small s
            echo old >s/out
            expect 'the run fails' 125 \
                "$(status unladen run --scratch s,store=memory --keep s/out --report report -- sh -c 'seq 500000 >s/out')"
            expect 'no part of the copy is left' out "$(ls -A s)"
            expect 'the old version stays' old "$(cat s/out)"
            expect 'the held version is whole' 500000 "$(tail -n1 {HELD_AT}/out)"
            {RELEASE}"#),
        )
        .says("No space left")
        .says("held at /proc/");
    }

    #[needs(USER)]
    fn no_symbolic_link_is_followed_at_either_end(sh: &Shell) {
        sh.passes(
            &format!(r#"mkdir -p s outside
            echo secret >outside/f
            ln -s ../outside/f s/final
            expect "a path through the job's link is not kept" 125 \
                "$(status unladen run --scratch s --keep s/d/f --report report -- ln -s ../outside s/d)"
            {RELEASE}
            unladen run --scratch s --keep s/final -- sh -c 'rm s/final; echo new >s/final'
            expect 'nothing came in through the link' final "$(ls -A s)"
            expect 'a real link is itself replaced' new "$(cat s/final)"
            expect 'and its target is not' secret "$(cat outside/f)"
            ln -s ../outside s/d"#),
        )
        .says("d is a symbolic link");
        sh.refuses("unladen run --scratch s --keep s/d/f").says("symbolic link");
        sh.refuses("unladen run --scratch s --keep s/../outside").says("in no --scratch");
    }

    #[needs(Root)]
    fn a_link_that_appears_among_the_real_files_is_not_followed(sh: &Shell) {
        sh.passes(
            &format!(r#"mkdir s outside
            mkfifo go
            expect 'the run fails' 125 \
                "$(status unladen run --scratch s --keep s/d/f --report report -- sh -c 'mkdir s/d; touch s/d/f; cat go')" &
            exec 7>go
            ln -s ../outside s/d
            exec 7>&-
            wait $!
            expect 'nothing went through the link' '' "$(ls outside)"
            {RELEASE}"#),
        );
    }

    #[needs(Root)]
    fn with_user_the_copy_has_that_users_rights(sh: &Shell) {
        sh.passes(
            &format!(r#"mkdir -m 777 s s/open
            mkdir s/closed
            echo secret >s/open/secret
            chmod 600 s/open/secret
            run='unladen run --user 65534 --scratch s --report report'
            $run --keep s/out -- touch s/out
            expect "a new file is the user's" 65534 "$(stat -c %u s/out)"

            expect 'a file that the user cannot read fails the copy' 125 "$(status $run --keep s/open -- touch s/open/new)"
            expect 'and its directory stays as it was' secret "$(ls s/open)"
            {RELEASE}

            mkdir -m 777 s/tools
            install -m 4755 /bin/true s/tools
            $run --keep s/tools -- touch s/tools/new
            expect "root's setuid program becomes the user's plain one" '65534 755' "$(stat -c '%u %a' s/tools/true)""#),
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
                r#"rm -rf s go
                mkdir -p s/out/sub
                touch s/out/old
                mkfifo go
                expect 'the run fails' 125 \
                    "$(status unladen run --scratch s --keep s/out --report report -- sh -c 'echo mine >s/out/sub/f; cat go')" &
                exec 7>go
                {meanwhile}
                exec 7>&-
                wait $!
                expect 'the old file stays' s/out/old "$(ls s/out/old)"
                expect "the job's version is set aside" mine "$(cat s/out.conflict-*/sub/f)""#
            );
            sh.passes(&script);
        }
    }

    #[needs(USER)]
    fn a_held_scratch_is_whole_whatever_was_kept(sh: &Shell) {
        sh.passes(
            &format!(r#"mkdir -p s/out
            touch s/out/old s/x
            run='unladen run --scratch s --keep s/out --report report'
            expect 'a path whose real parent is a file fails the run' 125 \
                "$(status $run --keep s/new/f --keep s/x/f -- sh -c 'cd s; rm x; mkdir x new; touch x/f new/f out/new')"
            expect 'no new path is kept' 'out x' "$(ls -A s)"
            expect 'no old path is replaced' old "$(ls -A s/out)"
            expect 'the held scratch is whole' 'new old' "$(ls {HELD_AT}/out)"
            {RELEASE}

            expect 'a path that never exists fails the run' 125 "$(status $run --keep-on-failure --keep s/typo -- touch s/out/new)"
            expect 'the other path is kept' 'new old' "$(ls s/out)"
            expect 'the held scratch is still whole' 'new old' "$(ls {HELD_AT}/out)"
            {RELEASE}
            await eval '! ls -d s/.unladen* &>/dev/null'"#),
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
        sh.passes(
            r#"mkdir -m 777 s
            setfacl -dm u:1234:rwx s
            unladen run --user 65534 --scratch s --keep s/p/out -- \
                sh -c 'mkdir -p s/p/out; touch s/p/out/f; setfacl -Rbk s/p; chmod 555 s/p'
            expect 'nothing has an ACL' '' "$(getfacl -Rs s/p)"
            expect 'the parent is read-only' 555 "$(stat -c %a s/p)"
            expect 'and yet was filled' f "$(ls s/p/out)""#,
        );
    }

    #[needs(Root)]
    fn a_place_that_cannot_be_written_is_pointed_out_first(sh: &Shell) {
        sh.passes("mkdir s; unladen run --user 65534 --scratch s --keep s/a/b --dry-run >&2")
            .says("s/a/b will fail");
    }

    #[needs(Root, LoopDevices)]
    fn a_failed_jobs_scratch_is_held_until_released_for_root(sh: &Shell) {
        passes_on_each_store(sh, "", HELD);
    }

    #[needs(USER)]
    fn a_failed_jobs_scratch_is_held_until_released_for_an_ordinary_user(sh: &Shell) {
        passes_on_each_store(sh, "ordinary", HELD);
    }
}
