//! `--short-sweeps`.

use serde_json::json;

use crate::flushes::{BUILD_GO, C_32_BIT, STATIC_C};
use crate::harness::Need::{self, Other, Root, Tool};
use crate::harness::{PYTHON, cases};

pub const ROOM: Need = Other("a hard limit of 4096 open files", "ulimit -n 4096");
pub const GUEST: Need = Other("a guest kernel", "$PROJECT/tools/in-guest true");
const RUN: &str = "prlimit -n3000:4096 unladen run -q";

cases! {
    #[needs(ROOM)]
    fn a_named_script_hears_a_small_limit_and_its_children_the_truth(sh: &Shell) {
        sh.passes(r#"
            printf '#!/bin/sh\nulimit -n >own; bash -c "ulimit -n" >child\n' >tool
            chmod +x tool"#);
        for (options, call, heard) in
            [("=other,tool", "./tool", 1024), ("=other,tool", "sh tool", 1024), ("=other,tool", "env sh -e ./tool", 1024), ("", "./tool", 3000)]
        {
            sh.passes(&format!(
                r#"rm -f own child
                {RUN} --short-sweeps{options} -- {call}
                expect 'what the script hears' {heard} "$(<own)"
                expect 'what its child hears' 3000 "$(<child)""#
            ));
        }
    }

    #[needs(ROOM, PYTHON)]
    fn the_sweep_still_covers_every_open_descriptor(sh: &Shell) {
        let job = "import os; os.dup2(0, 1500); print(1500 < os.sysconf(\"SC_OPEN_MAX\") < 3000)";
        sh.prints(&format!("{RUN} --short-sweeps=python3 -- python3 -c '{job}'"), "True");
    }

    #[needs(ROOM, PYTHON)]
    fn an_answer_fed_back_does_not_lower_the_real_limit(sh: &Shell) {
        for (limits, expected) in
            [("soft, hard", "3000 4096"), ("hard, hard", "4096 4096"), ("64, hard", "64 4096"), ("64, 99", "64 99")]
        {
            let job = format!(
                "import os; from resource import *; soft, hard = getrlimit(RLIMIT_NOFILE)\n\
                 assert hard < 2000; setrlimit(RLIMIT_NOFILE, ({limits})); os.system(\"ulimit -Sn; ulimit -Hn\")"
            );
            sh.prints(&format!("{RUN} --short-sweeps=python3 -- python3 -c '{job}'"), expected);
        }
    }

    #[needs(ROOM, PYTHON, Tool("cc"))]
    fn nor_does_it_if_the_supervisor_may_not_set_the_limit(sh: &Shell) {
        let job = "import os; from resource import *; _, hard = getrlimit(RLIMIT_NOFILE)\n\
                   setrlimit(RLIMIT_NOFILE, (64, hard)); os.system(\"ulimit -Sn; ulimit -Hn\")";
        sh.prints(
            &format!(
                "cc -o filtered $FIXTURES/filtered.c
                ./filtered refuse {RUN} --short-sweeps=python3 -- python3 -c '{job}'"
            ),
            "64 4096",
        );
    }

    #[needs(ROOM)]
    fn dnf_is_known_by_each_of_its_names(sh: &Shell) {
        sh.passes(&format!(
            r#"for name in dnf4 dnf.real; do
                echo 'ulimit -n' >$name
                expect "$name hears a small limit" 1024 "$({RUN} --fast -- sh $name)"
            done"#
        ));
    }

    #[needs(ROOM, STATIC_C, C_32_BIT, Tool("go"))]
    fn static_32_bit_and_go_programs_hear_it(sh: &Shell) {
        for width in ["", "-m32"] {
            sh.passes(&format!(
                r#"cc {width} -static -o probe $FIXTURES/probe.c
                {RUN} --short-sweeps=probe -- ./probe limit >heard
                expect 'the answer of prlimit' 1024:1025 "$(cut -d' ' -f1 heard)"
                expect 'the answer of getrlimit' 1024:1025 "$(cut -d' ' -f2- heard)""#
            ));
        }
        // Go raises its soft limit to the hard one at start, which makes the two answers equal.
        sh.prints(&format!("rm probe; {BUILD_GO}; {RUN} --short-sweeps=probe -- ./probe"), "1024");
    }

    #[needs(ROOM, Root, Tool("rpmbuild"), Tool("busybox"), Tool("strace"))]
    fn rpm_sweeps_less_and_its_scriptlets_keep_their_limit(sh: &Shell) {
        let install = "strace -f -o trace -e fcntl rpm --root $PWD/system --nodeps -i rpms/*";
        sh.passes("$FIXTURES/make-rpms . 3");
        for (plan, reached) in [("", "6"), ("--fast --report report", "0")] {
            let script = format!(
                r#"rm -rf system
                cp -a root system
                {RUN} {plan} -- {install}
                expect 'sweeps that reach the hard limit' {reached} "$(grep -c 'fcntl(4095,' trace || :)"
                expect 'the limits in every scriptlet' 3000:4096 "$(uniq system/limits)"
                expect 'each package is installed' '1 2 3' "$(ls system/srv)""#
            );
            sh.passes(&script);
        }
        assert!(sh.json("report")["sweeps_shortened"]["rpm"].as_u64().unwrap() >= 6);
    }

    #[needs(GUEST, Tool("lsof"))]
    fn lsof_finishes_at_a_limit_of_a_billion_in_the_guest(sh: &Shell) {
        // Without short sweeps this outlasts the guest's time limit.
        sh.passes(
            r#"IN_GUEST_TIMEOUT=150 $PROJECT/tools/in-guest sh -ec '
                echo 1073741816 >/proc/sys/fs/nr_open; ulimit -n 1073741816
                unladen run --fast -- sh -c "ulimit -Sn; ulimit -Hn" >&2
                unladen run --short-sweeps --report - -- sh -c "lsof -p \$\$ >/dev/null; ulimit -n >&2"
            ' >report"#,
        )
        .says("1048576\n1048576\n1073741816");
        let shortened = &sh.json("report")["sweeps_shortened"];
        assert!(shortened["lsof"] != json!(null), "{shortened}");
    }
}
