//! Tests of the real executable, driven from a shell as a user would drive it.

mod accounting;
mod compare;
mod descriptors;
mod disk;
mod docker;
mod doctor;
mod flushes;
mod harness;
mod integrations;
mod interruptions;
mod keep;
mod launcher;
mod layers;
mod manual;
mod nesting;
mod packages;
mod plans;
mod privileges;
mod rootwrap;
mod scratch;
mod sweeps;
mod weigh;

fn main() -> std::process::ExitCode {
    let cases = [
        accounting::CASES,
        compare::CASES,
        descriptors::CASES,
        disk::access::CASES,
        disk::attach::CASES,
        disk::clients::CASES,
        disk::faults::CASES,
        disk::nbdkit::CASES,
        disk::operation::CASES,
        disk::report::CASES,
        disk::stores::CASES,
        disk::temporary::CASES,
        docker::CASES,
        doctor::CASES,
        flushes::CASES,
        integrations::CASES,
        interruptions::CASES,
        keep::CASES,
        launcher::CASES,
        layers::exactness::CASES,
        layers::lasting::CASES,
        layers::registry::CASES,
        layers::reuse::CASES,
        layers::root::CASES,
        layers::store::CASES,
        manual::CASES,
        nesting::CASES,
        packages::CASES,
        plans::CASES,
        privileges::CASES,
        rootwrap::daemon::CASES,
        rootwrap::install::CASES,
        rootwrap::judge::CASES,
        rootwrap::native::CASES,
        rootwrap::one_shot::CASES,
        rootwrap::service::CASES,
        rootwrap::tools::CASES,
        rootwrap::trial::CASES,
        rootwrap::upgrades::CASES,
        scratch::CASES,
        sweeps::CASES,
        weigh::attach::CASES,
        weigh::history::CASES,
        weigh::time::CASES,
        weigh::detection::CASES,
        weigh::job::CASES,
        weigh::outputs::CASES,
        weigh::verify::CASES,
    ];
    let is_quick = std::env::var_os("UNLADEN_TESTS").is_some_and(|tier| tier == "quick");
    let chosen = cases.into_iter().flatten().filter(|case| !is_quick || case.needs.is_empty());
    let trials = chosen.map(harness::Case::trial).collect();
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}
