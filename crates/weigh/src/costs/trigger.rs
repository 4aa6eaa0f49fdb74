//! `trigger`: renewing a cache that a job which is thrown away will hardly read.
//!
//! Most have a program of their own. pip compiles bytecode itself, between unpacking one package
//! and the next: that shows as a stretch of computing in which it has no package's file open.

use super::Cost;
use super::advice::Advice;
use super::claims::{Claim, Claims, Sightings};
use super::job::Job;
use super::setup::{self, is_package_file};
use crate::analysis::{Follower, Image, Slice};
use crate::finding::Finding;

const KIND: &str = "trigger";

/// Parts of the paths of such caches.
const CACHES: [&str; 7] = [
    "/cache/man/",
    "/cache/fontconfig/",
    "icon-theme.cache",
    "/mime/mime.cache",
    "/boot/initrd.img",
    "/boot/initramfs",
    "/__pycache__/",
];

/// While it unpacks, an installer is seen with a file open more often than this.
const LOOKS_BETWEEN_FILES: u32 = 8;

#[derive(Default)]
pub(super) struct Triggers(Claims<Totals>);

#[derive(Default)]
struct Totals {
    seconds: f64,
    caches: Sightings,
    /// The looks and the time since it last had a package's file open, if it ever had.
    since_unpacking: Option<(u32, f64)>,
    between_packages: f64,
}

impl Totals {
    fn end_stretch(&mut self) {
        if let Some((LOOKS_BETWEEN_FILES.., seconds)) = self.since_unpacking.replace((0, 0.0)) {
            self.between_packages += seconds;
        }
    }
}

impl Follower for Triggers {
    fn spent(&mut self, slice: &Slice<'_>) {
        let totals = self.0.of(slice.image);
        totals.seconds += slice.seconds;
        if let Some((looks, seconds)) = &mut totals.since_unpacking {
            *looks += u32::from(slice.files.is_some());
            *seconds += slice.seconds;
        }
        let Some(files) = slice.files else { return };
        totals
            .caches
            .add(files.writing.iter().any(|path| CACHES.iter().any(|cache| path.contains(cache))));
        if files.writing.iter().any(|path| is_package_file(path)) {
            totals.end_stretch();
        }
    }

    fn retired(&mut self, image: &Image) {
        let mut totals = self.0.take(image);
        totals.end_stretch();
        if let Some(parent) = self.0.of_parent(image) {
            parent.seconds += totals.seconds;
        }
        let is_installer = Advice::about(setup::KIND, image).is_some();
        let claim = match Advice::about(KIND, image) {
            Some(advice) if advice.is_in_use(image) => None,
            Some(advice) if is_installer => Some((advice, totals.between_packages)),
            Some(advice) => Some((advice, totals.seconds)),
            None if is_installer => None,
            None => totals.caches.is_habit().then(|| (Advice::general(KIND), totals.seconds)),
        };
        if claim.is_some() && !is_installer {
            self.0.absorb(image);
        }
        let claim = claim.filter(|(_, seconds)| *seconds > 0.0);
        self.0.pass_up(image, claim.map(|(advice, seconds)| Claim::once(image, advice, seconds)));
    }
}

impl Cost for Triggers {
    fn findings(self: Box<Self>, job: &Job<'_>) -> Vec<Finding> {
        let evidence = "makes bytecode, an index or a cache that this job may never read";
        self.0.into_claims().map(|claim| claim.finding(job, evidence.into())).collect()
    }
}
