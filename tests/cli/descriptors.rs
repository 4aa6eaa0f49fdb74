//! `--nofile` and `--close-fds`.

use crate::harness::Need::{Other, Tool};
use crate::harness::cases;

/// A job that prints its limits as SOFT:HARD.
const LIMITS: &str = "-- sh -c 'echo $(ulimit -Sn):$(ulimit -Hn)'";

cases! {
    fn limits_are_set_as_asked(sh: &Shell) {
        for (options, expected) in [
            ("", "900:1000"),
            ("--nofile keep", "900:1000"),
            ("--nofile auto", "900:1000"),
            ("--nofile 950", "950:1000"),
            ("--nofile 100:200", "100:200"),
            ("--nofile 100:200 --fast -q", "100:200"),
        ] {
            sh.prints(&format!("prlimit -n900:1000 unladen run {options} {LIMITS}"), expected);
        }
    }

    #[needs(Other("a hard limit of 16384 open files", "ulimit -n 16384"))]
    fn fast_lowers_no_ordinary_limit_and_auto_does(sh: &Shell) {
        sh.passes(&format!(
            r#"run='prlimit -n16384:16384 unladen run -q --fast'
            expect '--fast lowers neither limit' 16384:16384 "$($run {LIMITS})"
            expect 'auto lowers the soft one' 8192:16384 "$($run --nofile auto {LIMITS})""#
        ));
    }

    fn the_environment_sets_limits_unless_a_flag_does(sh: &Shell) {
        sh.passes(&format!(
            r#"run='prlimit -n900:1000 unladen run'
            expect 'BB_LIMIT_NOFILE sets the soft limit' 300:1000 "$(BB_LIMIT_NOFILE=300 $run {LIMITS})"
            expect 'UNLADEN_NOFILE wins over it' 50:60 "$(BB_LIMIT_NOFILE=300 UNLADEN_NOFILE=50:60 $run {LIMITS})"
            expect 'a flag wins over that' 900:1000 "$(UNLADEN_NOFILE=50:60 $run --nofile keep {LIMITS})""#
        ));
        sh.refuses("env UNLADEN_NOFILE=many unladen run").says("UNLADEN_NOFILE");
    }

    fn a_limit_out_of_reach_is_an_error(sh: &Shell) {
        sh.refuses("ordinary prlimit -n900:1000 unladen run --nofile 2000:2000")
            .says("hard limit of 1000")
            .says("CAP_SYS_RESOURCE");
    }

    fn leaked_descriptors_are_closed_and_wanted_ones_spared(sh: &Shell) {
        for plan in ["", "-q --fast"] {
            let script = format!(
                r#"exec 3</dev/null 4</dev/null 7</dev/null 8</dev/null 9</dev/null 300</dev/null
                LISTEN_FDS=1 unladen run {plan} --nofile 100 --close-fds --keep-fd 7 -- \
                    sh -c 'ls /proc/$$/fd; :' /dev/fd/9 >open
                expect 'the streams, the passed socket, the kept one and the one in an argument' '0 1 2 3 7 9' "$(<open)""#
            );
            sh.passes(&script);
        }
        sh.prints("unladen run --close-fds -- cat <(echo substituted)", "substituted");
    }

    #[needs(Tool("make"))]
    fn make_keeps_its_jobserver(sh: &Shell) {
        // Neither target can finish unless the other runs beside it.
        let script = r#"mkfifo meet
            printf 'both: a b\na: ; @timeout 20 cat meet\nb: ; @echo met >meet\n' >inner
            printf 'all: ; +@unladen run -q --fast --close-fds -- make -s -f inner\n' >outer
            make -s -j2 -f outer"#;
        sh.prints(script, "met").is_silent();
    }

    fn socket_activation_is_addressed_to_the_job(sh: &Shell) {
        let script = r#"sh -c 'LISTEN_PID=$$ exec unladen run -q --fast -- sh -c "echo \$((LISTEN_PID - \$\$))"'"#;
        sh.prints(script, "0");
    }
}
