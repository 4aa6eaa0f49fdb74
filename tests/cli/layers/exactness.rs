//! A job sees on a layer what it would after really running the set-up.

use super::{passes, passes_unprivileged};
use crate::harness::Need::{LoopDevices, Root, Tool, UserNamespaces};
use crate::harness::{PYTHON, cases};

/// For each of `$seeds`: a random base, two random set-ups and a random job, beside doing it all for
/// real. `$start` fills the base, and `$scratch` and `$options` say how to run it.
const BESIDE_THE_REAL_THING: &str = r#"
    trees="python3 -BS $FIXTURES/trees.py"
    for seed in $seeds; do
        rm -rf s real; mkdir s real
        for tree in s real; do $start $tree base$seed; done
        before=$($trees describe s)
        for step in one two job; do $trees change real $step$seed; done
        $trees describe real >expected
        for run in first second; do
            unladen run -q --report report --scratch $scratch ${options-} \
                --setup "$trees change s one$seed" --key 1 --setup "$trees change s two$seed" --key 1 \
                -- sh -c "$trees change s job$seed; $trees describe s" >seen
            expect "the $run run of seed $seed on $scratch" '' "$(diff -a expected seen | head -n 8 | cut -c -200 || :)"
        done
        expect 'the second run reused both' 2 "$(grep -c '"reused": true' report)"
        expect 'the real files are as they were' "$before" "$($trees describe s)"
    done"#;

const RANDOM_BASE: &str = r#"start="python3 -BS $FIXTURES/trees.py change";"#;

cases! {
    #[needs(Root, LoopDevices, PYTHON)]
    fn random_set_ups_stack_as_they_would_for_real(sh: &Shell) {
        for scratch in ["s seeds='1 2 3 4 5 6'", "s,copy=true seeds='7 8'"] {
            passes(sh, &format!("{RANDOM_BASE} scratch={scratch}; {BESIDE_THE_REAL_THING}")).is_silent();
        }
        passes(sh, &format!("start=: scratch=s seeds='9 10'; {BESIDE_THE_REAL_THING}")).is_silent();
    }

    #[needs(Root, LoopDevices, PYTHON)]
    fn they_do_on_a_store_that_is_an_overlay_as_in_a_container(sh: &Shell) {
        let store = "mkdir -p lower upper work cache; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work store cache";
        // With no index, the kernel gives a new link to a lower file an inode number of its own.
        passes(sh, &format!("{store}; export NO_INODES=1; start=: scratch=s seeds='11 12 13'; {BESIDE_THE_REAL_THING}")).is_silent();
    }

    #[needs(Root, PYTHON)]
    fn hard_links_with_long_paths_hold_on_such_a_store_too(sh: &Shell) {
        passes(sh, r#"mkdir -p lower upper work cache; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work store cache
            long=$(printf %0255d); setup="mkdir s/$long; cd s/$long; echo a >$long; ln $long b"
            expect 'a write through one name' 'a b' "$(unladen run -q --scratch s --setup "$setup" --key 1 -- sh -c "cd s/$long; echo b >>b; cat $long")""#);
    }

    #[needs(Root, LoopDevices, PYTHON)]
    fn they_do_with_the_store_beneath_the_scratch(sh: &Shell) {
        passes(sh, &format!("{RANDOM_BASE} scratch=. seeds='14 15 16'; mkdir w; cd w; mkdir cache; XDG_CACHE_HOME=$PWD/cache\n{BESIDE_THE_REAL_THING}"))
            .is_silent();
    }

    #[needs(UserNamespaces, PYTHON)]
    fn they_do_for_an_ordinary_user(sh: &Shell) {
        // Without copy=true such a user cannot rename the real directories, with or without layers.
        passes_unprivileged(sh, &format!(
            "start=: scratch=s seeds='17 18 19'; {BESIDE_THE_REAL_THING}\n{RANDOM_BASE} scratch=s,copy=true seeds='20 21'; {BESIDE_THE_REAL_THING}"
        ));
    }

    #[needs(UserNamespaces, PYTHON)]
    fn an_ordinary_users_layer_holds_deletions_and_what_it_cannot_read(sh: &Shell) {
        passes_unprivileged(sh, r#"mkdir -p s/gone/in s/emptied; touch s/file s/emptied/old s/stays
            setup='cd s; rm -r gone file emptied; mkdir emptied locked; echo x >locked/f; chmod 0 locked/f locked'
            for store in memory disk; do
                expect "what the job sees on $store" 'emptied locked stays 0 x' \
                    "$(unladen run -q --scratch s,store=$store --setup "$setup" --key 1 -- sh -ec 'cd s; ls . emptied | grep -v :; stat -c %a locked; chmod -R 700 locked; cat locked/f')"
            done
            unladen layers export --all exported; unladen layers import exported >/dev/null
            unladen layers prune --all >/dev/null
            expect 'it can be removed' 0 "$(stored)""#);
    }

    #[needs(Root, PYTHON, Tool("setcap"), Tool("setfacl"))]
    fn capabilities_access_lists_holes_and_mapped_writes_survive_an_export_too(sh: &Shell) {
        passes(sh, r#"one='cd s; cp /bin/true ping; setcap cap_net_raw=ep ping; mkdir d; setfacl -m u:7:rx,d:u:7:r d; truncate -s 16M holes; echo old >mapped'
            two="python3 -c \"import mmap; f = open('s/mapped', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0]; m[:3] = b'new'\""
            run() {
                unladen run -q --scratch s,store=memory,copy=true --setup "$one" --key 1 --setup "$two" --key 1 --report report -- \
                    sh -c 'cd s; getcap ping; getfacl -cn d | grep :7:; stat -c "%s %b" holes; cat mapped'
            }
            seen='ping cap_net_raw=ep user:7:r-x default:user:7:r-- 16777216 0 new'
            expect 'as made' "$seen" "$(run)"
            unladen layers export --all exported
            rm -r cache
            unladen layers import exported >/dev/null
            expect 'as imported' "$seen" "$(run)"
            expect 'both were reused' 2 "$(grep -c '"reused": true' report)""#);
    }

    #[needs(Root, PYTHON)]
    fn mounts_beneath_the_scratch_and_other_scratches_are_part_of_the_layer(sh: &Shell) {
        passes(sh, r#"mkdir -p s/deep/inner other; touch s/resolv.conf; echo old >conf; chmod 750 s/deep
            mount -t tmpfs none s/deep/inner; mount --bind conf s/resolv.conf
            plan=(--scratch s --scratch other --setup 'echo new | tee s/deep/inner/f s/resolv.conf >other/f' --key 1)
            for outcome in 'no layer has its key' reused; do
                expect 'the layer' "$outcome" "$(outcomes "${plan[@]}" -- sh -c '{ cat s/deep/inner/f s/resolv.conf other/f; stat -c %a s/deep; } >seen')"
                expect 'what the job sees' 'new new new 750' "$(<seen)"
            done
            expect 'the real file' old "$(<conf)"
            mount -o remount,ro s/deep/inner
            expect 'a layer is not hidden by a mount that is now read-only' 125 "$(status unladen run "${plan[@]}" -- true)""#);
    }

    #[needs(Root, PYTHON)]
    fn a_set_up_writes_only_to_the_scratch_a_private_tmp_and_its_caches(sh: &Shell) {
        passes(sh, r#"mount -t tmpfs none /tmp; mount -t tmpfs none /dev/shm; echo real >/tmp/input
            export TMPDIR=$PWD
            setup='exec 2>/dev/null
                for place in . /etc /dev ~ cache/unladen/layers; do touch $place/leak && rm $place/leak && echo wrote to $place; done >s/said
                cat - /tmp/input >>s/said; mktemp >/tmp/input && touch /dev/shm/f downloads/f s/cached/f; echo noise'
            seen=$(echo input | unladen run -q --scratch s --setup "$setup" --key 1 --setup-cache downloads --setup-cache s/cached -- cat s/said - 2>err)
            expect 'it read /tmp, and left the job its input and output' 'real input' "$seen"
            expect 'its own output' noise "$(<err)"
            expect 'the real /tmp' 'input real' "$(ls /tmp; cat /tmp/input; ls /dev/shm)"
            expect 'the caches' 'downloads/f s/cached/f' "$(ls downloads/* s/cached/*)"
            expect 'what the layer holds' said "$(find cache/unladen/layers/data/*/files -type f -printf '%f ')""#);
    }

    #[needs(Root, UserNamespaces, PYTHON)]
    fn a_project_in_tmp_works_even_where_that_takes_no_overlay(sh: &Shell) {
        let script = r#"cd $(mktemp -d); mkdir s; echo real >input; export XDG_CACHE_HOME=$PWD/cache
            expect 'the job sees the layer' real "$(unladen run -q --scratch s --setup 'cp input /tmp/copy; cp /tmp/copy s; touch leak || :' --key-file input -- cat s/copy)"
            expect 'nothing leaked' 'cache input s' "$(ls; ls /tmp | grep copy || :)""#;
        sh.passes(&format!(
            "cat >script <<'END'\n{script}\nEND
            mount -t tmpfs none /tmp; bash -eu script; ordinary bash -eu script
            # In a user namespace, a mount beneath it rules out an overlay.
            mkdir /tmp/mounted; mount -t tmpfs none /tmp/mounted; ordinary bash -eu script"
        ));
    }

    #[needs(Root, PYTHON)]
    fn what_a_set_up_made_can_be_kept_whether_or_not_it_ran(sh: &Shell) {
        passes(sh, r#"touch s/other
            for outcome in 'no layer has its key' reused; do
                expect 'the layer' "$outcome" "$(outcomes --scratch s --setup 'mkdir s/out; echo made >s/out/f' --key 1 --keep s/out -- true)"
                expect 'what is kept' made "$(<s/out/f)"
                rm -r s/out
            done"#);
    }
}
