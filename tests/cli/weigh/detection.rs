//! What is found in real programs.

use serde_json::json;

use super::{PERF, finding, text};
use crate::flushes::{C_32_BIT, STATIC_C};
use crate::harness::Need::{Other, Root, Tool};
use crate::harness::{PYTHON, cases};
use crate::privileges::SUDOERS;
use crate::sweeps::ROOM;

const WEIGH: &str = "unladen weigh --command-lines --json report --";

cases! {
    #[needs(PERF, ROOM, Tool("rpmbuild"), Tool("busybox"))]
    fn rpm_sweeps_before_each_scriptlet_until_the_remedy_is_pasted(sh: &Shell) {
        let weigh = format!("rm -rf system; cp -a root system; ulimit -n 4096; {WEIGH}");
        let install = "rpm --root $PWD/system --nodeps -i rpms/*";
        sh.prints(&format!("$FIXTURES/make-rpms . 5; {weigh} {install}"), "")
            .says("fcntl on 4,096 descriptors, upward");
        let sweep = finding(sh, "sweep", "rpm");
        assert_eq!(sweep["count"], 10);
        assert_eq!(sweep["at_limits"][1]["limit"], 1_073_741_816);

        sh.prints(&format!("{weigh} {}", text(&sweep["remedy"])), "");
        assert!(text(&finding(sh, "sweep", "rpm")["evidence"]).contains("1,024 descriptors"));
    }

    #[needs(PERF, ROOM, Tool("lsof"))]
    fn lsof_sweeps_with_close(sh: &Shell) {
        sh.prints(&format!("ulimit -n 4096; {WEIGH} lsof -n -p $$ >/dev/null"), "").says("close on 4,096");
        assert_eq!(finding(sh, "sweep", "lsof")["at_limits"][0]["limit"], 1_048_576);
    }

    #[needs(PERF, ROOM, STATIC_C, C_32_BIT)]
    fn threads_of_static_and_32_bit_programs_are_followed_into_a_chroot(sh: &Shell) {
        for width in ["", "-m32"] {
            sh.prints(&format!("mkdir -p root/data; cc {width} -static -pthread -o root/any $FIXTURES/costs.c"), "");
            let weigh = |words: &str| sh.prints(&format!("ulimit -n 4096; {WEIGH} chroot root /any {words}"), "");
            for (call, way) in [("close", "up"), ("close", "down"), ("fcntl", "up"), ("fcntl", "down")] {
                weigh(&format!("{call} {way}")).says(&format!("{call} on 4,096 descriptors, {way}ward"));
                assert!(text(&finding(sh, "sweep", "any")["remedy"]).contains("--short-sweeps=any"));
            }
            weigh("flush /data/file");
            assert_eq!(finding(sh, "flush", "any")["count"], 3, "{width}");
        }
    }

    #[needs(PERF, ROOM, PYTHON)]
    fn a_script_is_named_and_closing_open_descriptors_is_no_sweep(sh: &Shell) {
        let script = "import os, sys\n\
            opened = [os.dup(0) for _ in range(int(sys.argv[1]))]\n\
            for number in opened or range(3, os.sysconf('SC_OPEN_MAX')):\n \
                try: os.close(number)\n \
                except OSError: pass\n\
            __import__('time').sleep(0.2)";
        sh.prints(&format!("echo \"{script}\" >tool.py; ulimit -n 4096; {WEIGH} python3 tool.py 0"), "");
        assert_eq!(finding(sh, "sweep", "tool.py")["count"], 1);
        sh.prints(&format!("ulimit -n 4096; {WEIGH} python3 tool.py 4000"), "");
        assert!(!sh.json("report").to_string().contains("\"sweep\""));
    }

    #[needs(PERF, Tool("sqlite3"), Tool("strace"))]
    fn sqlite_has_as_many_flushes_as_strace_counts(sh: &Shell) {
        sh.prints(
            &format!(
                "{{ echo 'create table t (n);'; seq -f 'insert into t values (%g);' 300; }} >sql; mkdir a b
                strace -qo calls -e fsync,fdatasync sqlite3 a/db '.read sql'; grep -c sync calls >count
                {WEIGH} sqlite3 b/db '.read sql'"
            ),
            "",
        );
        let flush = finding(sh, "flush", "sqlite3");
        assert_eq!(flush["count"], sh.json("count"));
        assert!(text(&flush["directories"][0]["path"]).ends_with("/work/b"));
        assert_eq!(flush["directories"][0]["count"], flush["count"]);
    }

    #[needs(PERF, Tool("sudo"))]
    fn sudo_dumps_interfaces_until_the_remedy_is_pasted(sh: &Shell) {
        let weigh = "unladen weigh --json report -- sh -c 'sudo -n sleep 0.1; sudo -n sleep 0.1'";
        sh.prints(&format!("{SUDOERS}; echo 'root ALL = ALL' >>/etc/sudoers; {weigh}"), "");
        assert_eq!(finding(sh, "wrapper", "sudo")["count"], 2);
        let dump = finding(sh, "interface-dump", "sudo");
        assert_eq!(dump["count"], 2);
        assert_eq!(sh.json("report")["notices"], json!([]));

        let remedy = text(&dump["remedy"]);
        sh.prints(&format!("{SUDOERS}; echo 'root ALL = ALL' >>/etc/sudoers; {remedy} >&2; {weigh}"), "");
        assert!(!sh.json("report").to_string().contains("interface-dump"));
    }

    #[needs(PERF, Tool("sudo"), Tool("oslo-rootwrap"))]
    fn rootwrap_is_the_costliest_part_of_an_agent(sh: &Shell) {
        let agent = "python3 $FIXTURES/rootwrap_agent.py";
        let weigh = format!("{SUDOERS}; echo 'root ALL = ALL' >>/etc/sudoers; {WEIGH} {agent}");
        sh.prints(&format!("{weigh} fork 3 >/dev/null"), "").says("The first fix would save");
        let rootwrap = finding(sh, "wrapper", "oslo-rootwrap");
        assert_eq!(sh.json("report")["findings"][0], rootwrap);
        assert_eq!((&rootwrap["count"], &finding(sh, "wrapper", "sudo")["count"]), (&json!(3), &json!(3)));
        assert_eq!(rootwrap["remedy"], "sudo unladen rootwrap install oslo");

        sh.prints(&format!("{weigh} daemon 3"), "");
        assert!(!sh.json("report")["findings"].to_string().contains("\"program\":\"oslo-rootwrap"));
    }

    #[needs(PERF, PYTHON)]
    fn a_remedy_keeps_a_virtualenv_and_a_launchers_words(sh: &Shell) {
        sh.prints(
            &format!(
                r#"python3 -m venv --without-pip venv; printf '#!/usr/bin/env python3\nimport time; time.sleep(0.1)\n' >tool
                printf '#!/bin/sh\nexec grep -F "$@"\n' >search; chmod +x tool search
                PATH=venv/bin:$PATH {WEIGH} sh -c 'for n in 1 2 3; do ./tool; sleep 0.1 | ./search env || :; done'"#
            ),
            "",
        );
        assert!(text(&finding(sh, "wrapper", "env")["remedy"]).ends_with("/work/venv/bin/python3"));
        assert_eq!(finding(sh, "wrapper", "search")["remedy"], "grep -F");
    }

    #[needs(PERF)]
    fn signals_are_counted(sh: &Shell) {
        sh.prints(&format!("{WEIGH} sh -c 'trap : USR1; for n in 1 2 3; do kill -USR1 $$; done'"), "")
            .says("1 process and 3 signals (SIGUSR1)");
        let expected = json!({"total": 3, "by_name": {"SIGUSR1": 3}, "by_program": {"sh": 3}});
        assert_eq!(sh.json("report")["signals"], expected);
    }

    #[needs(PERF)]
    fn a_shim_and_an_unknown_wrapper_are_known_by_what_they_do(sh: &Shell) {
        sh.passes(&format!(
            r#"mkdir shims; printf '#!/bin/sh\nexec /usr/bin/sleep "$@"\n' >shims/sleep
            printf '#!/bin/sh\nshift; "$@"\n' >odd; chmod +x odd shims/sleep
            PATH=$PWD/shims:$PATH {WEIGH} sh -c 'sleep 0.1; sleep 0.1; sleep 0.1'"#
        ));
        assert!(text(&finding(sh, "wrapper", "sleep")["remedy"]).starts_with("PATH=/usr/bin:$PATH sh -c"));
        sh.passes(&format!("{WEIGH} ./odd how /bin/sleep 0.1"));
        let once = finding(sh, "wrapper", "odd");
        assert_eq!((&once["count"], &once["remedy"]), (&json!(1), &json!(null)));
    }

    #[needs(Root, Tool("ip"))]
    fn a_long_listing_of_interfaces_is_a_dump_with_either_source(sh: &Shell) {
        for options in ["", "--source proc"] {
            sh.passes(&format!(
                r#"unshare -n sh -ec 'seq -f "link add a%g type veth" 500 | ip -b -
                unladen weigh {options} --json report -- sh -c "for n in \$(seq 20); do ip link >/dev/null; done"'"#
            ));
            assert!(finding(sh, "interface-dump", "ip")["seconds"].as_f64() > Some(0.0));
        }
    }

    #[needs(Other("a C compiler and make", "command -v cc make"))]
    fn a_compilation_gets_no_plan(sh: &Shell) {
        sh.passes(&format!("cp $FIXTURES/{{costs,probe}}.c .; {WEIGH} make -sj2 costs.o probe"));
        assert_eq!(sh.json("report")["run"], json!(null));
    }

    #[needs(Root, PYTHON)]
    fn synchronous_writes_and_mappings_are_flushes_that_scratch_cures(sh: &Shell) {
        let mapping = "import mmap; f = open('d/f', 'r+b'); m = mmap.mmap(f.fileno(), 4096)\n\
            for n in range(2000): m[0] = n % 256; m.flush()";
        for (program, job) in [("dd", "dd if=/dev/zero of=d/f count=2000 oflag=dsync".into()), ("python3", format!("python3 -c \"{mapping}\""))] {
            sh.passes(&format!("mkdir -p d; sleep 0.1; {WEIGH} {job}"));
            let remedy = finding(sh, "flush", program)["remedy"].clone();
            assert!(text(&remedy).starts_with("unladen run --scratch") && text(&remedy).contains("/work/d,"), "{remedy}");
            sh.passes(text(&remedy));
        }
    }

    #[needs(PYTHON)]
    fn a_program_that_handles_signals_while_it_flushes_is_not_told_to_defer(sh: &Shell) {
        let job = "import os, time, signal as s; s.signal(s.SIGALRM, lambda *_: 0); s.setitimer(0, 0.002, 0.002)\n\
            f = os.open('f', 66); end = time.time() + 1.5\n\
            while time.time() < end: os.pwrite(f, bytes(4 << 20), 0); os.fsync(f)\n\
            s.setitimer(0, 0)";
        for options in ["", "--source proc"] {
            sh.passes(&format!("unladen weigh {options} --json report -- python3 -c \"{job}\""));
            assert!(finding(sh, "flush", "python3").is_object() && !sh.json("report").to_string().contains("--flush defer"));
        }
    }

    #[needs(PERF, ROOM, PYTHON)]
    fn a_sweep_by_poll_is_seen(sh: &Shell) {
        let job = "import resource, select; resource.getrlimit(resource.RLIMIT_NOFILE); p = select.poll()\n\
            for n in range(3, 1024): p.register(n)\n\
            for _ in range(3000): p.poll(0)";
        sh.passes(&format!("ulimit -n 4096; {WEIGH} python3 -c \"{job}\""));
        assert!(text(&finding(sh, "sweep", "python3")["evidence"]).starts_with("calls poll"));
    }

    #[needs(Tool("mandb"))]
    fn mandb_is_a_trigger(sh: &Shell) {
        sh.passes(&format!(
            r#"mkdir -p m/man1 c; echo "MANDB_MAP $PWD/m $PWD/c" >conf
            for n in {{1..2000}}; do printf '.TH P 1\n.SH NAME\np%d \\- a page\n' $n >m/man1/p$n.1; done
            {WEIGH} mandb -C conf -q $PWD/m"#
        ))
        .says("The first fix would save");
        assert_eq!(sh.json("report")["findings"][0], finding(sh, "trigger", "mandb"));
    }
}
