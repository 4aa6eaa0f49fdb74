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
        sh.prints(
            &format!(r#"{DEMO}; echo "nobody ALL = (root) NOPASSWD: $bin/demo-rootwrap /etc/demo/rootwrap.conf *" >/etc/sudoers.d/test
            call() {{ ordinary sudo demo-rootwrap /etc/demo/rootwrap.conf id -u; }}; do_() {{ unladen rootwrap "$@" | cut -d' ' -f1,2; }}
            ordinary unladen rootwrap install demo --dry-run | cut -d' ' -f1-3; status ordinary unladen rootwrap install demo; state | cmp - before
            call; (umask 0; do_ install demo); call; stat -c '%F %a %u:%g %h' $bin/demo-rootwrap{{,-daemon}}; cmp $bin/demo-rootwrap-daemon ../bin/unladen-rootwrap-daemon
            chmod 777 $bin/demo-rootwrap; do_ install demo; do_ uninstall demo --dry-run; call
            do_ uninstall demo; call; state | cmp - before; do_ uninstall demo"#),
            "would replace /usr/local/bin/demo-rootwrap, would replace /usr/local/bin/demo-rootwrap-daemon, 125
            python done: replace done: replace 0 regular file 755 0:0 1 regular file 755 0:0 1
            done: update done: leave would restore would restore 0 done: restore done: restore python done: leave done: leave",
        )
        .says("run it with sudo");
    }

    #[needs(Root, PRIVATE_ETC, Tool("cc"))]
    fn a_caller_always_finds_a_whole_wrapper_and_an_upgraded_one_is_not_lost(sh: &Shell) {
        // This original is compiled, since an interpreter opens its script anew and may get ours.
        sh.prints(
            &format!(r#"{DEMO}; echo 'int puts(const char *); int main(void) {{ return puts("python") < 0; }}' | cc -xc -o $bin/demo-rootwrap -
            (until [ -e stop ]; do $bin/demo-rootwrap /etc/demo/rootwrap.conf id -u 2>&1 || echo failed; done >calls) &
            for _ in 1 2 3; do unladen rootwrap install demo; await grep -qx 0 calls; unladen rootwrap uninstall demo; await grep -q python calls; done >/dev/null; touch stop; wait $!; sort -u calls
            upgrade() {{ unladen rootwrap install demo; printf '#!/bin/sh\necho %s\n' $1 >$bin/new; chmod +x $bin/new; mv $bin/new $bin/demo-rootwrap; }} >/dev/null
            upgrade second; unladen rootwrap install demo >/dev/null; unladen rootwrap uninstall demo >/dev/null; $bin/demo-rootwrap
            upgrade third; unladen rootwrap uninstall demo >/dev/null; $bin/demo-rootwrap; ls $bin | grep demo"#),
            "0 python second third demo-rootwrap demo-rootwrap-daemon python3-demo",
        );
    }

    #[needs(Root, PRIVATE_ETC)]
    fn a_wrapper_is_known_by_its_mark_and_one_of_the_first_release_by_its_saved_original(sh: &Shell) {
        // Like that release's: no mark, and these bytes.
        let unmarked = "cp /bin/true $bin/new; echo 'unladen-rootwrap refuses to run setuid or setgid; run chmod ug-s on it' >>$bin/new
            mv $bin/new $bin/demo-rootwrap";
        let act = |verb| format!("unladen rootwrap {verb} demo | sed -n 1p | cut -d' ' -f2");
        let [install, uninstall] = ["install", "uninstall"].map(act);
        let upgraded = format!("{DEMO}; {install}; {unmarked}; {install}; {uninstall}; $bin/demo-rootwrap");
        sh.prints(&upgraded, "replace update restore python");
        let look_alike = format!("{DEMO}; {unmarked}; cp $bin/demo-rootwrap theirs; {install}; {uninstall}; cmp theirs $bin/demo-rootwrap");
        sh.prints(&look_alike, "replace restore");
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
        sh.prints(
            r#"cp ../bin/unladen-rootwrap{,-daemon}; mkdir small; mount -t tmpfs -o size=64k,mode=755 small small; echo old >small/demo-rootwrap
            status unladen rootwrap install demo --dir small; cat small/demo-rootwrap; ls small"#,
            "125 old demo-rootwrap",
        )
        .says("No space left");
    }
}
