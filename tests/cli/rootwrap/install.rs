//! `unladen rootwrap install` and `uninstall`.

use super::PRIVATE_ETC;
use crate::harness::Need::{Root, Tool};
use crate::harness::cases;

/// A service `demo`, one of whose wrappers is a link, as Debian's alternatives make it.
const DEMO: &str = r#"private /etc /usr/local; chmod 755 . ..; cd /usr/local; chown root: . bin; chmod 755 . bin; cd - >/dev/null
    mkdir /etc/demo; (cd /etc/demo; commands id; mv conf rootwrap.conf); bin=/usr/local/bin
    printf '#!/bin/sh\necho python\n' | tee $bin/demo-rootwrap >$bin/python3-demo; chmod 755 $bin/*demo*; ln -s python3-demo $bin/demo-rootwrap-daemon
    state() { stat -c '%N %i %a %u' $bin/*demo*; }; state >before"#;

cases! {
    #[needs(Root, PRIVATE_ETC, Tool("sudo"))]
    fn a_service_switches_under_its_own_sudoers_rule_and_back(sh: &Shell) {
        sh.passes(
            &format!(r#"{DEMO}
            echo "nobody ALL = (root) NOPASSWD: $bin/demo-rootwrap /etc/demo/rootwrap.conf *" >/etc/sudoers.d/test
            call() {{ ordinary sudo demo-rootwrap /etc/demo/rootwrap.conf id -u; }}
            steps() {{ unladen rootwrap "$@" | cut -d' ' -f1,2; }}
            expect 'anyone may have a dry run' "would replace $bin/demo-rootwrap, would replace $bin/demo-rootwrap-daemon," \
                "$(ordinary unladen rootwrap install demo --dry-run | cut -d' ' -f1-3)"
            expect 'only root may install' 125 "$(status ordinary unladen rootwrap install demo)"
            state | cmp - before
            expect 'the original answers at first' python "$(call)"

            expect 'install replaces both' 'done: replace done: replace' "$(umask 0; steps install demo)"
            expect 'ours answers, as root' 0 "$(call)"
            for file in $bin/demo-rootwrap{{,-daemon}}; do
                expect "$file is root's own copy" 'regular file 755 0:0 1' "$(stat -c '%F %a %u:%g %h' $file)"
            done
            cmp $bin/demo-rootwrap-daemon ../bin/unladen-rootwrap-daemon
            chmod 777 $bin/demo-rootwrap
            expect 'a second install mends only what is wrong' 'done: update done: leave' "$(steps install demo)"

            expect 'a dry run of uninstall' 'would restore would restore' "$(steps uninstall demo --dry-run)"
            expect 'ours still answers' 0 "$(call)"
            expect 'uninstall restores both' 'done: restore done: restore' "$(steps uninstall demo)"
            expect 'the original answers again' python "$(call)"
            state | cmp - before
            expect 'a second uninstall does nothing' 'done: leave done: leave' "$(steps uninstall demo)""#),
        )
        .says("run it with sudo");
    }

    #[needs(Root, PRIVATE_ETC, Tool("cc"))]
    fn a_caller_always_finds_a_whole_wrapper_and_an_upgraded_one_is_not_lost(sh: &Shell) {
        // This original is compiled, since an interpreter opens its script anew and may get ours.
        sh.passes(
            &format!(r#"{DEMO}
            echo 'int puts(const char *); int main(void) {{ return puts("python") < 0; }}' | cc -xc -o $bin/demo-rootwrap -
            until [ -e stop ]; do $bin/demo-rootwrap /etc/demo/rootwrap.conf id -u 2>&1 || echo failed; done >calls &
            for _ in 1 2 3; do
                unladen rootwrap install demo
                await grep -qx 0 calls
                unladen rootwrap uninstall demo
                await grep -q python calls
            done >/dev/null
            touch stop
            wait $!
            expect 'each call was answered by ours or the original' '0 python' "$(sort -u calls)"

            upgrade() {{
                unladen rootwrap install demo >/dev/null
                printf '#!/bin/sh\necho %s\n' $1 >$bin/new
                chmod +x $bin/new
                mv $bin/new $bin/demo-rootwrap
            }}
            upgrade second
            unladen rootwrap install demo >/dev/null
            unladen rootwrap uninstall demo >/dev/null
            expect 'an upgrade survives install and uninstall' second "$($bin/demo-rootwrap)"
            upgrade third
            unladen rootwrap uninstall demo >/dev/null
            expect 'and uninstall alone' third "$($bin/demo-rootwrap)"
            expect 'no saved original is left' 'demo-rootwrap demo-rootwrap-daemon python3-demo' "$(ls $bin | grep demo)""#),
        );
    }

    #[needs(Root, PRIVATE_ETC)]
    fn a_wrapper_is_known_by_its_mark_and_one_of_the_first_release_by_its_saved_original(sh: &Shell) {
        // Like that release's: no mark, and these bytes.
        let unmarked = "cp /bin/true $bin/new
            echo 'unladen-rootwrap refuses to run setuid or setgid; run chmod ug-s on it' >>$bin/new
            mv $bin/new $bin/demo-rootwrap";
        let step = "step() { unladen rootwrap $1 demo | sed -n 1p | cut -d' ' -f2; }";
        sh.passes(&format!(
            r#"{DEMO}; {step}
            expect 'the original is saved' replace "$(step install)"
            {unmarked}
            expect 'beside a saved original, the file is ours' update "$(step install)"
            expect 'uninstall' restore "$(step uninstall)"
            expect 'the original is back' python "$($bin/demo-rootwrap)""#
        ));
        sh.passes(&format!(
            r#"{DEMO}; {step}
            {unmarked}
            cp $bin/demo-rootwrap theirs
            expect 'with no saved original, the file is not ours' replace "$(step install)"
            expect 'uninstall' restore "$(step uninstall)"
            cmp theirs $bin/demo-rootwrap"#
        ));
    }

    #[needs(Root, PRIVATE_ETC)]
    fn nothing_changes_where_the_switch_would_be_unsafe_or_break_the_service(sh: &Shell) {
        for (damage, command, message) in [
            ("chmod g+w $bin", "install demo", "others can write to /usr/local/bin"),
            ("chown nobody /usr/local", "install demo", "/usr/local belongs to user 65534"),
            ("mkdir -m 777 open; ln -s $bin open/link", "install demo --dir open/link", "others can write to"),
            ("echo oops >>/etc/demo/d/a.filters", "install demo-rootwrap", "a.filters:3"),
            (":", "install ../demo", "is no service"),
            (":", "install absent", "name its directory with --dir"),
            ("unladen rootwrap install demo; chown nobody $bin/python3-demo; state >before", "uninstall demo", "belongs to user 65534"),
            ("rm ../bin/unladen-rootwrap-daemon", "install demo", "unladen-rootwrap-daemon is missing"),
        ] {
            sh.prints(&format!("{DEMO}; {{ {damage}; }} >/dev/null; status unladen rootwrap {command}; state | cmp - before"), "125").says(message);
        }
        sh.passes(
            r#"cp ../bin/unladen-rootwrap{,-daemon}
            mkdir small
            mount -t tmpfs -o size=64k,mode=755 small small
            echo old >small/demo-rootwrap
            expect 'a full disk fails it' 125 "$(status unladen rootwrap install demo --dir small)"
            expect 'the original stays' old "$(cat small/demo-rootwrap)"
            expect 'nothing is left beside it' demo-rootwrap "$(ls small)""#,
        )
        .says("No space left");
    }
}
