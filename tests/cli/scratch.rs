//! `--scratch`, as root and as an ordinary user, in memory and on disk.

use crate::harness::Need::{self, LoopDevices, Root, UserNamespaces};
use crate::harness::{PYTHON, Shell, cases};

pub const USER: Need = UserNamespaces;

/// Runs `script` in a new directory for each store, with `$store` set. Disk stores that are
/// directories go in `stores`, which must be empty afterwards.
pub fn on_each_store(sh: &Shell, who: &str, script: &str, expected: &str) {
    for store in ["store=memory", "store=disk,dir=$PWD/stores"] {
        let script = format!(
            "cd $(mktemp -d -p .); chmod 777 .; mkdir -m 777 stores; export store={store}
            cat >../script <<'END'\n{script}\nEND
            export -f gone; {who} bash -euo pipefail -O inherit_errexit ../script; await eval '[ -z \"$(ls -A stores)\" ]'"
        );
        sh.prints(&script, expected);
    }
}

/// The same for a script that does its own checks.
pub fn passes_on_each_store(sh: &Shell, who: &str, script: &str) {
    on_each_store(sh, who, script, "");
}

const THROWN_AWAY: &str = r#"
    mkdir -m 751 empty
    mkdir -p full/sub full/gone
    echo old | tee full/sub/f >full/g
    state() { find empty full -printf '%p %m %s %T@\n'; }
    before=$(state)
    unladen run -q --scratch empty,$store --scratch full,$store -- bash -ec '
        expect "the scratch has the mode of the directory" 751 "$(stat -c %a empty)"
        expect "the job sees the real files" old "$(cat full/sub/f)"
        echo new >empty/f
        echo new >>full/sub/f
        sync empty/f
        rm -r full/g full/gone
        mkdir full/gone
        chmod 700 full/sub
        expect "the job sees its new file" new "$(cat empty/f)"
        expect "the job sees what it appended" "old new" "$(cat full/sub/f)"
        touch checked'
    test -e checked
    # Writes through the working directory, and through inherited descriptors.
    (cd full/sub; unladen run -q --scratch ..,$store -- sh -c 'echo new >f; touch ../new')
    unladen run -q --scratch full,$store -- sh -c 'echo new >/dev/fd/7/f; echo new >/dev/fd/8/full/g' 7<full/sub 8<.
    expect 'no name, mode, size or time has changed' "$before" "$(state)"
    expect 'nor have the contents' 'old old' "$(cat full/sub/f full/g)""#;

const KILLED: &str = r#"
    mkdir s
    mkfifo alive
    unladen run -q --scratch s,$store -- sh -c 'exec >alive; echo x >s/f; setsid sleep 600 & touch up; wait' &
    exec 7<alive
    await test -e up
    kill -KILL $!
    expect 'every process of the job closes the fifo' '' "$(cat <&7)"
    expect 'no file is left' '' "$(ls s)"
    expect 'no mount is left' 1 "$(status grep -q "$PWD" /proc/self/mountinfo)"
    await eval '! grep -qs "$PWD" /sys/block/loop*/loop/backing_file'"#;

cases! {
    #[needs(Root, LoopDevices)]
    fn writes_are_thrown_away_for_root(sh: &Shell) {
        passes_on_each_store(sh, "", THROWN_AWAY);
    }

    #[needs(USER)]
    fn writes_are_thrown_away_for_an_ordinary_user(sh: &Shell) {
        passes_on_each_store(sh, "ordinary", THROWN_AWAY);
    }

    #[needs(Root, LoopDevices)]
    fn sigkill_ends_the_job_and_leaves_nothing_for_root(sh: &Shell) {
        passes_on_each_store(sh, "", KILLED);
    }

    #[needs(USER)]
    fn sigkill_ends_the_job_and_leaves_nothing_for_an_ordinary_user(sh: &Shell) {
        passes_on_each_store(sh, "ordinary", KILLED);
    }

    #[needs(USER)]
    fn an_abandoned_store_is_cleared_by_the_next_run(sh: &Shell) {
        let script = "mkdir -p s stores/.unladen-scratch-0/work; chmod 0 stores/.u*/work
            unladen run -q --scratch s,store=disk,dir=stores -- true";
        passes_on_each_store(sh, "ordinary", script);
    }

    #[needs(USER)]
    fn daemons_end_with_the_job(sh: &Shell) {
        sh.passes("mkdir s; unladen run -q --scratch s -- setsid -f sleep 600 | cat");
    }

    #[needs(USER)]
    fn the_job_ends_with_its_keeper(sh: &Shell) {
        let job = "sh -c 'setsid sleep 600 & kill -KILL $PPID; wait'";
        sh.prints(&format!("mkdir s; status unladen run -q --scratch s -- {job} | cat"), "125").says("was killed");
    }

    #[needs(USER)]
    fn process_ids_are_the_hosts(sh: &Shell) {
        sh.prints(
            "mkdir s; mkfifo go; unladen run -q --scratch s -- sh -c 'echo $$ >pid; exec cat go' &
            exec 7>go; cat /proc/$(<pid)/comm; exec 7>&-; wait",
            "cat",
        );
    }

    #[needs(Root, LoopDevices, USER)]
    fn the_default_store_is_on_disk_and_its_flushes_are_free(sh: &Shell) {
        for who in ["", "ordinary"] {
            let job = "grep -c 'unladen-scratch .*\\(volatile\\)' /proc/self/mountinfo";
            sh.prints(&format!("rm -f report; mkdir -pm 777 s; {who} unladen run -q --scratch s --report report -- {job}"), "1").is_silent();
            assert_eq!(sh.json("report")["scratch"][0]["store"], "disk");
        }
    }

    #[needs(Root, LoopDevices)]
    fn the_default_store_gives_back_the_space_of_deleted_files(sh: &Shell) {
        sh.passes(
            "mkdir s; mount -t tmpfs -o size=64M s s
            unladen run --scratch s,dir=s -- sh -ec 'for _ in 1 2 3 4 5 6; do
                dd if=/dev/zero of=s/f bs=1M count=20 oflag=direct status=none; mv s/f s/old; done'",
        )
        .is_silent();
    }

    #[needs(Root, USER)]
    fn where_no_other_place_has_room_the_store_is_inside_the_directory_and_unseen(sh: &Shell) {
        sh.passes(
            r#"mkdir s
            mount -t tmpfs -o size=1P,uid=65534,gid=65534 s s
            ordinary touch s/old
            touch -d @1000 s
            mkfifo -m 666 go
            expect 'the job does not see its store' 'new old' \
                "$(ordinary unladen run -q --scratch s -- sh -c 'touch s/new; cat go; ls -A s')" &
            exec 7>go
            expect 'the store is inside the directory' '.unladen-stores old' "$(ls -A s)"
            expect 'a second job does not see it' old "$(ordinary unladen run -q --scratch s -- ls -A s)"
            exec 7>&-
            wait $!
            expect 'the store is removed' old "$(ls -A s)"
            expect 'the directory has its old time' 1000 "$(stat -c %Y s)""#,
        );
    }

    #[needs(Root, USER)]
    fn a_scratch_that_falls_back_says_so(sh: &Shell) {
        sh.passes("mkdir -m 777 s; mount --bind /dev/null /dev/loop-control || :; unladen run --scratch s -- true")
            .says("is a directory in /var/tmp");
        sh.passes("ordinary unladen run -q --scratch s,size=1M -- true").says("is in memory");
        sh.passes("ordinary unladen run -q --scratch s,size=1P -- true").says("is not held to size=1P");
        sh.passes("mkdir s/m; mount -t tmpfs m s/m; ordinary unladen run -q --scratch s -- true").says("were copied");
        sh.prints(
            "mkdir -m 777 o l u w t; mount -t overlay -o lowerdir=l,upperdir=u,workdir=w o o; chmod 777 o
            ordinary unladen run -q --scratch t,dir=o --fast -- bash -c 'flush t/f'; ls t",
            "ok",
        )
        .says("cannot hold an overlay");
    }

    #[needs(Root, USER)]
    fn apparmors_rule_on_user_namespaces_is_named(sh: &Shell) {
        // In a chroot the kernel refuses a user namespace too.
        sh.prints(
            "mkdir -m 777 s root; mount -t tmpfs kernel /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
            mount --rbind / root; status chroot --userspec 65534:65534 root unladen run -q --scratch $PWD/s -- true",
            "125",
        )
        .says("AppArmor restricts user namespaces");
    }

    #[needs(Root, PYTHON)]
    fn for_root_directories_can_be_renamed_and_hard_links_hold(sh: &Shell) {
        sh.prints(
            r#"mkdir -p s/d; echo old >s/d/f; ln s/d/f s/link
            unladen run --scratch s -- sh -ec '
                python3 -c "import os; os.rename(\"s/d\", \"s/e\")"; echo new >s/e/f; cat s/link'"#,
            "new",
        );
    }

    #[needs(USER, PYTHON, Need::Tool("git"))]
    fn with_a_copy_they_do_for_an_ordinary_user_too(sh: &Shell) {
        let script = r#"
            export HOME=$PWD
            git init -q s
            git -C s -c user.name=a -c user.email= commit -qm a --allow-empty
            mkdir s/d
            job='git clone -q s s/clone; python3 -c "import os; os.rename(\"s/d\", \"s/e\")"; ls s'
            expect 'the job can clone and rename' 'clone e' "$(unladen run -q --scratch s,$store,copy=true -- sh -ec "$job")"
            expect 'the real directory is as it was' d "$(ls s)""#;
        passes_on_each_store(sh, "ordinary", script);
    }

    #[needs(USER)]
    fn files_are_on_the_same_device_as_their_directory(sh: &Shell) {
        let script = "mkdir s; touch s/old
            unladen run -q --scratch s,$store -- sh -c 'touch s/new; stat -c %d s s/* | uniq | wc -l'";
        on_each_store(sh, "ordinary", script, "1");
    }

    #[needs(USER)]
    fn a_jobserver_named_in_the_environment_still_connects(sh: &Shell) {
        sh.prints(
            r#"mkdir s; mkfifo s/tokens; exec 7<>s/tokens; echo + >&7
            MAKEFLAGS="-j2 --jobserver-auth=fifo:$PWD/s/tokens" unladen run --scratch s -- timeout 20 head -n1 s/tokens"#,
            "+",
        );
    }

    #[needs(Root, LoopDevices)]
    fn an_image_stays_within_the_file_size_limit(sh: &Shell) {
        sh.passes("mkdir s; prlimit --fsize=$((64 << 20)) unladen run --scratch s,store=disk --report report -- true");
        assert_eq!(sh.json("report")["scratch"][0]["size_bytes"], 64 << 20);
    }

    #[needs(Root)]
    fn a_scratch_may_lie_inside_another(sh: &Shell) {
        sh.passes(
            r#"mkdir -p a/b
            echo old >a/b/f
            run='unladen run --scratch a/b,store=memory,size=1M --scratch a --keep a/b/g --'
            expect 'the inner scratch has its own size' '1K-blocks 1024' "$($run sh -c 'cp a/b/f a/b/g; df --output=size a/b')"
            expect 'it shows the real files, and keeps a new one' old "$(cat a/b/g)""#,
        );
    }

    #[needs(Root, USER)]
    fn mounts_beneath_a_scratch_are_seen_and_not_changed(sh: &Shell) {
        for (directory, who) in [("a", ""), ("b", "ordinary")] {
            let script = format!(
                r#"mkdir {directory}
                cd {directory}
                mkdir -p s/{{bound,proc}} real
                echo old | tee real/f file >s/file
                chown -R 65534:65534 .
                mount --bind real s/bound
                mount --bind file s/file
                mount -t proc proc s/proc
                {who} unladen run -q --scratch s -- bash -ec '
                    expect "a mounted directory is seen" old "$(cat s/bound/f)"
                    expect "a mounted file is seen" old "$(cat s/file)"
                    expect "both can be written" new "$(echo new | tee s/bound/f s/file)"
                    expect "a mounted /proc is seen" bash "$(cat s/proc/$$/comm)"
                    touch checked'
                test -e checked
                expect 'the real directory is not changed' old "$(cat real/f)"
                expect 'the real file is not changed' old "$(cat file)""#
            );
            sh.passes(&script);
        }
    }

    #[needs(Root, LoopDevices)]
    fn a_full_store_gives_enospc_and_names_the_option(sh: &Shell) {
        for store in ["memory", "disk"] {
            let script = format!(
                "mkdir -p s; status unladen run --scratch s,store={store},size=8m --report report -- \
                 dd if=/dev/zero of=s/f bs=1M count=9"
            );
            sh.prints(&script, "1").says("No space left").says("was full; raise size= from 8M");
            let used = &sh.json("report")["scratch"][0];
            assert!(used["full"] == true && used["peak_bytes"].as_u64().unwrap() > 6 << 20, "{used}");
        }
        sh.passes("unladen run --scratch s,size=8M -- touch s/f").is_silent();
    }

    #[needs(Root, LoopDevices)]
    fn a_store_whose_disk_fills_up_fails_the_run_and_keeps_nothing(sh: &Shell) {
        sh.passes(
            r#"mkdir s small
            mount -t tmpfs -o size=16M small small
            echo old >s/out
            job='cat /dev/zero >small/filler; head -c 4M /dev/zero >s/out; sync'
            expect 'the run fails' 125 \
                "$(status unladen run --scratch s,store=disk,dir=small --keep s/out --report report -- sh -c "$job")"
            kill $(grep -oP '"pid": \K\d+' report)
            expect 'the old version stays' old "$(cat s/out)""#,
        )
        .says("lost writes");
    }

    #[needs(Root)]
    fn a_scratch_lifts_no_restriction_of_the_real_mount(sh: &Shell) {
        sh.passes(
            r#"mkdir s
            mount -t tmpfs -o noexec s s
            for directory in empty full; do
                expect "noexec holds if the directory is $directory" 126 "$(status unladen run --scratch s -- sh -c 'cp /bin/true s; s/true')"
                touch s/f
            done"#,
        );
    }

    #[needs(USER)]
    fn what_cannot_be_had_is_refused_before_the_job(sh: &Shell) {
        sh.passes("mkdir s; touch f");
        sh.refuses("unladen run --scratch absent").says("create the directory");
        sh.refuses("unladen run --scratch f").says("not a directory");
        sh.refuses("unladen run --scratch s --scratch ./s").says("twice");
        sh.refuses("unladen run --scratch s --fast --keep-flush s/db").says("--keep");
        sh.refuses("ordinary unladen run --scratch s,store=disk,size=1G").says("leave out size=");
    }
}
