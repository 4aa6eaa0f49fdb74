//! `setup`: installing dependencies, which is likely the same in every run.
//!
//! An installer is a program that writes where packages are kept, or one that was asked to. It is
//! charged with all that it starts.

mod call;
mod line;

use std::collections::BTreeMap;
use std::path::PathBuf;

use self::call::Call;
use super::Cost;
use super::advice::Advice;
use super::claims::{Claim, Claims, Sightings};
use super::job::Job;
use crate::analysis::{Follower, Image, Slice};
use crate::finding::Finding;

pub(crate) const KIND: &str = "setup";

/// Parts of the paths of package databases, and of the trees that packages are unpacked in.
const PLACES: [&str; 15] = [
    "/var/lib/dpkg/",
    "/var/lib/apt/lists/",
    "/rpm/.rpm.lock",
    "/var/lib/dnf/",
    "/lib/apk/db/",
    "/var/lib/pacman/",
    "/site-packages/",
    "/dist-packages/",
    "/conda-meta/",
    "/node_modules/",
    "/_cacache/",
    "/ruby/gems/",
    "/.m2/repository/",
    "cargo/registry/",
    "/go/pkg/mod/",
];

/// What running an installed package leaves in those places.
const BYPRODUCTS: [&str; 4] = [".pyc", "/.cache/", "/.vite/", ".log"];

pub(super) fn is_package_file(path: &str) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| path.contains(part));
    has(&PLACES) && !has(&BYPRODUCTS)
}

/// The top of the root or the environment that a package's file is in.
fn root_of(path: &str) -> Option<PathBuf> {
    // The project above it holds the job's results too.
    if let Some((project, _)) = path.split_once("/node_modules/") {
        return Some(format!("{project}/node_modules").into());
    }
    let starts = [
        "/var/lib/apt/",
        "/var/lib/dnf/",
        "/var/lib/dpkg/",
        "/var/lib/pacman/",
        "/var/lib/rpm/",
        "/usr/lib/sysimage/",
        "/lib/apk/",
        "/lib/python",
        "/lib64/python",
        "/conda-meta/",
    ];
    let top = &path[..starts.iter().filter_map(|start| path.find(start)).min()?];
    Some(if ["", "/usr", "/usr/local"].contains(&top) { "/" } else { top }.into())
}

/// Beneath one program.
const MOST_CALLS: usize = 200;

const NOTE: &str = "move the installing here from the job, with the variables that it needs, and remove what \
                    it has installed; the key must name each file that it reads; --command-lines gives its words";

#[derive(Default)]
pub(super) struct Setups {
    claims: Claims<Totals>,
    /// Those beneath programs that have no parent.
    calls: Vec<Call>,
}

#[derive(Default)]
struct Totals {
    seconds: f64,
    sightings: Sightings,
    root: Option<PathBuf>,
    childrens_root: Option<PathBuf>,
    /// The outermost installers beneath it.
    calls: Vec<Call>,
}

impl Follower for Setups {
    fn spent(&mut self, slice: &Slice<'_>) {
        let totals = self.claims.of(slice.image);
        totals.seconds += slice.seconds;
        if let Some(files) = slice.files {
            let mut written = files.writing.iter().filter(|path| is_package_file(path)).peekable();
            totals.sightings.add(written.peek().is_some());
            totals.root = written.find_map(|path| root_of(path)).or(totals.root.take());
        }
    }

    fn retired(&mut self, image: &Image) {
        let Totals { seconds, sightings, root, childrens_root, mut calls } =
            self.claims.take(image);
        let known = Advice::about(KIND, image);
        let advice = known.or(sightings.is_habit().then(|| Advice::general(KIND)));
        if advice.is_some() {
            self.claims.absorb(image);
            let roots = [root.clone(), childrens_root.clone()];
            calls = Vec::from_iter(Call::of(image, seconds, roots, known.is_none()));
        }
        let above = match self.claims.of_parent(image) {
            Some(parent) => {
                parent.seconds += seconds;
                parent.childrens_root = parent.childrens_root.take().or(root).or(childrens_root);
                &mut parent.calls
            }
            None => &mut self.calls,
        };
        above.extend(calls.into_iter().take(MOST_CALLS - above.len()));
        self.claims.pass_up(
            image,
            advice.filter(|_| seconds > 0.0).map(|advice| Claim::once(image, advice, seconds)),
        );
    }
}

impl Cost for Setups {
    /// One for each directory that a layer could fill, and one for each installer's other time.
    fn findings(mut self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        const EVIDENCE: &str = "installs packages";
        self.calls.sort_by(|a, b| a.started.total_cmp(&b.started));
        let mut by_root: BTreeMap<PathBuf, Vec<&Call>> = BTreeMap::new();
        for call in self.calls.iter().filter(|call| call.can_come_first(job)) {
            if let Some(root) = call.root(job) {
                by_root.entry(root).or_default().push(call);
            }
        }
        let mut claims = Vec::from_iter(self.claims.into_claims());
        let mut findings = Vec::new();
        for (root, calls) in by_root {
            // An environment is made only for what goes into it.
            let chief = calls.iter().max_by_key(|call| (!call.is_venv(), call.seconds.to_bits()));
            let Some(chief) = chief.filter(|_| calls.iter().any(|call| call.seconds > 0.0)) else {
                continue;
            };
            let Some(remedy) = line::line(&root, &calls, job) else { continue };
            for call in calls.iter().filter(|call| call.seconds > 0.0) {
                let own = claims
                    .iter_mut()
                    .find(|claim| claim.program == call.program.name && claim.count > 0);
                own.into_iter().for_each(|claim| claim.give_up_once(call.seconds));
            }
            let seconds = calls.iter().map(|call| call.seconds).sum();
            findings.push(Finding {
                evidence: EVIDENCE.into(),
                remedy: Some(remedy),
                advice: match chief.program.chroot {
                    Some(_) => format!("{NOTE}; results in the root need --keep"),
                    None => NOTE.into(),
                },
                likely_saving_seconds: Some(seconds),
                ..job.finding(KIND, chief.program.name.clone(), Some(calls.len() as u64), seconds)
            });
        }
        let rest = claims.into_iter().filter(|claim| claim.count > 0);
        findings.extend(rest.map(|claim| claim.finding(job, EVIDENCE.into())));
        findings
    }
}
