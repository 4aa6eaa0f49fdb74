//! The open-files limits, and what a sweep to each costs.

use std::time::Instant;

use rustix::process::{Resource, getrlimit};
use unladen_host::Error;
use unladen_job::AUTO_LIMITS;
use unladen_sys::descriptors::is_open;

use super::Outcome;
use crate::costs::sweep::{self, CONTAINER_LIMITS};
use crate::finding::{AtLimit, Finding};
use crate::manager::Manager;
use crate::units::{number, seconds};

/// A longer sweep is timed this far, and the rest worked out.
const MOST_CALLS: u64 = 1 << 20;
const LONGEST_SECONDS: f64 = 0.4;
/// A sweep that a lower limit shortens by less is not worth a change to the host.
const NEGLIGIBLE_SECONDS: f64 = 0.01;

#[derive(Clone, Copy)]
struct Sweep {
    limit: u64,
    calls_timed: u64,
    call_seconds: f64,
}

pub(super) fn check() -> Result<Outcome, Error> {
    let limits = getrlimit(Resource::Nofile);
    let [soft, hard] =
        [limits.current, limits.maximum].map(|limit| limit.unwrap_or(i32::MAX as u64));
    let to_soft = sweep(soft);
    Ok(judge(to_soft, if hard == soft { to_soft } else { sweep(hard) }, &Manager::ours()))
}

fn sweep(limit: u64) -> Sweep {
    let started = Instant::now();
    let mut calls_timed = 0;
    while calls_timed < limit.min(MOST_CALLS) && started.elapsed().as_secs_f64() < LONGEST_SECONDS {
        let end = limit.min(calls_timed + 1024);
        (calls_timed..end).for_each(|number| _ = is_open(number as i32));
        calls_timed = end;
    }
    Sweep {
        limit,
        calls_timed,
        call_seconds: started.elapsed().as_secs_f64() / calls_timed.max(1) as f64,
    }
}

fn judge(soft: Sweep, hard: Sweep, manager: &Manager) -> Outcome {
    let cost = |sweep: Sweep, limit: u64| sweep.call_seconds * limit as f64;
    let fact = |which: &str, sweep: Sweep| {
        let limit = number(sweep.limit);
        let time = seconds(cost(sweep, sweep.limit));
        match sweep.calls_timed < sweep.limit {
            true => format!(
                "a sweep to the {which} limit of {limit} would take {time}, going by its first {} calls",
                number(sweep.calls_timed)
            ),
            false => format!("a sweep to the {which} limit of {limit} takes {time}"),
        }
    };
    let lower = (soft.limit.min(AUTO_LIMITS.soft), hard.limit.min(AUTO_LIMITS.hard));
    let savings = [cost(soft, soft.limit - lower.0), cost(hard, hard.limit - lower.1)];
    let (which, worst, saving) = if savings[0] >= savings[1] {
        ("soft", soft, savings[0])
    } else {
        ("hard", hard, savings[1])
    };
    let (remedy, advice) = setting(manager, lower);
    let finding = Finding {
        count: Some(1),
        seconds: Some(cost(worst, worst.limit)),
        likely_saving_seconds: Some(saving),
        at_limits: CONTAINER_LIMITS
            .map(|limit| AtLimit { limit, seconds: cost(worst, limit) })
            .into(),
        ..Finding::new(sweep::KIND, fact(which, worst), remedy, advice)
    };
    Outcome {
        facts: vec![fact("soft", soft), fact("hard", hard)],
        findings: Vec::from_iter((saving >= NEGLIGIBLE_SECONDS).then_some(finding)),
        ..Outcome::default()
    }
}

fn setting(manager: &Manager, (soft, hard): (u64, u64)) -> (String, String) {
    let limits = format!("{soft}:{hard}");
    let (remedy, how) = match manager {
        Manager::Docker => (
            format!("docker run --ulimit nofile={limits}"),
            "or set default-ulimits in the host's daemon.json".into(),
        ),
        Manager::Podman => (
            format!("podman run --ulimit nofile={limits}"),
            "or set default_ulimits in the host's containers.conf".into(),
        ),
        Manager::Kubernetes => {
            return setting(&Manager::Service("containerd.service".into()), (soft, hard));
        }
        Manager::Service(unit) => (
            format!("LimitNOFILE={limits}"),
            format!(
                "put this under [Service] with systemctl edit {unit} on the host, and restart that"
            ),
        ),
        Manager::Shell => (
            format!("ulimit -Sn {soft}; ulimit -Hn {hard}"),
            format!(
                "for a systemd service or containerd it is LimitNOFILE={limits}, and for Docker --ulimit nofile={limits}"
            ),
        ),
    };
    (remedy, format!("{how}; for one job, unladen run --nofile auto --short-sweeps"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(soft: u64, hard: u64, manager: Manager) -> Vec<(f64, String)> {
        let sweep =
            |limit: u64| Sweep { limit, calls_timed: limit.min(MOST_CALLS), call_seconds: 1e-7 };
        let findings = judge(sweep(soft), sweep(hard), &manager).findings.into_iter();
        findings
            .map(|one| (one.likely_saving_seconds.unwrap().round(), one.remedy.unwrap()))
            .collect()
    }

    #[test]
    fn ordinary_limits_need_no_action() {
        assert_eq!(findings(1024, 524_288, Manager::Shell), []);
        assert_eq!(findings(20_000, 20_000, Manager::Docker), []);
    }

    #[test]
    fn either_limit_can_be_too_high_and_the_setting_raises_neither() {
        let service = Manager::Service("containerd.service".into());
        assert_eq!(findings(1024, 1 << 30, service), [(107.0, "LimitNOFILE=1024:524288".into())]);
        let docker = "docker run --ulimit nofile=8192:524288";
        assert_eq!(findings(1 << 20, 1 << 20, Manager::Docker), [(0.0, docker.into())]);
    }
}
