//! `interface-dump`: listing every network interface, which is slow on a host that has thousands.

use super::Cost;
use super::job::Job;
use crate::analysis::{Follower, Image, Slice};
use crate::event::Action;
use crate::finding::Finding;
use crate::tally::Tally;

pub(crate) const KIND: &str = "interface-dump";

/// With its advice.
pub(crate) const SUDO_REMEDY: (&str, &str) = (
    "echo 'Set probe_interfaces false' | sudo tee -a /etc/sudo.conf",
    "sudoers rules that name a host by its address or network then stop matching",
);

#[derive(Default)]
pub(super) struct Dumps(Tally<Dumper>);

#[derive(Default)]
struct Dumper {
    sockets: u64,
    seconds: f64,
    wall_seconds: f64,
}

impl Follower for Dumps {
    fn did(&mut self, image: &Image, _: f64, action: &Action) {
        if *action == Action::OpenedRoutingSocket {
            self.0.of(image.name()).sockets += 1;
        }
    }

    fn spent(&mut self, slice: &Slice<'_>) {
        if slice.thread.files.as_ref().is_some_and(|files| files.is_dumping) {
            let dumper = self.0.of(slice.image.name());
            dumper.seconds += slice.thread_seconds();
            dumper.wall_seconds += slice.seconds;
        }
    }
}

impl Cost for Dumps {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let finding = |(program, dumper): (String, Dumper)| {
            let is_sudo = program == "sudo";
            let (remedy, advice) = match is_sudo {
                true => SUDO_REMEDY,
                false => (
                    "ip address show dev NAME",
                    "have the program ask about the one interface that it needs, as this does",
                ),
            };
            // Other programs open such a socket for many things, and sudo for this alone.
            (is_sudo || dumper.seconds > 0.0).then(|| Finding {
                evidence: "lists every network interface, address or route".into(),
                remedy: Some(remedy.into()),
                advice: advice.into(),
                likely_saving_seconds: is_sudo.then_some(dumper.wall_seconds),
                ..job.finding(
                    KIND,
                    program,
                    Some(dumper.sockets).filter(|&count| count > 0),
                    dumper.seconds,
                )
            })
        };
        self.0.into_iter().filter_map(finding).collect()
    }
}
