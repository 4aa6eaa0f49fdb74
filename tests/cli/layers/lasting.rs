//! `unladen scratch`.

use super::passes;
use crate::harness::Need::{Root, UserNamespaces};
use crate::harness::{PYTHON, cases};

cases! {
    #[needs(Root, PYTHON)]
    fn it_lasts_across_commands_and_leaves_nothing(sh: &Shell) {
        passes(sh, r#"mkdir stores s/inner; echo real >s/f; mount -t tmpfs none s/inner
            holder() { unladen scratch list | awk "\$4 == \"$PWD/s\" { print \$3 }"; }
            for scratch in s,store=memory s,dir=stores; do
                expect 'it lets go of our output' '' "$(unladen scratch mount $scratch -q --setup 'echo layer >>s/f' --key 1)"
                echo step >>s/f; touch s/inner/f
                expect 'the next step' 'real layer step' "$(<s/f)"
                pid=$(holder)
                expect 'a second mount' 125 "$(status unladen scratch mount s)"
                expect 'its layer is in use' 125 "$(status unladen layers remove $(first_key))"
                mkdir s/other; mount -t tmpfs none s/other
                expect 'under another mount' 125 "$(status unladen scratch unmount s; umount s/other)"
                expect 'while it is used' 125 "$(status unladen scratch unmount s 3<s/f)"
                expect 'and it is still whole' s/inner/f "$(ls s/inner/*)"
                unladen scratch unmount s
                await gone $pid
                expect 'afterwards' real "$(cat s/f; ls -A stores s/inner | grep -v : || :; holder)"
                unladen layers remove $(first_key)
            done
            expect 'unmounting something else' 125 "$(status unladen scratch unmount s/inner)""#)
            .says("has a scratch already")
            .says("other is mounted on it")
            .says("no lasting scratch");
    }

    #[needs(Root, PYTHON)]
    fn it_ends_with_a_plain_umount_or_its_namespace_whatever_else_is_mounted(sh: &Shell) {
        passes(sh, r#"mkdir later; holder() { unladen scratch list | awk "/ ${PWD//\//.}.$1$/ { print \$3 }"; }
            unladen scratch mount s,store=memory; unladen scratch mount later,store=memory
            pid=$(holder s); umount s
            await gone $pid
            holder later >pid"#);
        sh.passes("await gone $(<pid)");
    }

    #[needs(UserNamespaces)]
    fn it_takes_root(sh: &Shell) {
        sh.prints("status ordinary unladen scratch mount .", "125").says("needs root");
    }
}
