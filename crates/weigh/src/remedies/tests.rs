use super::*;

fn cause(program: &str, seconds: f64, nature: Nature) -> Cause {
    Cause { program: program.into(), count: 10, seconds, saving: seconds, nature }
}

fn sweep(program: &str, seconds: f64, bound: Bound) -> Cause {
    let call = SweepCall::Close;
    let descriptors = 10 * 1024;
    cause(program, seconds, Nature::Sweep { bound, call, is_downward: false, descriptors })
}

fn flush(seconds: f64) -> Cause {
    let directories = Default::default();
    cause("dpkg", seconds, Nature::Flush { directories, undeferrable: 0, writing_seconds: 0.0 })
}

/// For a job of 100 seconds.
fn prescribed(causes: Vec<Cause>, unwritten_bytes: u64) -> (Prescription, Option<String>) {
    let job = Job {
        command: &["./job".into(), "a b".into()],
        user: None,
        seconds: 100.0,
        unwritten_bytes,
    };
    let prescription = prescribe(causes, &job);
    let line = prescription.plan.as_ref().map(|plan| job.under(plan));
    (prescription, line)
}

#[test]
fn one_line_applies_every_remedy_that_is_worth_it() {
    let causes = vec![
        sweep("rpm", 5.0, Bound::Asked),
        flush(30.0),
        sweep("my tool", 20.0, Bound::Asked),
        sweep("brief", 0.1, Bound::Asked),
        sweep("deaf", 3.0, Bound::Heard),
    ];
    let (Prescription { findings, saving, .. }, line) = prescribed(causes, 0);
    let programs: Vec<_> = findings.iter().filter_map(|one| one.program.as_deref()).collect();
    assert_eq!(programs, ["dpkg", "my tool", "rpm", "deaf", "brief"]);
    let expected =
        "unladen run --nofile auto '--short-sweeps=my tool' --flush defer -- ./job 'a b'";
    assert_eq!((line.as_deref(), saving.round()), (Some(expected), 58.0));
}

#[test]
fn a_small_gain_or_one_that_no_option_gives_makes_no_plan() {
    let prefix = "neutron-rootwrap /etc/rootwrap.conf".into();
    let target = "ip".into();
    let wrapper =
        cause("neutron-rootwrap", 50.0, Nature::Wrapper { style: Style::Prefix, prefix, target });
    let (prescription, line) =
        prescribed(vec![flush(1.0), wrapper, sweep("old", 9.0, Bound::Fixed)], 0);
    assert_eq!((line, prescription.saving), (None, 0.0));
    let remedy = prescription.findings[0].remedy.as_deref();
    assert_eq!(remedy, Some("sudo unladen rootwrap install neutron"));
}

#[test]
fn the_final_flush_is_paid_out_of_the_saving() {
    assert_eq!(prescribed(vec![flush(10.0)], 4_000_000_000).0.saving.round(), 6.0);
    assert_eq!(prescribed(vec![flush(10.0)], 40_000_000_000).1, None);
}

#[test]
fn only_a_sweep_that_follows_the_limit_is_priced_for_containers() {
    let causes = vec![sweep("lsof", 2.0, Bound::Asked), sweep("old", 1.0, Bound::Fixed)];
    let findings = prescribed(causes, 0).0.findings;
    let priced: Vec<_> =
        findings[0].at_limits.iter().map(|at| (at.limit, at.seconds.round())).collect();
    assert_eq!(priced, [(1_048_576, 2048.0), (1_073_741_816, 2_097_152.0)]);
    assert!(findings[1].at_limits.is_empty());
}
