//! `setup`: installing dependencies, which is likely the same in every run.
//!
//! An installer is a program that writes where packages are kept, or one that was asked to. It is
//! charged with all that it starts.

use std::collections::HashMap;
use std::path::PathBuf;

use super::Cost;
use super::advice::Advice;
use super::claims::{Claim, Claims, Sightings};
use super::job::Job;
use super::setup_line::Installation;
use crate::analysis::{Follower, Image, Slice};
use crate::finding::Finding;

pub(super) const KIND: &str = "setup";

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
    let starts = [
        "/var/lib/",
        "/usr/lib/sysimage/",
        "/lib/apk/",
        "/lib/python",
        "/conda-meta/",
        "/node_modules/",
    ];
    let top = &path[..starts.iter().filter_map(|start| path.find(start)).min()?];
    Some(if ["", "/usr", "/usr/local"].contains(&top) { "/" } else { top }.into())
}

const MOST_INSTALLATIONS: usize = 200;

const NOTE: &str = "move the installing out of the job, and remove what it has installed; \
                    --command-lines fills in the words that are left out";

#[derive(Default)]
pub(super) struct Setups {
    claims: Claims<Totals>,
    /// The longest run of each installer, and its time.
    installations: HashMap<String, (f64, Installation)>,
}

#[derive(Default)]
struct Totals {
    seconds: f64,
    sightings: Sightings,
    root: Option<PathBuf>,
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
        let Totals { seconds, sightings, root } = self.claims.take(image);
        if let Some(parent) = self.claims.of_parent(image) {
            parent.seconds += seconds;
            parent.root = parent.root.take().or(root.clone());
        }
        let advice =
            Advice::about(KIND, image).or(sightings.is_habit().then(|| Advice::general(KIND)));
        if advice.is_some() {
            self.claims.absorb(image);
            let longest = self.installations.get(image.name()).map(|(longest, _)| *longest);
            if longest
                .map_or(self.installations.len() < MOST_INSTALLATIONS, |longest| seconds > longest)
            {
                self.installations
                    .insert(image.name().into(), (seconds, Installation::of(image, root)));
            }
        }
        self.claims.pass_up(
            image,
            advice.filter(|_| seconds > 0.0).map(|advice| Claim::once(image, advice, seconds)),
        );
    }
}

impl Cost for Setups {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let finding = |claim: Claim| {
            let line = self.installations.get(&claim.program).and_then(|(_, it)| it.line(job));
            let seconds = claim.removable;
            let without_layers = claim.finding(job, "installs packages".into());
            match line {
                None => without_layers,
                remedy => Finding {
                    remedy,
                    advice: NOTE.into(),
                    likely_saving_seconds: Some(seconds),
                    ..without_layers
                },
            }
        };
        self.claims.into_claims().map(finding).collect()
    }
}
