//! `setup`: installing dependencies, which is likely the same in every run.
//!
//! An installer is a program that writes where packages are kept, or one that was asked to. It is
//! charged with all that it starts.

use super::Cost;
use super::advice::Advice;
use super::claims::{Claim, Claims, Sightings};
use super::job::Job;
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

#[derive(Default)]
pub(super) struct Setups(Claims<Totals>);

#[derive(Default)]
struct Totals {
    seconds: f64,
    sightings: Sightings,
}

impl Follower for Setups {
    fn spent(&mut self, slice: &Slice<'_>) {
        let totals = self.0.of(slice.image);
        totals.seconds += slice.seconds;
        if let Some(files) = slice.files {
            totals.sightings.add(files.writing.iter().any(|path| is_package_file(path)));
        }
    }

    fn retired(&mut self, image: &Image) {
        let Totals { seconds, sightings } = self.0.take(image);
        if let Some(parent) = self.0.of_parent(image) {
            parent.seconds += seconds;
        }
        let advice =
            Advice::about(KIND, image).or(sightings.is_habit().then(|| Advice::general(KIND)));
        if advice.is_some() {
            self.0.absorb(image);
        }
        self.0.pass_up(
            image,
            advice.filter(|_| seconds > 0.0).map(|advice| Claim::once(image, advice, seconds)),
        );
    }
}

impl Cost for Setups {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        self.0.into_claims().map(|claim| claim.finding(job, "installs packages".into())).collect()
    }
}
