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
            export -f status gone; {who} bash -eu ../script; await eval '[ -z \"$(ls -A stores)\" ]'"
        );
        sh.prints(&script, expected);
    }
}

const THROWN_AWAY: &str = r#"
    mkdir -m 751 empty; mkdir -p full/sub full/gone; echo old >full/sub/f; echo old >full/g
    before=$(find empty full -printf '%p %m %s %T@\n')
    unladen run -q --scratch empty,$store --scratch full,$store -- sh -ec '
        stat -c %a empty; cat full/sub/f; echo new >empty/f; echo new >>full/sub/f; sync empty/f
        rm -r full/g full/gone; mkdir full/gone; chmod 700 full/sub; cat empty/f full/sub/f'
    cd full/sub; unladen run -q --scratch ..,$store -- sh -c 'echo new >f; touch ../new'; cd ../..
    unladen run -q --scratch full,$store -- sh -c 'echo new >/dev/fd/7/f; echo new >/dev/fd/8/full/g' 7<full/sub 8<.
    [ "$before" = "$(find empty full -printf '%p %m %s %T@\n')" ]; cat full/sub/f full/g"#;
const THROWN_AWAY_PRINTS: &str = "751 old  new old new  old old";

const KILLED: &str = r#"
    mkdir s; mkfifo alive
    unladen run -q --scratch s,$store -- sh -c 'exec >alive; echo x >s/f; setsid sleep 600 & touch up; wait' &
    exec 7<alive; await test -e up; kill -KILL $!
    cat <&7; ls s; status grep -q "$PWD" /proc/self/mountinfo
    await eval '! grep -qs "$PWD" /sys/block/loop*/loop/backing_file'"#;

cases! {
    #[needs(Root, LoopDevices)]
    fn writes_are_thrown_away_for_root(sh: &Shell) {
        on_each_store(sh, "", THROWN_AWAY, THROWN_AWAY_PRINTS);
    }

    #[needs(USER)]
    fn writes_are_thrown_away_for_an_ordinary_user(sh: &Shell) {
        on_each_store(sh, "ordinary", THROWN_AWAY, THROWN_AWAY_PRINTS);
    }

    #[needs(Root, LoopDevices)]
    fn sigkill_ends_the_job_and_leaves_nothing_for_root(sh: &Shell) {
        on_each_store(sh, "", KILLED, "1");
    }

    #[needs(USER)]
    fn sigkill_ends_the_job_and_leaves_nothing_for_an_ordinary_user(sh: &Shell) {
        on_each_store(sh, "ordinary", KILLED, "1");
    }

    #[needs(USER)]
    fn an_abandoned_store_is_cleared_by_the_next_run(sh: &Shell) {
        let script = "mkdir -p s stores/.unladen-scratch-0/work; chmod 0 stores/.u*/work
            unladen run -q --scratch s,store=disk,dir=stores -- true";
        on_each_store(sh, "ordinary", script, "");
    }

    #[needs(USER)]
    fn daemons_end_with_the_job(sh: &Shell) {
        sh.prints("mkdir s; unladen run -q --scratch s -- setsid -f sleep 600 | cat", "");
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
        sh.prints(
            "mkdir s; mount -t tmpfs -o size=64M s s
            unladen run --scratch s,dir=s -- sh -ec 'for _ in 1 2 3 4 5 6; do
                dd if=/dev/zero of=s/f bs=1M count=20 oflag=direct status=none; mv s/f s/old; done'",
            "",
        )
        .is_silent();
    }

    #[needs(Root, USER)]
    fn where_no_other_place_has_room_the_store_is_inside_the_directory_and_unseen(sh: &Shell) {
        sh.prints(
            "mkdir s; mount -t tmpfs -o size=1P,uid=65534,gid=65534 s s; ordinary touch s/old; touch -d @1000 s; mkfifo -m 666 go
            ordinary unladen run -q --scratch s -- sh -c 'touch s/new; cat go; ls -A s' &
            exec 7>go; ls -A s; ordinary unladen run -q --scratch s -- ls -A s; exec 7>&-; wait
            ls -A s; stat -c %Y s",
            ".unladen-stores old  old  new old  old 1000",
        );
    }

    #[needs(Root, USER)]
    fn a_scratch_that_falls_back_says_so(sh: &Shell) {
        sh.prints("mkdir -m 777 s; mount --bind /dev/null /dev/loop-control || :; unladen run --scratch s -- true", "")
            .says("is a directory in /var/tmp");
        sh.prints("ordinary unladen run -q --scratch s,size=1M -- true", "").says("is in memory");
        sh.prints("ordinary unladen run -q --scratch s,size=1P -- true", "").says("is not held to size=1P");
        sh.prints("mkdir s/m; mount -t tmpfs m s/m; ordinary unladen run -q --scratch s -- true", "").says("were copied");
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
        let script = r#"export HOME=$PWD; git init -q s; git -C s -c user.name=a -c user.email= commit -qm a --allow-empty
            mkdir s/d; unladen run -q --scratch s,$store,copy=true -- sh -ec '
                git clone -q s s/clone; python3 -c "import os; os.rename(\"s/d\", \"s/e\")"; ls s'; ls s"#;
        on_each_store(sh, "ordinary", script, "clone e d");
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
        sh.prints("mkdir s; prlimit --fsize=$((64 << 20)) unladen run --scratch s,store=disk --report report -- true", "");
        assert_eq!(sh.json("report")["scratch"][0]["size_bytes"], 64 << 20);
    }

    #[needs(Root)]
    fn a_scratch_may_lie_inside_another(sh: &Shell) {
        sh.prints(
            "mkdir -p a/b; echo old >a/b/f
            unladen run --scratch a/b,store=memory,size=1M --scratch a --keep a/b/g -- sh -c 'cp a/b/f a/b/g; df --output=size a/b'
            cat a/b/g",
            "1K-blocks 1024 old",
        );
    }

    #[needs(Root, USER)]
    fn mounts_beneath_a_scratch_are_seen_and_not_changed(sh: &Shell) {
        for (directory, who) in [("a", ""), ("b", "ordinary")] {
            let script = format!(
                r#"mkdir {directory}; cd {directory}; mkdir -p s/{{bound,proc}} real
                echo old | tee real/f file s/file >/dev/null; chown -R 65534:65534 .
                mount --bind real s/bound; mount --bind file s/file; mount -t proc proc s/proc
                {who} unladen run -q --scratch s -- sh -ec '
                    cat s/bound/f s/file; echo new | tee s/bound/f s/file; cat s/proc/$$/comm'
                cat real/f file"#
            );
            sh.prints(&script, "old old new sh old old");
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
        sh.prints("unladen run --scratch s,size=8M -- touch s/f", "").is_silent();
    }

    #[needs(Root, LoopDevices)]
    fn a_store_whose_disk_fills_up_fails_the_run_and_keeps_nothing(sh: &Shell) {
        sh.prints(
            r#"mkdir s small; mount -t tmpfs -o size=16M small small; echo old >s/out
            status unladen run --scratch s,store=disk,dir=small --keep s/out --report report -- sh -c '
                cat /dev/zero >small/filler; head -c 4M /dev/zero >s/out; sync'
            kill $(grep -oP '"pid": \K\d+' report); cat s/out"#,
            "125 old",
        )
        .says("lost writes");
    }

    #[needs(Root)]
    fn a_scratch_lifts_no_restriction_of_the_real_mount(sh: &Shell) {
        sh.prints(
            "mkdir s; mount -t tmpfs -o noexec s s
            for _ in empty full; do status unladen run --scratch s -- sh -c 'cp /bin/true s; s/true'; touch s/f; done",
            "126 126",
        );
    }

    #[needs(USER)]
    fn what_cannot_be_had_is_refused_before_the_job(sh: &Shell) {
        sh.prints("mkdir s; touch f", "");
        sh.refuses("unladen run --scratch absent").says("create the directory");
        sh.refuses("unladen run --scratch f").says("not a directory");
        sh.refuses("unladen run --scratch /").says("cannot cover /");
        sh.refuses("unladen run --scratch s --scratch ./s").says("twice");
        sh.refuses("unladen run --scratch s --fast --keep-flush s/db").says("--keep");
        sh.refuses("ordinary unladen run --scratch s,store=disk,size=1G").says("leave out size=");
    }
}
