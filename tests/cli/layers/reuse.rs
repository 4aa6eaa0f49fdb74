//! When a set-up runs, and what becomes of one that goes wrong.

use super::passes;
use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::{PYTHON, cases};
use crate::sweeps::GUEST;

cases! {
    #[needs(Root, PYTHON)]
    fn each_part_of_the_key_is_a_reason_to_run_and_is_named(sh: &Shell) {
        passes(sh, r#"echo 1 >list; echo 1 >version; export NAMED=1 OTHER=1
            try() { outcomes --scratch s --setup 'echo $NAMED >s/f' --key "${text-1}" --key-file list --key-from 'cat version; touch s/junk' "$@" -- test ! -e s/junk; }
            expect 'at first' 'no layer has its key' "$(try)"
            touch list
            expect 'with a new time and another variable' reused "$(OTHER=2 try)"
            expect 'with a named variable' 'its key changed with $NAMED' "$(NAMED=2 try)"
            expect 'the older layer is still there' reused "$(try)"
            expect 'with a text' 'its key changed with --key' "$(text=2 try)"
            echo 2 >list
            expect 'with a file' 'its key changed with list' "$(try)"
            echo 2 >version
            expect 'with an output' 'its key changed with the output of --key-from' "$(try)"
            expect 'with a user' 'its key changed with its user' "$(chmod 777 s; try --user 65534)"
            expect 'with age' 'its layer is past the --max-age of 1s' "$(chmod 755 s; sleep 1; try --max-age 1s)"
            unladen run --scratch s --setup : --key 1 -- true; unladen run --scratch s --setup : --key 1 -- true"#)
            .says("unladen: set-up 1 runs, since no layer has its key\nunladen: set-up 1 reused layer ");
    }

    #[needs(Root, PYTHON)]
    fn only_a_change_to_what_a_layer_covers_is_a_reason_to_run(sh: &Shell) {
        passes(sh, r#"mkdir -p s/tree/in s/shared; echo 1 | tee s/edited s/source s/tree/in/f >s/deleted
            try() { outcomes --scratch s --setup 'cd s; echo 2 >>edited; rm -rf deleted tree; touch added; cd shared; touch $(seq 300)' --key 1 -- cp s/source seen; }
            try >/dev/null
            echo 2 >s/source; touch s/new s/shared/new; cp -a s copy; rm -r s; mv copy s; touch s/edited
            expect 'unrelated edits, new times and new inodes' 'reused 2' "$(try; cat seen)"
            sleep 2.1; unladen layers prune --all >/dev/null; try >/dev/null
            touch -r s/edited time; echo 3 >s/edited; touch -r time s/edited
            changed() { expect "$1" "$1 has changed, which its layer covers reused" "$(try; try)"; }
            changed s/edited
            echo 3 >s/deleted; changed s/deleted
            touch s/tree/in/more; changed s/tree
            touch s/added; changed s/added
            touch s/shared/77; changed s/shared/77
            chmod 700 s/shared; changed s/shared
            expect 'the replaced layers are gone' 1 "$(stored)""#);
    }

    #[needs(Root, PYTHON)]
    fn a_layer_is_not_reused_if_its_key_or_what_it_covers_changed_while_it_was_made(sh: &Shell) {
        passes(sh, r#"wait_for() { printf 'touch talk/%s; until [ -e talk/%s ]; do sleep 0.02; done' $1 $2; }
            # meanwhile CHANGE UNDO: prints what the job after that sees.
            meanwhile() {
                rm -rf s talk cache; mkdir -p s/d; echo old | tee key >s/d/f
                plan=(--scratch $scratch --setup "echo more >>s/d/f; $(wait_for ready go); cat key >>s/d/f" --key-file key --setup-cache talk)
                unladen run -q "${plan[@]}" -- true &
                await test -e talk/ready; eval "$1"; touch talk/go; wait $!; eval "${2-}"
                unladen run -q "${plan[@]}" --report report -- sh -c 'cat s/d/f; stat -c %a s/d'
            }
            for scratch in s s,copy=true; do
                expect 'an edit' 'new more old 755' "$(meanwhile 'echo new >s/d/f')"
                expect 'a removal' 'more old 755' "$(meanwhile 'rm s/d/f')"
                expect 'a mode' 'old more old 700' "$(meanwhile 'chmod 700 s/d')"
                expect 'a key file' 'old more old 755' "$(meanwhile 'echo new >key' 'echo old >key')"
                meanwhile 'touch s/d/unrelated' >/dev/null
                expect 'an unrelated file' 1 "$(grep -c '"reused": true' report)"
            done"#)
            .says("since key changed while it ran");
    }

    #[needs(Root, PYTHON)]
    fn a_directory_made_anew_a_link_in_a_layer_and_a_pipe_all_count(sh: &Shell) {
        passes(sh, r#"mkdir s/d; touch s/d/a; echo 1 >outside
            try() {
                outcomes --scratch s,copy=true --setup 'rm -r s/d; mkdir s/d; ln -s ../../outside s/d/link' --key-file <(echo list) \
                    --setup 'cp -L s/d/link s/copy' --key-file s/d -- cmp outside s/copy
            }
            try >/dev/null
            expect 'at first' 'reused reused' "$(try)"
            echo 2 >outside
            expect 'where the link leads' 'reused its key changed with s/d' "$(try)"
            touch s/d/b
            expect 'a new real file' 's/d has changed, which its layer covers' "$(try | head -n1)""#);
    }

    #[needs(Root, PYTHON)]
    fn a_base_is_shared_and_a_new_base_outdates_what_was_made_on_it(sh: &Shell) {
        passes(sh, r#"cat >plan <<'END'
scratch = "s"
[[setup]]
run = "date +%N >s/base; touch s/list"
key = 1
[[setup]]
run = "cp s/base s/$WANTED"
key-file = "s/list"
key-from = "test -e s/base"
END
            try() { WANTED=$1 outcomes --plan plan -- cmp s/base s/$1; }
            try a >/dev/null
            expect 'other dependencies' 'reused its key changed with $WANTED' "$(try b)"
            unladen layers remove $(unladen layers list | awk '/date/ { print $1 }')
            expect 'a new base' 'no layer has its key the layer beneath it was made again' "$(try a)""#);
    }

    #[needs(Root, PYTHON)]
    fn a_set_up_that_goes_wrong_saves_nothing_and_the_job_does_not_start(sh: &Shell) {
        passes(sh, r#"fails() { expect "$1" '125 0' "$(status unladen run --scratch s,store=memory,size=4M --setup "touch s/f; $1" --key 1 "${@:2}" -- echo started; stored)"; }
            fails 'exit 3'
            fails 'kill -KILL $$'
            fails 'cat /dev/zero >s/f; sleep 0.3; rm s/f'
            fails : --key-from false
            fails : --key-from yes
            fails : --key-file absent
            for signal in TERM KILL; do
                unladen run -q --scratch s --setup 'trap "exit 0" TERM; echo $$ >talk/pid; sleep 60 & wait' --key 1 --setup-cache talk -- touch started &
                await test -s talk/pid; kill -$signal $!; wait $! || echo $? >>statuses
                await gone $(<talk/pid); rm talk/pid
            done
            expect 'unladen ends as it was told to' '143 137' "$(<statuses)"
            expect 'and starts no job' 1 "$(status test -e started)"
            expect 'no layer has a key' '' "$(ls cache/unladen/layers/keys)"
            await eval 'unladen layers prune >/dev/null; [ $(stored) = 0 ]'
            mkdir small; mount -t tmpfs -o size=1M,mode=700 none small
            expect 'a full store' '125' "$(status unladen run --layers small --scratch s --setup 'head -c 2M /dev/zero >s/f' --key 1 -- echo started; ls small/data)""#)
            .says("set-up 1 failed (exit status: 3), so the job did not start")
            .says("the scratch was full")
            .says("printed over 64 MiB")
            .says("cannot read --key-file absent")
            .says("No space left on device");
    }

    #[needs(Root, LoopDevices, PYTHON)]
    fn a_layer_is_on_disk_before_anything_can_use_it(sh: &Shell) {
        passes(sh, r#"truncate -s 32M image; mkfs.ext4 -q image; mkdir cache; mount -o loop image cache
            plan=(--scratch s --setup 'seq 20000 >s/f' --key 1)
            # The copy is the disk as a crash would leave it.
            unladen run -q "${plan[@]}" -- cp image crashed
            mount -o loop crashed cache
            expect 'the layer' reused "$(outcomes "${plan[@]}" -- sh -c 'seq 20000 | cmp - s/f')"
            : >cache/unladen/layers/data/*/changes.json
            expect 'a damaged layer' 'its layer is damaged' "$(outcomes "${plan[@]}" -- true)""#);
    }

    #[needs(Root, PYTHON)]
    fn eight_jobs_at_once_run_the_set_up_once_and_its_daemon_is_ended(sh: &Shell) {
        passes(sh, r#"setup='echo ran >>talk/runs; setsid sh -c "echo \$\$ >talk/pid; while :; do echo >>s/log; sleep 0.01; done" & sleep 0.5'
            for n in {1..8}; do
                unladen run -q --scratch s --setup "$setup" --key 1 --setup-cache talk -- sh -c '! kill -0 $(cat talk/pid) 2>/dev/null && cksum <s/log' >>seen &
                jobs+=($!)
            done
            for job in "${jobs[@]}"; do wait $job; done
            expect 'the set-up' ran "$(<talk/runs)"
            expect 'all see one layer' 8 "$(uniq -c seen | awk '{ print $1 }')""#);
    }

    #[needs(Root, PYTHON)]
    fn with_user_only_the_command_line_gets_root_for_a_set_up(sh: &Shell) {
        passes(sh, r#"chmod 777 s; mkdir -m 777 talk; install -m 600 /dev/null secret
            plan=(--user 65534 --scratch s --setup 'id -u >s/f' --key-from 'id -u >talk/key' --setup-cache talk)
            expect 'as the user' '65534 65534 65534' "$(unladen run -q "${plan[@]}" -- sh -c 'cat s/f talk/key; id -u')"
            expect 'as root' '0 0 65534' "$(rm talk/key; unladen run -q "${plan[@]}" --setup-as-root -- sh -c 'cat s/f talk/key; id -u')"
            expect "a file that is not the user's to read" 125 "$(status unladen run "${plan[@]}" --key-file secret -- true)"
            for line in 'setup-as-root = true' 'registry = "oci+http://127.0.0.1:1/x"'; do
                echo "$line" >plan
                expect "$line in a plan file" 125 "$(status unladen run "${plan[@]}" --plan plan -- true)"
            done"#)
            .says("a plan file cannot ask for root")
            .says("a plan file cannot choose the registry");
    }

    #[needs(Root, PYTHON)]
    fn a_set_up_that_finds_its_work_done_is_asked_again(sh: &Shell) {
        passes(sh, r#"touch s/installed s/other; export HOME=$PWD/home
            try() { outcomes --scratch s --setup-cache '~/c' --setup '[ -e s/installed ] || touch s/installed' --key 1 --setup 'touch s/next' --key 1 -- test -e s/installed; }
            try >/dev/null
            expect 'the layer above is still good' reused "$(try | tail -n1)"
            rm s/installed; try >/dev/null
            expect 'once it has had to install' 'reused reused' "$(try)"
            expect 'a tilde is the home' c "$(ls home)""#)
            .says("it changed nothing");
    }

    fn a_set_up_with_a_part_missing_is_refused(sh: &Shell) {
        sh.refuses("unladen run --scratch . --setup true").says("has no key").says("--key-file");
        sh.refuses("unladen run --scratch . --key 1 --setup true").says("move it after");
        sh.refuses("unladen run --scratch . --setup '' --key 1").says("has no command");
        sh.refuses("unladen run --setup true --key 1").says("add --scratch");
        sh.refuses("unladen run --layers-size 20").says("has no unit");
        sh.refuses("unladen run --push").says("add --registry");
    }

    #[needs(Root, PYTHON)]
    fn compare_runs_the_set_up_every_time_on_one_side_and_once_on_the_other(sh: &Shell) {
        passes(sh, r#"mkdir s/talk
            unladen compare --runs 3 --json report --layers s/layers --scratch s --setup-cache s/talk --setup 'echo >>s/talk/runs; test ! -e s/f; touch s/f' --key 1 -- test -e s/f
            expect 'the runs of the set-up' 4 "$(wc -l <s/talk/runs)"
            expect 'the real directory' 'layers talk' "$(ls s)""#)
            .says("a first run made the layers");
        assert!(sh.json("report")["other_work"].is_null());
    }

    #[needs(GUEST, Tool("mkfs.ext4"))]
    fn a_job_on_a_storage_server_gets_its_layers_and_a_scratch_there_can_last(sh: &Shell) {
        sh.passes(&crate::disk::attach::in_guest(
            r#"mount -t tmpfs -o mode=700 none /mnt; cd /mnt; mkdir s; serve --size 64M --temporary
            plan=("s,store=$uri" --layers layers --setup 'date +%N >s/f' --key 1)
            first=$(unladen run -q --scratch "${plan[@]}" -- cat s/f)
            expect 'the next job' "$first" "$(unladen run -q --scratch "${plan[@]}" -- cat s/f)"
            unladen scratch mount "${plan[@]}"
            expect 'a lasting scratch' "$first 1" "$(cat s/f; attached)"
            unladen scratch unmount s
            await eval '[ $(attached) = 0 ]'"#,
        ));
    }
}
