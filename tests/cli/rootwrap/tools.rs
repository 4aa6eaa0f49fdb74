//! `unladen rootwrap check`, `explain` and `sudoers`.

use serde_json::json;

use super::PRIVATE_ETC;
use crate::harness::Need::{Root, Tool};
use crate::harness::cases;

cases! {
    fn turning_the_privsep_filter_off_is_advised_only_where_the_services_own_cover_the_helper(sh: &Shell) {
        sh.passes(
            r#"install -D /bin/true programs/privsep-helper
            advice() { filters "$@"; unladen rootwrap check conf | grep -c 'allow_privsep_helper = false' || :; }
            start='--config-file, /etc/(?!\.\.).*, --privsep_context, service.privileged.default, --privsep_sock_path'
            working="as_cinder: RegExpFilter, privsep-helper, root, privsep-helper, $start, /tmp/.*"
            useless="as_neutron: PathFilter, privsep-helper, root, $start, /"
            expect 'with a filter that works' 1 "$(advice "$working")"
            expect 'with a pattern in a PathFilter' '0 0' "$(advice "$useless"; advice "$working" "$useless")"
            expect 'with none' 0 "$(advice)""#,
        );
    }

    fn check_names_every_error_with_its_line(sh: &Shell) {
        sh.passes(
            r#"filters 'a: CommandFilter, a' 'b: KillFilter, root'
            printf '[Filters]\none\n\ntwo\n' >d/b
            touch d/c
            status unladen rootwrap check conf >report
            expect 'each error in the filters' '/d/a.filters:2: error  /d/a.filters:3: error  /d/b:2: error  /d/b:4: error  /d/c: error' \
                "$(grep -o '/d/[^ ]* error' report)"
            expect 'the status' 97 "$(tail -1 report)"

            setting use_syslog=maybe rlimit_nofile=0
            status unladen rootwrap check conf >report
            expect 'each error in the settings' 'conf:4: error:  conf:5: error:  Filters: 0.' "$(head -n -1 report | cut -d' ' -f1,2)"
            expect 'the status' 97 "$(tail -1 report)"
            expect 'a missing file is an error' 97 "$(status unladen rootwrap check absent --json findings | tail -1)"
            expect 'the JSON may not replace the input' 125 "$(status unladen rootwrap check conf --json conf)""#,
        );
        assert_eq!(sh.json("findings")["findings"][0]["severity"], "error");
    }

    fn check_warns_of_what_is_unsafe_and_lists_each_difference(sh: &Shell) {
        let cases = [
            ("a: CommandFilter, dd, root", "warning: a: dd with any arguments is equal to full root"),
            (r"b: RegExpFilter, cat, root, cat, /etc/(?!\.\.).*", "admits .. in a path, as in /etc/x/../../x"),
            ("c: CommandFilter, ls, root, -l", "warning: c: these fields are ignored, and restrict no word: -l"),
            ("d: Commandfilter, ls, root", "is CommandFilter meant?"),
            ("e: RegExpFilter, ls, root, ls, (a{1,2})", "a comma ends a pattern"),
            ("f: CommandFilter, absent, root", "absent, is not installed"),
            ("g: CommandFilter, ls, nobody-at-all", "there is no user"),
            ("h: CommandFilter, ls, root", "h: a later entry of this name replaces it"),
            ("h: RegExpFilter, ls, root, ls, a|b", "difference: h: `a|b` must match the whole word"),
            (r"i: RegExpFilter, ls, root, ls, \d+", r"difference: i: `\d+` takes only 0 to 9"),
            ("j: RegExpFilter, ls, root, ls, a++", "difference: j: `a++` never matches"),
            ("k: PathFilter, ls, root, /srv", "difference: k: a name that only begins with /srv"),
            ("l: IpFilter, ip, root", "difference: l: it refuses batch mode"),
            ("m: IpNetnsExecFilter, ip, root", "difference: m: it refuses an inner command that is a path"),
            ("n: KillFilter, root, ls", "difference: n: it takes a process id of plain digits"),
            ("p: RegExpFilter, sh, root, sh, -c, .*", "may be equal to full root"),
            ("q: RegExpFilter, ls, root, a{99999}", "refuses every request that reaches it"),
            ("o: CommandFilter, ls, nobody", "difference: o: it runs with its user's group"),
        ];
        let entries: String = cases.iter().map(|(entry, _)| format!("'{entry}' ")).collect();
        sh.prints(
            &format!(r"filters {entries} 'safe: RegExpFilter, ls, root, ls, /dev/[a-z]+'; echo '[Filters]' >d/a.filters~; setting exec_dir=/bin; sed -i 's|/d$|&,/var/tmp/absent/d|' conf
            unladen rootwrap check conf >report; grep -c safe: report || :"),
            "0",
        );
        for (line, (_, message)) in (2..).zip(cases) {
            sh.passes(&format!("grep -F a.filters:{line}: report >&2")).says(message);
        }
        sh.passes("cat report >&2")
            .says("a.filters~: warning: it looks like a backup")
            .says("conf:4: warning: exec_dir is no known key, and is ignored; is exec_dirs meant?")
            .says("/var/tmp/absent/d: warning: whoever can change it")
            .says("conf: warning: whoever can change it can become root");
    }

    fn explain_gives_the_verdict_and_runs_nothing(sh: &Shell) {
        sh.passes(
            r#"filters 'far: RegExpFilter, ls, root, ls' 'near: RegExpFilter, ls, root, ls, -l, /dev/.*' 'gone: CommandFilter, gone, root' \
                'touch: EnvFilter, env, root, A=, touch' 'nice: ChainingRegExpFilter, nice, root, nice'
            # explain JSON WORD...: prints the explanation, and then the status.
            explain() { status unladen rootwrap explain conf --json $1 -- "${@:2}" | sed "s|$PWD/||"; }
            expect 'an allowed command' "allow: filter touch (d/a.filters:5) would run as root: A=1 /usr/bin/touch 'a b'
                0" "$(explain allow env A=1 touch 'a b')"
            expect 'it is not run' 1 "$(status test -e 'a b')"
            expect 'a missing program' 'no-executable: filter gone (d/a.filters:4)
                it accepts the command, but gone is not installed, or not in exec_dirs
                96' "$(explain gone gone)"
            expect 'a refused command' 'deny: no filter accepts the command; these come nearest
                nice (d/a.filters:6): no filter of its user allows the command in it
                near (d/a.filters:3): word 3 does not match `/dev/.*`
                far (d/a.filters:2): it takes 1 word, and the request has 3
                99' "$(explain deny nice ls -l /etc)"
            expect 'a misspelled command' 'deny: no filter accepts the command; these come nearest
                touch (d/a.filters:5): its first word is `touch`
                99' "$(explain slip tuoch)"
            unladen rootwrap explain conf --json - -- ls >plain"#,
        );
        let keys = |file| json!(["schema", "verdict", "filter", "argv"].map(|key| sh.json(file)[key].clone()));
        assert_eq!(keys("allow"), json!([1, "allow", "touch", ["/usr/bin/touch", "a b"]]));
        assert_eq!(keys("gone"), json!([1, "no-executable", "gone", null]));
        assert_eq!(keys("deny"), json!([1, "deny", null, null]));
        assert_eq!(keys("plain"), json!([1, "allow", "far", ["/usr/bin/ls"]]));
    }

    #[needs(Root, PRIVATE_ETC, Tool("sudo"))]
    fn sudo_allows_by_the_rules_exactly_what_their_filters_do(sh: &Shell) {
        sh.passes(
            r#"private /etc
            mkdir programs
            cp /bin/true programs/open
            filters 'id: CommandFilter, id, root' 'as: CommandFilter, whoami, daemon' 'late: CommandFilter, whoami, root' 'none: RegExpFilter, true, root, true' \
                'one: RegExpFilter, echo, root, echo, a=b:c\.d' 'read: ReadFileFilter, /dev/null' \
                'two: RegExpFilter, echo, root, echo, a, b' 'dot: RegExpFilter, echo, root, echo, x.' 'glob: ReadFileFilter, /etc/*' \
                'ip: IpFilter, ip, root' 'open: CommandFilter, open, root' 'all: CommandFilter, uname, ALL' 'dir: CommandFilter, /usr/bin/, root' \
                'include /etc/x\: EnvFilter, env, root, A=, ls'
            unladen rootwrap sudoers conf --user nobody >/etc/sudoers.d/test
            chmod 440 /etc/sudoers.d/test
            visudo -cq
            expect 'the filters that get no rule' 'late two dot glob ip open all dir include privsep' \
                "$(sed -n 's/^# Filter \([a-z]*\).*): .*/\1/p' /etc/sudoers.d/test)"
            expect 'a rule for another user' daemon "$(ordinary sudo -nu daemon whoami)"
            verdict() { if "$@" &>/dev/null; then echo allow; else echo refuse; fi; }
            both() {
                expect "sudo on ${*:2}" $1 "$(verdict ordinary sudo -n "${@:2}")"
                expect "the filters on ${*:2}" $1 "$(verdict wrap "${@:2}")"
            }
            both allow id -u
            both allow true
            both allow echo a=b:c.d
            both allow cat /dev/null
            both refuse true x
            both refuse true ''
            both refuse true '""'
            both refuse echo a=b:cxd
            both refuse echo a=b:c.d ''
            both refuse echo 'a b'
            both refuse cat /dev/null /dev/null
            both refuse cat /etc/passwd
            both refuse uname
            expect 'ALL is no user' 125 "$(status unladen rootwrap sudoers conf --user ALL)"
            unladen rootwrap sudoers conf | visudo -cqf -"#,
        )
        .says("5 of 15 filters have a rule");
    }
}
