//! `unladen doctor`.

use serde_json::{Value, json};

use crate::docker::IMAGE;
use crate::harness::Need::{Docker, Root, Tool, UserNamespaces};
use crate::harness::{Shell, cases};
use crate::privileges::SUDOERS;
use crate::sweeps::GUEST;

/// `in_time COMMAND...` runs a doctor again if a busy host made it give up on a measurement.
const IN_TIME: &str = r#"in_time() { for _ in 1 2 3; do "$@"; grep -qE '(took|taken|takes) over' report || return 0; done; }"#;

/// The entries of a list in the file `report` that have this value for this key.
fn entries(sh: &Shell, list: &str, key: &str, value: &str) -> Vec<Value> {
    let report = sh.json("report");
    report[list].as_array().unwrap().iter().filter(|entry| entry[key] == value).cloned().collect()
}

fn check(sh: &Shell, name: &str) -> (Value, String) {
    let check = &entries(sh, "checks", "name", name)[0];
    (check["verdict"].clone(), check["facts"].to_string())
}

fn is_allowed(sh: &Shell, command: &str) -> bool {
    entries(sh, "remedies", "command", command)[0]["allowed"] == true
}

cases! {
    #[needs(Root, UserNamespaces)]
    fn root_gets_every_measurement_and_nothing_is_left_behind(sh: &Shell) {
        sh.prints(&format!("{IN_TIME}; mkdir d; ulimit -n 1024; in_time unladen doctor --dir d --json report >&2; ls -A d"), "")
            .says("open-files: no action needed")
            .says("1  separate")
            .says("█")
            .says("the same owner queues 0 of 64")
            .says("its own queues 64 of 64")
            .says("fix:  unladen run --own-accounting");
        let report = sh.json("report");
        assert!(report["schema"] == 1 && report["signal_throughput"][0]["separate"].as_f64() > Some(0.0));
        assert!(report["remedies"].as_array().unwrap().iter().all(|remedy| remedy["allowed"] == true), "{report:#}");
        assert!(check(sh, "flushes").1.contains("/work/d takes"));
        let starvation = entries(sh, "findings", "kind", "shared-accounting").pop().unwrap();
        for key in ["program", "count", "seconds", "likely_saving_seconds"] {
            assert_eq!(starvation.get(key), Some(&json!(null)), "{key}");
        }
    }

    fn an_ordinary_user_gets_what_can_be_had_and_the_reason_for_the_rest(sh: &Shell) {
        sh.prints("ordinary unladen doctor --dir /usr --json - >report", "")
            .says("flushes: unknown")
            .says("choose another with --dir")
            .says("needs root with CAP_SYS_ADMIN");
        assert_eq!(sh.json("report")["signal_throughput"][0]["separate"], json!(null));
        assert!(is_allowed(sh, "run --flush defer") && !is_allowed(sh, "run --own-accounting"));
    }

    fn a_wrong_directory_is_an_error(sh: &Shell) {
        sh.prints("touch file; status unladen doctor --dir absent; status unladen doctor --dir file", "125 125").says("absent");
    }

    #[needs(Root, Tool("sudo"), Tool("ip"))]
    fn many_interfaces_slow_sudo_until_the_remedy_is_pasted(sh: &Shell) {
        let crowded = format!("{IN_TIME}; in_time unshare -n sh -ec 'seq -f \"link add a%g type veth\" 500 | ip -b -; unladen doctor --json report' >&2");
        sh.prints(&format!("{SUDOERS}; {crowded}"), "").says("(1,001 here)");
        let remedy = entries(sh, "findings", "kind", "interface-dump")[0]["remedy"].clone();
        sh.prints(&format!("{SUDOERS}; echo 'root ALL = ALL' >>/etc/sudoers; {} >&2; {crowded}", remedy.as_str().unwrap()), "")
            .says("sudo: no action needed")
            .says("without that listing");
    }

    #[needs(Tool("oslo-rootwrap"))]
    fn a_python_rootwrap_is_found(sh: &Shell) {
        sh.prints("unladen doctor --json report >/dev/null", "");
        assert_eq!(entries(sh, "findings", "program", "oslo-rootwrap")[0]["kind"], "wrapper");
    }

    fn a_program_that_hangs_is_given_up_on_and_killed(sh: &Shell) {
        sh.prints(
            r#"printf '#!/bin/sh\necho $$ >pid; exec sleep 600\n' >../bin/sudo; chmod +x ../bin/sudo
            unladen doctor --json report | cat >/dev/null; await gone $(<pid)"#,
            "",
        );
        let (verdict, facts) = check(sh, "sudo");
        assert!(verdict == "unknown" && facts.contains("took over"), "{facts}");
    }

    #[needs(Tool("oslo-rootwrap"))]
    fn a_slow_or_broken_rootwrap_hides_no_other(sh: &Shell) {
        sh.prints(
            r#"cd ../bin; echo '#!/gone/python3' >a-rootwrap; printf '#!/bin/sh\nexec sleep 600 # python\n' >b-rootwrap
            chmod +x *-rootwrap; cd ../work; unladen doctor --json report >&2"#,
            "",
        )
        .says("a-rootwrap: No such file")
        .says("b-rootwrap takes over");
        assert_eq!(entries(sh, "findings", "program", "oslo-rootwrap").len(), 1);
    }

    fn what_could_not_be_measured_gets_no_all_clear(sh: &Shell) {
        sh.prints("ulimit -i 0; unladen run -q --flush drop -- unladen doctor >&2", "")
            .says("flushes: unknown")
            .says("signal-throughput: unknown");
    }

    #[needs(Docker, Tool("busybox"))]
    fn it_works_in_a_default_container(sh: &Shell) {
        sh.prints(&format!("{IMAGE} {IN_TIME}
            in_time eval 'docker run --rm --network none --entrypoint /bin/unladen $image doctor --json - >report'"), "")
            .says("sudo is not installed")
            .says("no Python rootwrap");
        assert!(is_allowed(sh, "weigh") && is_allowed(sh, "run --short-sweeps") && !is_allowed(sh, "run --scratch"));
        assert_eq!(check(sh, "signal-starvation").0, "finding");
    }

    #[needs(GUEST)]
    fn a_limit_of_a_billion_is_the_first_finding_in_the_guest(sh: &Shell) {
        sh.prints(
            "$PROJECT/tools/in-guest sh -ec 'echo 1073741816 >/proc/sys/fs/nr_open; ulimit -n 1073741816
                KUBERNETES_SERVICE_HOST=set unladen doctor --json -' >report",
            "",
        )
        .says("systemctl edit containerd.service");
        assert_eq!(sh.json("report")["findings"][0]["remedy"], "LimitNOFILE=8192:524288");
    }
}
