//! Signals that meet a trapped call, and a supervisor that cannot go on.

use crate::flushes::C_32_BIT;
use crate::harness::Need::{self, Other, Tool};
use crate::harness::{PYTHON, cases};

const X86_64: Need = Other("x86-64", "[ $(uname -m) = x86_64 ]");

/// Checks what `fixtures/interrupted.c` printed to ./said.
const UNDISTURBED: &str = r#"
    expect 'no flush fails' 0 "$(head -n1 said)"
    expect 'a long epoll_wait runs to its end' 0 "$(tail -n +2 said)""#;

cases! {
    #[needs(X86_64, C_32_BIT)]
    fn a_thread_that_signals_interrupt_has_its_flushes_repeated_and_no_other_call_disturbed(sh: &Shell) {
        for (width, who) in [("", ""), ("", "ordinary"), ("-m32", "")] {
            let script = format!(
                "rm -f flushed; cc {width} -o job $FIXTURES/interrupted.c; {who} unladen run -q --fast -- ./job >said"
            );
            sh.passes(&(script + UNDISTURBED));
        }
    }

    #[needs(X86_64, Tool("cc"), Tool("strace"), Other("attaching", "! grep -s '[1-3]' /proc/sys/kernel/yama/ptrace_scope || [ $(id -u) = 0 ]"))]
    fn another_tracer_can_take_such_a_thread_over(sh: &Shell) {
        sh.passes(
            &format!("cc -o job $FIXTURES/interrupted.c
            unladen run -q --fast -- ./job sh -c 'timeout 1 strace -p $TRACED' >said
            {UNDISTURBED}"),
        )
        .says(" attached");
    }

    #[needs(X86_64, Tool("cc"))]
    fn many_such_threads_at_once_all_come_to_an_end(sh: &Shell) {
        sh.passes(
            r#"cc -o job $FIXTURES/interrupted.c
            seq 8 | unladen run -q --fast -- xargs -P 8 -I N ./job >said
            expect 'each of 8 jobs gives its two counts' 16 "$(wc -l <said)"
            expect 'no call is disturbed' 0 "$(sort -u said)""#,
        );
    }

    #[needs(X86_64, PYTHON)]
    fn a_thread_is_traced_beforehand_only_while_no_ignored_sigchld_can_reach_it(sh: &Shell) {
        sh.passes(r#"
            unladen run -q --fast -- python3 -c "$PYTHON_EXPECT"'
import os, signal, subprocess, time
def is_traced():
    for _ in range(256): os.fsync(file)
    time.sleep(0.3)
    return "TracerPid:\t0" not in open("/proc/self/status").read()
file = open("f", "w")
expect("traced with no handler", False, is_traced())
signal.signal(signal.SIGALRM, print)
expect("traced with a handler", True, is_traced())
child = subprocess.Popen(["sh", "-c", "grep Tracer /proc/$$/status >child; exec sleep 60"])
expect("traced with a child whose SIGCHLD is ignored", False, is_traced())
signal.signal(signal.SIGCHLD, lambda *_: None)
expect("traced once SIGCHLD is caught", True, is_traced())
child.kill()'
            expect 'the child is not traced' 'TracerPid: 0' "$(cat child)""#);
    }

    #[needs(Tool("cc"), Tool("strace"))]
    fn a_call_that_could_not_be_repeated_is_named_with_the_way_round(sh: &Shell) {
        // A thread has one tracer at most.
        sh.passes(
            "cc -o job $FIXTURES/interrupted.c
            unladen run -q --fast --report report -- strace -f --seccomp-bpf -o /dev/null -e trace=acct \
                ./job sh -c 'kill $TRACED' >failed || :
            [ $(head -n1 failed) -gt 0 ]",
        )
        .says("probably fsync in job")
        .says("--flush drop");
        assert!(sh.json("report")["interrupted_calls"].as_u64().unwrap() > 0);
    }

    #[needs(Tool("strace"))]
    fn an_error_on_the_listener_ends_the_job_with_its_cause(sh: &Shell) {
        sh.passes(
            r#"strace='strace -f -o /dev/null -e trace=ioctl -e inject=ioctl:error=EIO:when=6+'
            expect 'the run fails' 125 \
                "$(status $strace -P 'anon_inode:seccomp notify' unladen run -q --fast -- bash -c 'while :; do flush f; done >flushed')"
            expect 'the job never saw a flush fail' ok "$(sort -u flushed)""#,
        )
        .says("could no longer answer its calls: Input/output error");
    }
}
