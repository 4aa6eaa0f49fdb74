//! What is decided for each kind of host.

use super::*;
use crate::decision::OuterSupervisor;
use crate::plan::Scratch;

fn host(soft: u64, hard: u64) -> Host {
    Host { limits: Limits { soft, hard }, is_admin: true, ..Host::default() }
}

fn under(outer: OuterSupervisor) -> Host {
    let mut host = host(1024, 4096);
    host.outer.supervisor = Some(outer);
    host
}

fn deferring() -> OuterSupervisor {
    OuterSupervisor { defers: true, keep_flush: vec!["/cache".into()], ..Default::default() }
}

fn fast() -> Plan {
    Plan { fast: true, ..Plan::default() }
}

fn keeping(path: &str) -> Plan {
    let scratch = Scratch { path: path.into(), ..Scratch::default() };
    Plan { scratch: vec![scratch], keep: vec![format!("{path}/out").into()], ..Plan::default() }
}

#[track_caller]
fn assert_refused(plan: &Plan, host: &Host, cause: &str) {
    let obstacles = decide(plan, None, host).obstacles;
    assert!(obstacles.len() == 1 && obstacles[0].to_string().contains(cause), "{obstacles:?}");
}

#[test]
fn an_empty_plan_changes_nothing_even_under_an_outer_run() {
    let decision = decide(&Plan::default(), None, &under(deferring()));
    assert!(decision.obstacles.is_empty() && decision.notices.is_empty());
    assert!(decision.settings.limits.is_none() && !decision.settings.needs_supervision());
}

#[test]
fn auto_lowers_and_never_raises() {
    let auto = Plan { nofile: Some(Nofile::Auto), ..fast() };
    let limits = |soft, hard| decide(&auto, None, &host(soft, hard)).settings.limits;
    assert_eq!(limits(1 << 30, 1 << 30), Some(AUTO));
    assert_eq!(limits(1024, 1 << 20), Some(Limits { soft: 1024, hard: 524_288 }));
    assert_eq!(limits(1024, 4096), None);
}

#[test]
fn fast_lowers_only_what_is_above_a_million() {
    let limits = |soft, hard| decide(&fast(), None, &host(soft, hard)).settings.limits;
    assert_eq!(limits(1 << 20, 1 << 20), None);
    assert_eq!(limits(1024, 1 << 30), Some(Limits { soft: 1024, hard: 1 << 20 }));
    assert_eq!(limits(1 << 30, 1 << 30), Some(Limits { soft: 1 << 20, hard: 1 << 20 }));
}

#[test]
fn fast_goes_without_what_the_container_rules_out_and_a_named_part_does_not() {
    let defer = Plan { flush: Some(Flush::Defer), ..Plan::default() };
    let mut dropping = host(1, 1);
    dropping.outer.drops_flushes = true;
    dropping.outer.drops_every_flush = true;
    let decision = decide(&fast(), None, &dropping);
    assert_eq!(decision.obstacles, []);
    assert!(!decision.settings.flushes_at_end() && !decision.settings.sweepers.is_empty());
    assert_refused(&defer, &dropping, "drops every flush");

    let watched = Host { listener_obstacle: Some(ListenerObstacle::Taken), ..host(1, 1) };
    let decision = decide(&fast(), None, &watched);
    assert!(decision.obstacles.is_empty() && !decision.settings.needs_supervision());
    assert_refused(&defer, &watched, "another program's seccomp supervisor");
}

#[test]
fn limits_that_cannot_be_had_are_refused() {
    let plan = |text: &str| Plan { nofile: text.parse().ok(), ..Plan::default() };
    assert_refused(&plan("5000"), &host(1024, 4096), "CAP_SYS_RESOURCE");
    let root = Host { can_raise_limits: true, highest_limit: Some(9000), ..host(1024, 4096) };
    assert_refused(&plan("5000"), &root, "SOFT:HARD");
    assert_refused(&plan("5000:9001"), &root, "fs.nr_open");
    assert!(decide(&plan("5000:9000"), None, &root).obstacles.is_empty());
}

#[test]
fn no_new_privs_is_set_and_announced_only_without_the_capability() {
    assert!(!decide(&fast(), None, &host(1, 1)).settings.no_new_privs);
    let ordinary = decide(&fast(), None, &Host { is_admin: false, ..host(1, 1) });
    assert!(ordinary.settings.no_new_privs && ordinary.notices[0].contains("no_new_privs"));
}

#[test]
fn an_inner_run_relies_on_the_outer_supervisor_and_still_flushes() {
    let decision = decide(&fast(), None, &under(deferring()));
    assert!(decision.obstacles.is_empty() && decision.notices[0].contains("--short-sweeps"));
    assert!(!decision.settings.listens() && decision.settings.flushes_at_end());
}

#[test]
fn what_an_outer_run_rules_out_is_refused() {
    let host = under(deferring());
    assert_refused(&Plan { flush: Some(Flush::Keep), ..Plan::default() }, &host, "real flushes");
    assert_refused(&Plan { short_sweeps: Some(vec![]), ..Plan::default() }, &host, "sweeps of rpm");
    assert_refused(&Plan { flush: Some(Flush::Drop), ..Plan::default() }, &host, "--keep-flush");
    assert_refused(&keeping("/build"), &host, "cannot be durable");
    assert!(decide(&keeping("/cache"), None, &host).obstacles.is_empty());
}

#[test]
fn drop_is_never_chosen_for_the_user() {
    let decision = decide(&fast(), None, &under(OuterSupervisor::default()));
    assert_eq!(decision.settings.flush, Flush::Keep);
    assert_refused(&fast(), &Host { lacks_procfs: true, ..host(1, 1) }, "/proc");
}

#[test]
fn options_without_their_partner_are_refused() {
    let host = host(1, 1);
    assert_refused(&Plan { keep_fd: vec![3], ..Plan::default() }, &host, "--close-fds");
    assert_refused(&Plan { keep_on_failure: true, ..Plan::default() }, &host, "--scratch");
    let dropping = Plan { flush: Some(Flush::Drop), keep_flush: vec!["/a".into()], ..fast() };
    assert_refused(&dropping, &host, "--flush defer");
}

#[test]
fn long_lists_are_refused() {
    assert!(oversized(&Plan { keep_fd: vec![3; 1024], ..Plan::default() }).is_empty());
    assert_eq!(oversized(&Plan { keep_fd: vec![3; 1025], ..Plan::default() }).len(), 1);
}

#[test]
fn own_accounting_needs_a_new_kernel_and_a_supervisor_that_can_look_in() {
    let plan = Plan { own_accounting: true, ..Plan::default() };
    let root = Host { is_root: true, can_change_user: true, ..host(1024, 4096) };
    assert_eq!(decide(&plan, None, &root).obstacles, []);
    assert_refused(&plan, &Host { lacks_namespace_counters: true, ..root.clone() }, "5.14");
    assert_refused(&Plan { fast: true, ..plan }, &root, "CAP_SYS_PTRACE");
}
