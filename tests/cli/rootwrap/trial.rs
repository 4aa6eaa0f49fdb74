//! `install --trial` and `report`, with the real original.

use super::{ORIGINAL, PRIVATE_ETC};
use crate::harness::Need::Root;
use crate::harness::cases;

/// A service `demo` on trial.
const ON_TRIAL: &str = r#"private /etc /var/lib /var/log; chmod 755 . ..; mkdir venv /etc/demo
    (cd /etc/demo; filters 'sh: CommandFilter, sh, root' 'loose: RegExpFilter, echo, root, echo, a|b' \
        'nice: ChainingRegExpFilter, nice, root, nice' 'v: EnvFilter, env, root, KEY=, printenv'; mv conf rootwrap.conf)
    for pair in rootwrap:main rootwrap-daemon:daemon; do
        printf '#!/usr/bin/python3\nfrom oslo_rootwrap import cmd\nif __name__ == "__main__": cmd.%s()\n' ${pair#*:} >venv/demo-${pair%:*}
    done
    chmod 755 venv/*
    call() { with_original venv/demo-rootwrap /etc/demo/rootwrap.conf "$@" 2>&1 <<<input || echo "status $?"; }
    calls() { call sh -c 'cat; env | sort; ls /proc/$$/fd; exit 3'; call rm s3cret; call env KEY=s3cret printenv KEY; call nice env KEY=s3cret printenv KEY; call; }
    calls >before
    unladen rootwrap install demo --dir venv --trial >&2
    log=/var/log/demo-rootwrap-trial.jsonl"#;

cases! {
    #[needs(Root, PRIVATE_ETC, ORIGINAL)]
    fn the_original_goes_on_deciding_and_differences_are_logged_without_secrets(sh: &Shell) {
        sh.passes(&format!(
            r#"{ON_TRIAL}
            expect 'there is no log yet' 125 "$(status unladen rootwrap report demo)"
            calls | diff before - >&2
            unladen rootwrap report demo >&2
            expect 'what only the original allows still runs' as3cret "$(call echo as3cret)"
            daemon 'assert real(["venv/demo-rootwrap-daemon", "/etc/demo/rootwrap.conf"]).execute(["echo", "as3cret"])[1] == "as3cret\n"'
            expect 'a difference sets the status' 1 "$(status unladen rootwrap report demo --json report | tee /dev/stderr | tail -1)"
            expect 'the log has no word of a request' 1 "$(status grep s3cret $log)"
            expect 'and is private' 600 "$(stat -c %a $log)"

            unladen rootwrap install demo --dir venv >&2
            expect 'after the switch ours decides' 99 "$(status venv/demo-rootwrap /etc/demo/rootwrap.conf echo ab)"
            unladen rootwrap uninstall demo --dir venv >&2
            expect 'nothing is left' 'demo-rootwrap demo-rootwrap-daemon' "$(ls venv)"
            calls | diff before - >&2"#
        ))
        .says("Differences: 0.")
        .says("the verdict differs; oslo.rootwrap: allow (filter loose); unladen: deny");
        let report = sh.json("report");
        assert_eq!([&report["calls"], &report["daemon_calls"], &report["differences"][0]["calls"]], [6, 1, 2]);
        assert!(report["likely_saving_seconds"].as_f64() > Some(0.0));
    }

    #[needs(Root, PRIVATE_ETC, ORIGINAL)]
    fn a_trial_that_goes_wrong_changes_no_call(sh: &Shell) {
        sh.passes(&format!(
            r#"{ON_TRIAL}
            chmod 666 /etc/demo/d/a.filters
            calls | diff before - >&2
            unladen rootwrap report demo >&2 || :
            rm $log; ln -s $PWD/victim $log
            calls | diff before - >&2
            expect 'a link in place of the log is not followed' 1 "$(status test -e victim)"
            rm venv/*.unladen-trial
            calls | diff before - >&2"#
        ))
        .says("unladen: bad-configuration");
    }

    fn a_log_reads_however_it_was_saved_and_damage_is_counted(sh: &Shell) {
        sh.passes(
            r#"line='{"schema":1,"time":%s,"original_seconds":1.5,"our_seconds":0.5,"difference":null}\r\n\n'
            printf "\xef\xbb\xbf$line${line}cut" 100 160 >log
            unladen rootwrap report --log log >&2
            echo other >log
            expect 'what is no log is an error' 125 "$(status unladen rootwrap report --log log)""#,
        )
        .says("Calls: 2 in 1m. Differences: 0. Switching would have saved about 2")
        .says("1 line could not be read");
    }
}
