//! What is found in real programs.

use serde_json::json;

use super::{finding, text};
use crate::flushes::{C_32_BIT, STATIC_C};
use crate::harness::Need::{Other, Root, Tool};
use crate::harness::{PYTHON, cases};
use crate::privileges::SUDOERS;
use crate::sweeps::ROOM;

const WEIGH: &str = "unladen weigh --json report --";

cases! {
    #[needs(Root, ROOM, Tool("rpmbuild"), Tool("busybox"))]
    fn rpm_sweeps_before_each_scriptlet_until_the_remedy_is_pasted(sh: &Shell) {
        let weigh = format!("rm -rf system; cp -a root system; ulimit -n 4096; {WEIGH}");
        let install = "rpm --root $PWD/system --nodeps -i rpms/*";
        sh.prints(&format!("$FIXTURES/make-rpms . 5; {weigh} {install}"), "")
            .says("fcntl on 4,096 descriptors, upward")
            .says("at a container's limit of 1,073,741,816");
        let sweep = finding(sh, "sweep", "rpm");
        assert_eq!(sweep["count"], 10);
        assert!(finding(sh, "flush", "rpm")["directories"].to_string().contains("/work/system"));

        sh.prints(&format!("{weigh} {}", text(&sweep["remedy"])), "");
        assert!(text(&finding(sh, "sweep", "rpm")["evidence"]).contains("1,024 descriptors"));
    }

    #[needs(ROOM, Tool("lsof"))]
    fn lsof_sweeps_with_close(sh: &Shell) {
        sh.prints(&format!("ulimit -n 4096; {WEIGH} lsof -n -p $$ >/dev/null"), "").says("close on 4,096");
        assert_eq!(finding(sh, "sweep", "lsof")["at_limits"][0]["limit"], 1_048_576);
    }

    #[needs(Root, ROOM, STATIC_C, C_32_BIT)]
    fn threads_of_static_and_32_bit_programs_are_followed_into_a_chroot(sh: &Shell) {
        for width in ["", "-m32"] {
            sh.prints(&format!("mkdir -p root/data; cc {width} -static -pthread -o root/any $FIXTURES/costs.c"), "");
            let weigh = |words: &str| sh.prints(&format!("ulimit -n 4096; {WEIGH} chroot root /any {words}"), "");
            for (call, way) in [("close", "up"), ("close", "down"), ("fcntl", "up"), ("fcntl", "down")] {
                weigh(&format!("{call} {way}")).says(&format!("{call} on 4,096 descriptors, {way}ward"));
                assert!(text(&finding(sh, "sweep", "any")["remedy"]).contains("--short-sweeps=any"));
            }
            weigh("flush /data/file");
            let directory = &finding(sh, "flush", "any")["directories"][0];
            assert!(text(&directory["path"]).ends_with("/work/root/data") && directory["count"] == 3);
            weigh("dump -");
            assert_eq!(finding(sh, "interface-dump", "any")["count"], 2, "{width}");
        }
    }

    #[needs(ROOM, PYTHON)]
    fn a_script_is_named_and_closing_open_descriptors_is_no_sweep(sh: &Shell) {
        let script = "import os, sys\n\
            opened = [os.dup(0) for _ in range(int(sys.argv[1]))]\n\
            for number in opened or range(3, os.sysconf('SC_OPEN_MAX')):\n \
                try: os.close(number)\n \
                except OSError: pass";
        sh.prints(&format!("echo \"{script}\" >tool.py; ulimit -n 4096; {WEIGH} python3 tool.py 0"), "");
        assert_eq!(finding(sh, "sweep", "tool.py")["count"], 1);
        sh.prints(&format!("ulimit -n 4096; {WEIGH} python3 tool.py 4000"), "");
        assert_eq!(sh.json("report")["findings"], json!([]));
    }

    #[needs(Tool("sqlite3"), Tool("strace"))]
    fn sqlite_has_as_many_flushes_as_strace_counts(sh: &Shell) {
        sh.prints(
            &format!(
                "{{ echo 'create table t (n);'; seq -f 'insert into t values (%g);' 50; }} >sql; mkdir a b
                strace -qo calls -e fsync,fdatasync sqlite3 a/db '.read sql'; grep -c sync calls >count
                {WEIGH} sqlite3 b/db '.read sql'"
            ),
            "",
        );
        let flush = finding(sh, "flush", "sqlite3");
        assert_eq!(flush["count"], sh.json("count"));
        assert!(text(&flush["directories"][0]["path"]).ends_with("/work/b"));
        assert_eq!(flush["remedy"], "unladen run --flush defer -- sqlite3 b/db '.read sql'");
    }

    #[needs(Root, Tool("sudo"))]
    fn sudo_works_and_dumps_interfaces_until_the_remedy_is_pasted(sh: &Shell) {
        let weigh = "unladen weigh --user nobody --json report -- sh -c 'sudo -n id -u; sudo -n id -u'";
        sh.prints(&format!("{SUDOERS}; {weigh}"), "0 0");
        assert_eq!(finding(sh, "wrapper", "sudo")["count"], 2);
        let dump = finding(sh, "interface-dump", "sudo");
        assert_eq!(dump["count"], 2);
        assert_eq!(sh.json("report")["notices"], json!([]));

        let remedy = text(&dump["remedy"]);
        sh.prints(&format!("{SUDOERS}; echo 'root ALL = ALL' >>/etc/sudoers; {remedy} >&2; {weigh}"), "0 0");
        assert!(!sh.json("report").to_string().contains("interface-dump"));
    }

    #[needs(Root, Tool("sudo"), Tool("oslo-rootwrap"))]
    fn rootwrap_is_the_costliest_part_of_an_agent(sh: &Shell) {
        let agent = "python3 $FIXTURES/rootwrap_agent.py";
        let weigh = format!("{SUDOERS}; echo 'root ALL = ALL' >>/etc/sudoers; {WEIGH} {agent}");
        sh.prints(&format!("{weigh} fork 3 >/dev/null"), "").says("The listed fixes would save");
        let rootwrap = finding(sh, "wrapper", "oslo-rootwrap");
        assert_eq!(sh.json("report")["findings"][0], rootwrap);
        assert_eq!((&rootwrap["count"], &finding(sh, "wrapper", "sudo")["count"]), (&json!(3), &json!(3)));
        assert_eq!(rootwrap["remedy"], "sudo unladen rootwrap install oslo");

        sh.prints(&format!("{weigh} daemon 3"), "");
        assert!(!sh.json("report")["findings"].to_string().contains("\"program\":\"oslo-rootwrap"));
    }

    fn a_shim_and_an_unknown_wrapper_are_known_by_what_they_do(sh: &Shell) {
        sh.prints(
            &format!(
                r#"mkdir shims; printf '#!/bin/sh\nexec /usr/bin/id "$@"\n' >shims/id
                printf '#!/bin/sh\nshift; "$@"\n' >odd; chmod +x odd shims/id
                PATH=$PWD/shims:$PATH {WEIGH} sh -c 'id -u; id -g' >/dev/null"#
            ),
            "",
        );
        assert!(text(&finding(sh, "wrapper", "id")["remedy"]).starts_with("PATH=/usr/bin:$PATH sh -c"));
        sh.prints(&format!("{WEIGH} ./odd how /bin/echo it"), "it");
        assert_eq!(finding(sh, "wrapper", "odd")["count"], 1);
    }

    #[needs(PYTHON)]
    fn a_remedy_keeps_a_virtualenv_and_a_launchers_words(sh: &Shell) {
        sh.prints(
            &format!(
                r#"python3 -m venv --without-pip venv; printf '#!/usr/bin/env python3\n' >tool
                printf '#!/bin/sh\nexec grep -F "$@"\n' >search; chmod +x tool search
                PATH=venv/bin:$PATH {WEIGH} sh -c './tool; ./search -q env tool'"#
            ),
            "",
        );
        assert!(text(&finding(sh, "wrapper", "env")["remedy"]).ends_with("/work/venv/bin/python3"));
        assert_eq!(finding(sh, "wrapper", "search")["remedy"], "grep -F");
    }

    #[needs(Tool("ip"))]
    fn asking_about_one_interface_is_no_dump(sh: &Shell) {
        sh.prints(&format!("{WEIGH} sh -c 'ip address; ip address show dev lo' >/dev/null"), "");
        assert_eq!(finding(sh, "interface-dump", "ip")["count"], 1);
    }

    #[needs(Other("a C compiler and make", "command -v cc make"))]
    fn a_compilation_has_nothing_to_gain(sh: &Shell) {
        sh.prints(
            &format!("cp $FIXTURES/{{costs,probe}}.c .; {WEIGH} make -sj2 costs.o probe 2>said; tail -n1 said"),
            "There is nothing to gain",
        );
        let report = sh.json("report");
        assert_eq!((&report["findings"], &report["run"]), (&json!([]), &json!(null)));
    }

    fn signals_are_counted(sh: &Shell) {
        sh.prints(&format!("{WEIGH} sh -c 'trap : USR1; for n in 1 2 3; do kill -USR1 $$; done'"), "")
            .says("1 process and 3 signals (SIGUSR1)");
        let expected = json!({"total": 3, "by_name": {"SIGUSR1": 3}, "by_program": {"sh": 3}});
        assert_eq!(sh.json("report")["signals"], expected);
    }
}
