//! Each kind of cost, on made-up jobs.

use crate::event::{
    Action, CALL_PERIOD, DescriptorTable, Flush, Manner, Observation, OpenFiles, Reach, Sample,
    State, Usage, Wait,
};
use crate::story::*;

const NONE: [&str; 0] = [];

/// A million descriptors, at 1 µs each of which 0.3 is ours.
fn sweep(story: &mut Story, top: u64, table_size: u64) {
    let table = DescriptorTable { size: table_size, soft_limit: 1_000_000, hard_limit: 1_000_000 };
    for number in (64..top).step_by(CALL_PERIOD as usize) {
        let call =
            Action::Called { thread: 1, call: "close", descriptor: Reach::Number(number), table };
        story.did(1, call, CALL_PERIOD as f64 * 1e-6);
    }
}

#[test]
fn a_sweep_is_cured_by_what_sets_its_end() {
    for (asks, top, expected) in [
        (true, 1_000_000, "tool 0.7 saves 0.7: unladen run --short-sweeps=tool -- ./job"),
        (true, 500_000, "tool 0.35 saves 0.35: unladen run --short-sweeps=tool -- ./job"),
        (false, 1_000_000, "tool 0.7 saves 0.69: unladen run --nofile auto -- ./job"),
        (false, 500_000, "tool 0.35"),
    ] {
        let mut story = Story::of("tool");
        if asks {
            story.did(1, Action::AskedOpenFilesLimit, 0.0);
        }
        sweep(&mut story, top, 64);
        assert_eq!(story.end().of("sweep"), [expected]);
    }
}

#[test]
fn going_through_open_descriptors_is_no_sweep() {
    let mut story = Story::of("tool");
    sweep(&mut story, 4000, 4096);
    assert_eq!(story.end().of("sweep"), NONE);
}

#[test]
fn without_calls_a_sweep_is_system_time_with_nothing_to_show_at_a_high_limit() {
    let found = "tool 1 saves 0.99: unladen run --nofile auto -- ./job";
    let guessed = "tool 1: unladen run --nofile auto -- ./job";
    for (soft_limit, reads, is_in_kernel, is_fork, expected) in [
        (1 << 20, 0, true, true, vec![found]),
        (1 << 20, 0, true, false, vec![guessed]),
        (100_000, 0, true, true, vec![guessed]),
        (1024, 0, true, true, vec![]),
        (1 << 20, 1, true, true, vec![]),
        (1 << 20, 0, false, true, vec![]),
    ] {
        let mut story = Story::of("tool");
        story.is_exact = false;
        for tick in 0..100 {
            let (system_ticks, user_ticks) = if is_in_kernel { (tick, 0) } else { (0, tick) };
            let usage = Usage { system_ticks, user_ticks, is_fork, ..Usage::default() };
            let files =
                Some(OpenFiles { soft_limit, transfers: reads * tick, ..OpenFiles::default() });
            story.spend(0.01, &[Observation { usage, files, ..running(1) }]);
        }
        let told = story.end();
        assert_eq!(told.of("sweep"), expected);
        assert_eq!(told.run.is_some(), expected == [found]);
    }
}

#[test]
fn a_flush_gets_the_mildest_cure_that_works_and_the_plan_never_loses_data() {
    let deferred = "unladen run --flush defer -- ./job";
    let in_memory = "unladen run --scratch /data,store=memory -- ./job";
    for (manner, signals, remedy, run) in [
        (Manner::File, 0, deferred, Some(deferred)),
        (Manner::File, 1000, "unladen run --scratch /data -- ./job", None),
        (Manner::Write, 0, in_memory, None),
        (Manner::Mapping, 0, in_memory, None),
    ] {
        let mut story = Story::of("db");
        story.did(1, Action::Flushed { directory: None }, 0.0);
        story.did(1, Action::Signalled { signal: 14, interrupts: true, times: signals }, 0.0);
        story.spend(1.0, &[flushing(1, manner)]);
        let told = story.end();
        assert_eq!(told.of("flush"), [format!("db 1 saves 1: {remedy}")]);
        assert_eq!(told.run.as_deref(), run);
    }
}

#[test]
fn a_scratch_on_the_jobs_own_directory_asks_what_to_keep() {
    let mut story = Story::of("db");
    let flush = Flush { manner: Manner::Write, directory: Some("/w".into()), ..Flush::default() };
    story.spend(1.0, &[thread(1, State::Flushing(flush))]);
    assert_eq!(
        story.end().of("flush"),
        [r#"db 1 saves 1: unladen run --scratch /w,store=memory --keep "${RESULT?}" -- ./job"#]
    );
}

#[test]
fn brief_sleeps_are_a_poll_that_no_fix_shortens() {
    let mut story = Story::of("sleep 0.05");
    for nap in 0..20 {
        story.spend(0.05, &[waiting(1, Wait::Sleep, f64::from(nap) * 0.05)]);
    }
    assert_eq!(story.end().of("sleep"), ["sleep 1"]);
}

#[test]
fn a_long_sleep_is_not_lost_among_brief_ones() {
    let mut story = Story::of("sleep");
    for nap in 0..40 {
        story.spend(0.05, &[waiting(1, Wait::Sleep, f64::from(nap) * 0.05)]);
    }
    story.spend(1.0, &[waiting(1, Wait::Sleep, 2.0)]);
    assert_eq!(story.end().of("sleep"), ["sleep 3 saves 1: until CHECK; do sleep 0.05; done"]);
}

#[test]
fn a_wait_for_a_lock_is_no_sleep_of_the_parent_that_polls_for_it() {
    let mut story = Story::of("python3");
    let flock = story.spawn(1, "flock");
    story.spend(1.0, &[waiting(flock, Wait::Lock, 0.0), waiting(1, Wait::Sleep, 0.5)]);
    assert_eq!(story.end().time(crate::time::TimeKind::Outside, "flock"), 1.0);
}

#[test]
fn nothing_is_advised_that_the_host_forbids() {
    let mut story = Story::of("db");
    story.allows_remedies = false;
    story.spend(1.0, &[flushing(1, Manner::File)]);
    story.run(1, "faked-sysv", 0.2);
    let told = story.end();
    assert_eq!(told.of("flush"), ["db 1"]);
    assert_eq!(told.of("process-storm"), ["fakeroot 0.4"]);
    assert_eq!(told.run, None);
}

#[test]
fn totals_are_summed_before_the_list_is_cut() {
    let mut story = Story::of("job");
    for number in 0..300 {
        let process = story.spawn(1, &format!("db{number}x"));
        story.spend(0.01, &[flushing(process, Manner::File)]);
    }
    let told = story.end();
    assert_eq!(told.findings.len(), 101);
    assert_eq!(rounded(told.findings.iter().filter_map(|finding| finding.seconds).sum()), 3.0);
    assert_eq!(rounded(told.saving), 2.99);
}

#[test]
fn a_wrapper_pays_for_its_time_around_the_command_even_when_that_is_missed() {
    let mut story = Story::of("agent");
    for is_seen in [true, false, true, false] {
        let wrapper = story.spawn(1, "/bin/nova-rootwrap conf ip link");
        story.spend(0.1, &[running(wrapper)]);
        if is_seen {
            story.run(wrapper, "ip link", 0.5);
        }
        story.exit(wrapper);
    }
    assert_eq!(
        story.end().of("wrapper"),
        ["nova-rootwrap 0.4 saves 0.38: sudo unladen rootwrap install nova"]
    );
}

#[test]
fn a_wrapper_that_the_user_cannot_change_or_that_does_the_work_is_left_out() {
    for (outer, inner) in [
        ("/usr/share/debconf/frontend postinst configure", "postinst configure"),
        ("/bin/runc init", "/proc/self/fd/runc init"),
        ("gcc -c a.c", "cc1 a.c -o a.s"),
    ] {
        let mut story = Story::of(outer);
        story.spend(0.02, &[running(1)]);
        story.run(1, inner, 0.1);
        assert_eq!(story.end().of("wrapper"), NONE, "{outer}");
    }
}

#[test]
fn a_shim_is_passed_by() {
    let mut story = Story::of("/shims/python x");
    story.spend(0.1, &[running(1)]);
    story.execute(1, "/real/python x");
    story.spend(0.1, &[running(1)]);
    assert_eq!(story.end().of("wrapper"), ["python 0.1 saves 0.1: PATH=/real:$PATH ./job"]);
}

#[test]
fn a_dump_is_the_time_with_one_under_way() {
    let mut story = Story::of("ip address");
    story.spend(0.1, &[running(1)]);
    let files = Some(OpenFiles { is_dumping: true, ..OpenFiles::default() });
    story.spend(0.2, &[Observation { files, ..running(1) }]);
    assert_eq!(story.end().of("interface-dump"), ["ip 0.2: ip address show dev NAME"]);
}

#[test]
fn the_outermost_installer_pays_for_all_that_it_starts() {
    let mut story = Story::of("sh");
    let apt = story.spawn(1, "apt-get -y install gcc");
    let dpkg = story.spawn(apt, "dpkg --unpack");
    story.run(dpkg, "xz -c", 2.0);
    story.run(dpkg, "mandb", 1.0);
    story.exit(dpkg);
    story.exit(apt);
    story.run(1, "apt-get --version", 1.0);
    let told = story.end();
    assert_eq!(
        told.of("setup"),
        [
            r#"apt-get 3 saves 3: unladen run --scratch / --setup 'apt-get update && apt-get -y install'" ${PACKAGES?}" --key 1 -- ./job"#
        ]
    );
    assert_eq!(told.of("trigger"), ["mandb 1 saves 1: rm -f /var/lib/man-db/auto-update"]);
    assert_eq!(
        told.findings.last().map(|last| (last.kind, &last.remedy)),
        Some(("idle-cores", &None))
    );
}

/// The options in the line for a job that runs these commands, each of which writes a file or none.
fn set_up(calls: &[(&str, &str)], records_arguments: bool) -> Vec<String> {
    let mut story = Story::of("sh");
    story.records_arguments = records_arguments;
    for (line, written) in calls {
        let installer = story.spawn(1, line);
        story.spend(1.0, &[writing(installer, written)]);
        story.exit(installer);
    }
    let options =
        |found: String| found.replace("unladen run --scratch ", "").replace(" -- ./job", "");
    story.end().of("setup").into_iter().map(options).collect()
}

const IN_VENV: &str = "/w/venv/lib/python3.11/site-packages/a.py";

#[test]
fn a_set_up_is_keyed_by_what_it_reads_and_shows_no_other_argument() {
    for (line, written, options) in [
        (
            "npm ci",
            "/w/node_modules/a/b",
            "node_modules --setup-cache ~/.npm --setup 'npm ci' --key-file package-lock.json",
        ),
        ("pip install six", IN_VENV, r#"venv --setup 'pip install'" ${PACKAGES?}" --key 1"#),
        (
            "pip install -rlists/test",
            IN_VENV,
            r#"venv --setup 'pip install'" ${PACKAGES?}" --key-file "${INPUT?}""#,
        ),
        (
            "pip install -r requirements.txt --index-url=secret",
            IN_VENV,
            r#"venv --setup 'pip install -r requirements.txt'" ${PACKAGES?}" --key-file requirements.txt"#,
        ),
    ] {
        assert_eq!(
            set_up(&[(line, written)], false),
            [format!("{} 1 saves 1: {options}", &line[..3])]
        );
    }
}

#[test]
fn the_calls_that_fill_one_directory_are_one_set_up() {
    let calls = [("python3 -m venv venv", ""), ("/w/venv/bin/pip install -r lists/test", "")];
    assert_eq!(
        set_up(&calls, true),
        [
            "pip 2 saves 2: venv --setup 'python3 -m venv venv && /w/venv/bin/pip install -r lists/test' --key-file lists/test"
        ]
    );
    assert_eq!(
        set_up(&[("micromamba create -p ./env -f a.yml", "")], true),
        [
            "micromamba 1 saves 1: env --setup 'CONDA_PKGS_DIRS=/tmp/pkgs micromamba create -p ./env -f a.yml' --key-file a.yml"
        ]
    );
    let calls = [("chroot root apt-get update", ""), ("chroot root apt-get build-dep /src", "")];
    assert_eq!(
        set_up(&calls, true),
        [
            "apt-get 2 saves 2: root --setup 'chroot root apt-get update && chroot root apt-get build-dep /src' --key-file root/src/debian/control"
        ]
    );
}

#[test]
fn no_scratch_is_advised_where_it_could_swallow_the_jobs_results() {
    for (line, written) in [
        ("npm ci", ""),
        ("pip install six", ""),
        ("pip install six", "/w/lib/python3.11/site-packages/a.py"),
        ("/w/venv/bin/pip install .[dev]", IN_VENV),
        ("/w/venv/bin/pip install -e ./lib", IN_VENV),
        ("/w/venv/bin/pip install dist/own.whl", IN_VENV),
        ("dpkg -i removed.deb", "/var/lib/dpkg/status"),
        ("pip install --prefix out six", "/w/out/lib/python3.11/site-packages/a.py"),
        ("npm install left-pad", "/w/node_modules/a/b"),
    ] {
        let found = set_up(&[(line, written)], true);
        assert!(found.len() == 1 && !found[0].contains("--key"), "{found:?}");
    }
    let in_workspace = "/var/lib/ci/venv/lib/python3.11/site-packages/a.py";
    assert!(set_up(&[("pip install six", in_workspace)], true)[0].contains(": /var/lib/ci/venv "));
}

#[test]
fn an_option_that_changes_no_place_costs_no_set_up_line() {
    for (line, written) in [
        ("pip install --root-user-action=ignore six", IN_VENV),
        ("npm install --omit dev", "/w/node_modules/a/b"),
    ] {
        assert!(set_up(&[(line, written)], true)[0].contains("--key"), "{line}");
    }
}

#[test]
fn an_unknown_installer_is_known_by_what_it_keeps_writing() {
    for (path, seconds, expected) in [
        (
            "/app/node_modules/a/index.js",
            0.5,
            vec![
                r#"tool 1 saves 1: unladen run --scratch /app/node_modules --setup tool --key-file "${INPUT?}" -- ./job"#,
            ],
        ),
        ("/app/node_modules/a/index.js", 0.01, vec![]),
        ("/app/node_modules/.cache/a", 0.5, vec![]),
    ] {
        let mut story = Story::of("tool");
        story.spend(seconds, &[writing(1, path)]);
        story.spend(1.0 - seconds, &[running(1)]);
        assert_eq!(story.end().of("setup"), expected);
    }
}

#[test]
fn pip_compiles_between_one_package_and_the_next() {
    for (line, expected) in [
        ("pip install a", vec!["pip 2.02 saves 2.02: pip install --no-compile"]),
        ("pip install --no-compile a", vec![]),
    ] {
        let mut story = Story::of(line);
        story.spend(0.5, &[running(1)]);
        for _ in 0..2 {
            story.spend(0.1, &[writing(1, "/site-packages/a.py")]);
            story.spend(1.0, &[running(1)]);
        }
        story.spend(0.01, &[writing(1, "/site-packages/RECORD")]);
        assert_eq!(story.end().of("trigger"), expected);
    }
}

#[test]
fn a_sleep_and_a_quota_cost_what_they_take() {
    let mut story = Story::of("sleep 5");
    story.spend(5.0, &[waiting(1, Wait::Sleep, 0.0)]);
    story.sample = Sample { ran: 0.005, queued: 0.005, throttled: 0.005, ..Sample::default() };
    story.spend(2.0, &[running(1)]);
    let told = story.end();
    assert_eq!(told.of("sleep"), ["sleep 5 saves 5: until CHECK; do sleep 0.05; done"]);
    assert_eq!(told.of("throttling"), ["- 1 saves 1: docker run --cpus 2"]);
}

#[test]
fn idle_cores_claim_a_saving_only_where_an_option_fills_them() {
    let cured = "make 4 saves 1.7: make -j\"$(nproc)\"";
    for (line, children, expected) in [
        ("make", 8, cured),
        ("make -j 1", 8, cured),
        ("make -sj2", 8, "cc 4"),
        ("make -sj", 8, "cc 4"),
        ("make -fproject.mk", 8, cured),
        ("make -Cobj", 8, cured),
        ("make", 1, "cc 4"),
        ("sh", 8, "cc 4"),
    ] {
        let mut story = Story::of(line);
        (0..children).for_each(|_| story.run(1, "cc", 4.0 / f64::from(children)));
        assert_eq!(story.end().of("idle-cores"), [expected], "{line}");
    }
}

#[test]
fn a_parallel_compile_has_no_finding() {
    let mut story = Story::of("make -j2");
    let compilers = [story.spawn(1, "cc"), story.spawn(1, "cc")];
    story.spend(3.0, &compilers.map(running));
    assert!(story.end().findings.is_empty());
}

#[test]
fn a_configure_is_a_storm_on_a_host_that_starts_processes_quickly_too() {
    let mut story = Story::of("sh configure");
    story.spend(0.4, &[running(1)]);
    for _ in 0..15 {
        let brief = story.spawn(1, "cc conftest.c");
        story.spend(0.01, &[Observation { usage: Usage::default(), ..running(brief) }]);
        story.exit(brief);
    }
    let expected = "configure 0.55 saves 0.44: ./configure --cache-file=FILE";
    assert_eq!(story.end().of("process-storm"), [expected]);
}

#[test]
fn a_storm_is_the_time_of_newborn_processes() {
    for (line, expected) in [
        ("sh configure", "configure 1.5 saves 1.2: ./configure --cache-file=FILE"),
        ("sh configure -C", "configure 1"),
        ("sh loop", "loop 1"),
    ] {
        let mut story = Story::of(line);
        story.spend(0.5, &[running(1)]);
        for _ in 0..100 {
            let brief = story.spawn(1, "cc conftest.c");
            story.spend(0.01, &[Observation { usage: Usage::default(), ..running(brief) }]);
            story.exit(brief);
        }
        assert_eq!(story.end().of("process-storm"), [expected]);
    }
}
