//! Charging a program with the time of all that it starts.
//!
//! What an image was doing is often clear only at its end, so totals are kept for each living image
//! and pass to its parent when it is retired.

use std::collections::HashMap;

use super::advice::{Advice, Need};
use super::job::Job;
use crate::analysis::Image;
use crate::finding::Finding;

const MOST_CLAIMS: usize = 200;

/// The cost of one program, over all of its runs.
#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub program: String,
    pub advice: &'static Advice,
    pub count: u64,
    /// Wall-clock time.
    pub seconds: f64,
    /// The part of that time which a perfect remedy would remove.
    pub removable: f64,
}

impl Claim {
    pub fn once(image: &Image, advice: &'static Advice, seconds: f64) -> Self {
        Self { program: image.name().into(), advice, count: 1, seconds, removable: seconds }
    }

    /// For a run that another finding covers.
    pub fn give_up_once(&mut self, seconds: f64) {
        self.count -= 1;
        self.seconds = (self.seconds - seconds).max(0.0);
        self.removable = self.removable.min(self.seconds);
    }

    pub fn finding(self, job: &Job<'_>, evidence: String) -> Finding {
        let Advice { kind, needs, remedy, saves, note, .. } = *self.advice;
        let is_forbidden = needs == Need::UserNamespaces && !job.host.has_user_namespaces();
        let remedy = remedy.filter(|_| !is_forbidden);
        Finding {
            evidence,
            remedy: remedy.map(String::from),
            likely_saving_seconds: remedy.map(|_| self.removable * saves),
            advice: if is_forbidden {
                "this host allows no user namespaces, which would do without it"
            } else {
                note
            }
            .into(),
            ..job.finding(kind, self.program, Some(self.count), self.seconds)
        }
    }
}

/// A `T` for each living image, and the claims of those that it started.
#[derive(Default)]
pub(super) struct Claims<T> {
    totals: HashMap<u64, T>,
    /// By the image above them, or 0 for the job.
    claims: HashMap<u64, Vec<Claim>>,
}

impl<T: Default> Claims<T> {
    pub fn of(&mut self, image: &Image) -> &mut T {
        self.totals.entry(image.id).or_default()
    }

    /// For an image that is retired.
    pub fn take(&mut self, image: &Image) -> T {
        self.totals.remove(&image.id).unwrap_or_default()
    }

    pub fn of_parent(&mut self, image: &Image) -> Option<&mut T> {
        image.parent.as_deref().map(|parent| self.of(parent))
    }

    /// Forgets the claims below `image`, whose own will cover them.
    pub fn absorb(&mut self, image: &Image) {
        self.claims.remove(&image.id);
    }

    /// Passes the claims below a retired image to its parent, with any of its own.
    pub fn pass_up(&mut self, image: &Image, own: Option<Claim>) {
        for claim in self.claims.remove(&image.id).into_iter().flatten().chain(own) {
            let above =
                self.claims.entry(image.parent.as_ref().map_or(0, |parent| parent.id)).or_default();
            let is_full = above.len() >= MOST_CLAIMS;
            let is_alike = |known: &&mut Claim| {
                std::ptr::eq(known.advice, claim.advice)
                    && (is_full || known.program == claim.program)
            };
            match above.iter_mut().find(is_alike) {
                Some(known) => {
                    known.count += claim.count;
                    known.seconds += claim.seconds;
                    known.removable += claim.removable;
                }
                None => above.push(claim),
            }
        }
    }

    /// Once every image is retired.
    pub fn into_claims(self) -> impl Iterator<Item = Claim> {
        self.claims.into_values().flatten()
    }
}

/// How often a process was seen to have a certain kind of file open for writing.
#[derive(Clone, Copy, Default)]
pub(super) struct Sightings {
    looks: u32,
    seen: u32,
}

impl Sightings {
    pub fn add(&mut self, is_seen: bool) {
        self.looks = self.looks.saturating_add(1);
        self.seen = self.seen.saturating_add(is_seen.into());
    }

    /// A long job that writes one such file is not about that.
    pub fn is_habit(self) -> bool {
        self.seen >= 3 && self.seen >= self.looks / 20
    }
}
