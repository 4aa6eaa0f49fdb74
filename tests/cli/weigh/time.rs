//! The division of a real job's time. The bounds are wide, since other tests share the machine.

use serde_json::json;

use super::{PERF, finding, time};
use crate::docker::IMAGE;
use crate::harness::Need::{Docker, Root, Tool};
use crate::harness::{PYTHON, Shell, cases};

/// Serves one client on `socket` and one on a loopback `port`, each after a second.
const DAEMON: &str = r#"
    cat >daemon.py <<'END'
import os, socket, time
servers = [socket.create_server("socket", family=socket.AF_UNIX), socket.create_server(("127.0.0.1", 0))]
os.chmod("socket", 0o777)
print(servers[1].getsockname()[1], flush=True)
for server in servers:
    client, _ = server.accept(); time.sleep(1); client.close()
END
    cat >client.py <<'END'
import select, socket
local = socket.socket(socket.AF_UNIX); local.connect("socket"); local.recv(1)
select.select([socket.create_connection(("127.0.0.1", int(open("port").read())))], [], [])
END
    rm -f socket port report; python3 daemon.py >port & await test -s port
    job='sleep 600 & python3 client.py; sleep 1; timeout 1 sha256sum /dev/zero; kill $!'"#;

fn has_its_parts(sh: &Shell, daemon: &str) {
    for (kind, program) in [("outside", daemon), ("network", "client.py"), ("sleep", "sleep")] {
        assert!((0.6..1.6).contains(&time(sh, kind, program)), "{kind}: {:#}", sh.json("report"));
    }
    assert!(time(sh, "compute", "sha256sum") + time(sh, "queued", "sha256sum") > 0.6);
    let report = sh.json("report");
    let phases =
        Vec::from_iter(report["phases"].as_array().unwrap().iter().map(|phase| &phase["name"]));
    // On a busy machine the shell's own start can be a phase too.
    assert_eq!(
        Vec::from_iter(phases.into_iter().filter(|name| *name != "sh")),
        ["client.py", "sleep", "sha256sum"]
    );
}

cases! {
    #[needs(PERF, PYTHON)]
    fn a_job_of_known_parts_has_them_all_with_either_source(sh: &Shell) {
        for (source, processes) in [("perf", json!(6)), ("proc", json!(null))] {
            sh.passes(&format!(r#"{DAEMON}; unladen weigh --source {source} --json report -- sh -c "$job""#))
                .says("daemon.py (for client.py)")
                .says("Source: ");
            has_its_parts(sh, "daemon.py");
            let report = sh.json("report");
            assert_eq!((&report["source"], &report["processes"]), (&json!(source), &processes));
        }
    }

    #[needs(Root, PYTHON)]
    fn an_ordinary_user_sees_as_much_but_knows_roots_daemon_by_its_socket(sh: &Shell) {
        sh.passes(&format!(r#"{DAEMON}; ordinary unladen weigh --json report -- sh -c "$job""#)).says("/proc alone");
        has_its_parts(sh, "socket");
        assert_eq!(sh.json("report")["signals"], json!({"total": null, "by_name": null, "by_program": null}));
        sh.refuses("ordinary unladen weigh --source perf").says("as root");
    }

    fn a_sleep_beside_work_costs_nothing_and_a_pipe_from_outside_is_outside(sh: &Shell) {
        sh.passes("unladen weigh --json report -- sh -c 'sleep 0.8 & timeout 1 sha256sum /dev/zero; :'");
        assert!(time(sh, "sleep", "sleep") < 0.2);
        sh.passes("sleep 1.5 | unladen weigh --json report -- sh -c 'cat | wc' >/dev/null").says("was not work");
        assert!(time(sh, "outside", "cat") > 0.5);
    }

    #[needs(Docker, Tool("busybox"))]
    fn a_quota_is_named_by_weigh_and_by_doctor_in_a_default_container(sh: &Shell) {
        sh.passes(&format!(
            "{IMAGE}
            limited() {{ docker run --rm --network none --cpus 0.2 --entrypoint /bin/unladen $image \"$@\"; }}
            limited weigh --json - -- sh -c 'busybox timeout 2 busybox sha256sum /dev/zero; :' >report
            limited doctor --dir /tmp --json - >checkup"
        ));
        let throttling = &sh.json("report")["findings"][0];
        assert!(throttling["kind"] == "throttling" && throttling["seconds"].as_f64() > Some(0.3), "{throttling}");
        assert_eq!(sh.json("report")["cores"]["available"], 0.2);
        assert!(sh.json("checkup")["findings"].to_string().contains("docker run --cpus"));
    }

    #[needs(crate::harness::Need::Root, Tool("dpkg"), Tool("python3"))]
    fn the_line_for_an_installation_works_as_it_is_pasted(sh: &Shell) {
        crate::layers::passes(sh, r#"mkdir -p p/{DEBIAN,srv} root/var/lib/dpkg/{info,updates}; cp -a root clean; (cd p/srv; seq 3000 | xargs touch)
            printf '%s\n' 'Package: tiny' 'Version: 1' 'Architecture: all' 'Maintainer: -' 'Description: -' >p/DEBIAN/control
            dpkg-deb -b p tiny.deb >/dev/null; sleep 0.05 # or it would seem to be the job's own
            printf '#!/bin/sh\n[ -d root/srv ] || dpkg --root root --log /dev/null -i tiny.deb >&2\n' >job; chmod +x job
            unladen weigh --command-lines --json report -- ./job
            line=$(python3 -c 'import json; print(*[f["remedy"] for f in json.load(open("report"))["findings"] if f["kind"] == "setup"])')
            rm -r root; mv clean root
            eval "$line" >&2
            expect 'how often the second run installs' 0 "$(eval "$line" 2>&1 | grep -c Unpacking || :)"
            touch p/srv/new; dpkg-deb -b p tiny.deb >/dev/null
            expect 'and a run with another package' 1 "$(eval "$line" 2>&1 | grep -c Unpacking)""#)
            .says("set-up 1 runs");
    }

    fn a_shells_wait_for_its_own_substitutions_is_not_outside(sh: &Shell) {
        sh.passes("unladen weigh --json report -- bash -c 'for i in {1..2000}; do x=$(echo $i); done'");
        assert!(time(sh, "outside", "bash") < sh.json("report")["seconds"].as_f64().unwrap() / 20.0, "{:#}", sh.json("report"));
    }

    #[needs(Root)]
    fn a_sleep_on_a_scratch_is_the_jobs_and_not_unladens(sh: &Shell) {
        sh.passes("mkdir s; unladen weigh --json report -- unladen run --scratch s,store=memory -- sleep 1
            expect 'who is blamed' sleep \"$(python3 -c 'import json
print(*{f[\"program\"] for f in json.load(open(\"report\"))[\"findings\"] if f[\"kind\"] == \"wrapper\" or f[\"seconds\"] > 0.4})')\"");
    }

    #[needs(Tool("cc"), Tool("make"), Tool("dpkg"))]
    fn the_readmes_job_fits_on_one_screen(sh: &Shell) {
        sh.passes(
            r#"unladen weigh --json report -- $PROJECT/examples/build >said 2>&1
            expect 'it has at most 44 lines' 0 "$(status test "$(wc -l <said)" -le 44)""#,
        );
        for (kind, program) in [("setup", "dpkg"), ("sleep", "sleep"), ("process-storm", "configure")] {
            assert!(finding(sh, kind, program)["remedy"].is_string());
        }
    }
}
