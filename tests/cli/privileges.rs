//! `--user`, and what becomes of sudo and setuid programs.

use crate::harness::Need::{Root, Tool};
use crate::harness::cases;

/// Lets user 65534 use sudo, within the test's own mount namespace.
pub const SUDOERS: &str = r##"
    mkdir -p etc etc.work
    mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=etc.work etc /etc
    printf '%s\n' 'Defaults !fqdn, !syslog' '#65534 ALL = NOPASSWD: ALL' >/etc/sudoers"##;

cases! {
    #[needs(Root)]
    fn the_job_runs_as_the_user_with_no_privilege_left(sh: &Shell) {
        for plan in ["", "--fast"] {
            sh.passes(&format!(
                r#"run='setpriv --groups 5 unladen run {plan} --user nobody:1234 --'
                expect 'the user' nobody "$($run id -un)"
                expect 'the only group' 1234 "$($run id -G)"
                expect 'USER' nobody "$($run printenv USER)"
                $run cat /proc/self/status >state
                expect 'every user id' 'Uid: 65534 65534 65534 65534' "$(grep ^Uid state)"
                expect 'no capability' 'CapPrm: 0000000000000000' "$(grep ^CapPrm state)"
                expect 'setuid programs still work' 'NoNewPrivs: 0' "$(grep ^NoNewPrivs state)""#
            ))
            .is_silent();
        }
        sh.passes(
            r#"run='unladen run --user 54321 --'
            expect 'a user with no name' 54321 "$($run id -u)"
            expect 'its only group' 54321 "$($run id -G)"
            expect 'its HOME' / "$($run printenv HOME)""#,
        );
    }

    fn the_environment_can_come_from_a_descriptor_which_is_then_closed(sh: &Shell) {
        sh.prints(
            r#"env -i PATH=/usr/bin 'odd-name=a b' env -0 >saved
            unladen run --env-fd 9 -- env 9<saved; unladen run --env-fd 9 -- test ! -e /dev/fd/9 9<saved"#,
            "PATH=/usr/bin odd-name=a b",
        );
        sh.refuses("unladen run --env-fd 9").says("is not open");
        sh.refuses("unladen run --env-fd 9 9<<<A=b").says("env -0");
    }

    fn a_user_that_cannot_be_had_is_an_error(sh: &Shell) {
        sh.refuses("unladen run --user no-such-user").says("no-such-user");
        sh.refuses("unladen run --user 4294967295").says("no user");
        sh.refuses("ordinary unladen run --user root").says("needs root");
    }

    #[needs(Root, Tool("sudo"))]
    fn with_the_capability_sudo_works_in_the_job(sh: &Shell) {
        for plan in ["--fast", "--flush drop", "--fast --scratch s"] {
            let script = format!("{SUDOERS}; mkdir -p s; unladen run {plan} --user nobody -- sudo -n id -u");
            sh.prints(&script, "0");
        }
    }

    #[needs(Root)]
    fn a_setuid_program_on_a_scratch_gains_privilege_and_skips_flushes(sh: &Shell) {
        sh.prints(
            "mkdir s; cp /usr/bin/id /bin/sync s; chmod 4755 s/*
            unladen run --fast --scratch s --user nobody --report report -- sh -c 's/id -u; s/sync s/id'",
            "0",
        );
        assert_eq!(sh.json("report")["flushes"]["skipped"], 1);
    }

    fn without_it_unladen_says_so_before_the_job_starts(sh: &Shell) {
        sh.passes(
            r#"expect 'the job can flush' ok \
                "$(ordinary unladen run --fast --report report -- bash -c 'grep NoNew /proc/self/status >&2; flush f' 2>said)"
            expect "one line of unladen's comes before the job's" 'unladen: NoNewPri' "$(cut -c 1-8 said)"
            cat said >&2"#,
        )
        .says("no_new_privs")
        .says("--user");
        assert_eq!(sh.json("report")["flushes"]["skipped"], 1);
        sh.prints("ordinary unladen run --nofile 99 -- grep NoNew /proc/self/status", "NoNewPrivs: 0").is_silent();
    }
}
