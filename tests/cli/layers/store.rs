//! `unladen layers`, and who can reach the store.

use super::passes;
use crate::harness::Need::{Docker, Root, Tool};
use crate::harness::{PYTHON, cases};
use crate::rootwrap::PRIVATE_ETC;

cases! {
    #[needs(Root, PYTHON)]
    fn the_least_recently_used_go_but_never_one_in_use(sh: &Shell) {
        passes(sh, r#"use() { outcomes --layers-size 3500K --scratch s --setup "head -c 1M /dev/zero >s/$1" --key 1 -- "${@:2}"; }
            left() { unladen layers list | grep -o 's/.$' | sort; }
            use a sh -c 'touch started; until [ -e done ]; do sleep 0.02; done; test -s s/a' >/dev/null &
            await test -e started
            for name in b c b d; do use $name true >/dev/null; done
            expect 'after a fourth layer' 's/a s/b s/d' "$(left)"
            expect 'removing the one in use' 125 "$(status unladen layers remove $(unladen layers list | awk '/in use/ { print $1 }'))"
            expect 'by age' 'removed 0 layers' "$(unladen layers prune --max-age 1h --unused-for 1h | cut -d' ' -f-3)"
            unladen layers prune --size 2500K >/dev/null
            expect 'by size' 's/a s/d' "$(left)"
            unladen layers prune --all >/dev/null
            expect 'all' s/a "$(left)"
            touch done; wait $!
            unladen layers show $(first_key) >shown
            expect 'what made it' 'set-up head -c 1M /dev/zero >s/a' "$(grep ^set-up shown)"
            unladen layers show $(first_key | cut -c-6) --json report >/dev/null
            unladen layers remove $(first_key)
            expect 'nothing is left' 0 "$(stored)""#)
            .says("is in use");
        let shown = sh.json("report");
        assert!(shown["size_bytes"].as_u64() > Some(1 << 20) && shown["in_use"] == false, "{shown}");
    }

    #[needs(Root, PYTHON)]
    fn a_base_outlasts_what_was_made_on_it_and_an_import_replaces_no_newer_layer(sh: &Shell) {
        passes(sh, r#"use() { outcomes --scratch s --setup 'head -c 3M /dev/urandom >s/base' --key 1 --setup 'head -c 2M /dev/zero >s/top' --key 1 "$@" -- cp s/base seen; }
            use >/dev/null
            expect 'a time with no unit' 125 "$(status unladen layers prune --unused-for 7)"
            unladen layers prune --size 4M >/dev/null
            expect 'after pruning' 'reused no layer has its key' "$(use)"
            unladen layers export --all old
            use --max-age 0 >/dev/null; mv seen newer
            unladen layers import old >/dev/null
            expect 'after an import' 'reused reused' "$(use)"
            cmp seen newer"#);
    }

    #[needs(Root, PYTHON)]
    fn a_store_that_others_could_write_or_that_is_not_ours_is_refused(sh: &Shell) {
        passes(sh, r#"refused() { expect "$1" 125 "$(status unladen run --layers $1 --scratch s --setup : --key 1 -- echo started)"; }
            mkdir -m 777 open; mkdir -m 1777 sticky; mkdir theirs group fine files; chown 7 theirs; chgrp 7 group; chmod g+w group
            ln -s ../fine open/link; ln -s open to-open; touch files/precious
            for place in open open/deep/layers open/link to-open/layers sticky theirs/layers group files; do refused $place; done
            expect 'nothing was made there' link "$(ls open)"
            unladen run -q --layers sticky/layers --scratch s --setup : --key 1 -- true
            echo 2 >sticky/layers/format
            refused sticky/layers"#)
            .says("other users can write to")
            .says("belongs to user 7")
            .says("holds other files")
            .says("have format 2");
    }

    #[needs(Root, PRIVATE_ETC, PYTHON)]
    fn under_sudo_the_store_is_roots_own_and_the_job_cannot_reach_it(sh: &Shell) {
        passes(sh, r#"private /etc; sed -i "s|^\(root:.*:\)/root:|\1$PWD/admin:|" /etc/passwd; mkdir admin caller
            store=$PWD/admin/.cache/unladen/layers
            run() { HOME=$PWD/caller SUDO_USER=caller unladen run -q --scratch s --setup 'echo made >s/f' --key 1 -- "$@"; }
            expect 'the job sees no layers' made "$(run sh -c "ls -A $store; rm -rf $store/*; touch $store/planted; cat s/f")"
            expect "root's store is whole" 'data format keys locks' "$(ls $store)"
            expect "the caller's cache is unused" '' "$(find caller cache -mindepth 1 2>/dev/null || :)""#);
    }

    #[needs(Root, PYTHON, Tool("zstd"))]
    fn an_export_has_no_command_and_no_credential_and_a_damaged_one_adds_nothing(sh: &Shell) {
        passes(sh, r#"unladen run -q --scratch s --setup ': hunter2; seq 9999 >s/f; : >s/.npmrc' --key 1 -- true
            unladen layers export $(first_key) file
            expect 'tar reads it' "files$PWD/s/f" "$(tar --zstd -tf file 2>/dev/null | grep /f$)"
            expect 'the command' 0 "$(zstd -dc file | grep -c hunter2 || :)"
            unladen run -q --scratch s --setup 'echo machine m password p >s/.netrc' --key 1 -- true
            expect 'a credential' '125 1' "$(status unladen layers export $(first_key) other; status test -e other)"
            rm -r cache; head -c -9 file >cut; echo text >text
            for bad in cut text absent 'file --layers-size 20K'; do
                expect "importing $bad" '125 0' "$(status unladen layers import $bad; stored)"
            done"#)
            .says("s/.netrc, which is a credential");
    }

    #[needs(Docker, Tool("busybox"))]
    fn layers_work_inside_a_container_whose_root_is_the_scratch(sh: &Shell) {
        sh.passes(&format!(
            r#"{}
            job='for scratch in /etc /,store=memory; do for run in 1 2; do
                unladen run --layers /layers --scratch $scratch --setup "cd /etc; busybox rm passwd; echo a >a; busybox ln a b" --key 1 \
                    -- sh -c "echo b >>/etc/a; busybox cat /etc/b; test ! -e /etc/passwd"
            done; done; busybox ls /etc/passwd; test ! -e /etc/a'
            expect 'what the jobs see, and the real file' 'a b a b a b a b /etc/passwd' \
                "$(docker run --rm --network none -w /tmp --cap-add SYS_ADMIN --security-opt apparmor=unconfined --tmpfs /var/tmp $image -- sh -ec "$job" 2>said)"
            expect 'the second runs' 2 "$(grep -c reused said)"
            docker run --rm --network none -w /tmp --cap-add SYS_ADMIN --security-opt apparmor=unconfined --tmpfs /var/tmp $image -- \
                unladen compare --runs 1 --layers /layers --scratch /,store=memory --setup 'echo a >/etc/a' --key 1 -- test -e /etc/a"#,
            crate::docker::IMAGE
        ));
    }
}
