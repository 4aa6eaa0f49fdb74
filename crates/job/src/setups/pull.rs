//! Fetching a layer from a registry, for as long as that beats running its set-up.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use unladen_host::channel::Channel;
use unladen_host::{Context, Error, Result, refuse_if, size};
use unladen_layers::{Draft, Layer, Manifest, Miss, Origin, Store, Wanted, archive};
use unladen_registry::{Client, Repository};

use super::child::Child;
use crate::decision::{Settings, Transfer};

/// How long a registry may say nothing.
pub(super) const SILENCE: Duration = Duration::from_secs(4);
/// The annotations of an image: when its set-up started, and how many seconds that took.
pub(super) const CREATED: &str = "org.opencontainers.image.created";
pub(super) const SECONDS: &str = "unladen.seconds";

#[derive(Serialize, Deserialize)]
enum Message {
    Absent,
    TooOld,
    Found { bytes: u64, seconds: f64 },
    Received(u64),
    Unpacked(Box<Manifest>),
    Failed(Error),
}

pub(super) struct Failure {
    pub error: Error,
    /// The fault is the registry's, and not one image's.
    pub is_unreachable: bool,
}

/// How long a layer may take to travel, if its set-up took `seconds`.
pub(super) fn allowance(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.clamp(10.0, 3600.0)).unwrap_or(SILENCE)
}

/// The inner error says why the registry's layer will not do, if it has one.
pub(super) fn pull(
    registry: &Repository,
    store: &Store,
    wanted: &Wanted<'_>,
    origin: &Origin,
    settings: &Settings,
) -> Result<Result<Layer, Option<Miss>>, Failure> {
    let own_fault = |error| Failure { error, is_unreachable: false };
    let draft = store.draft().map_err(own_fault)?;
    let most_bytes = settings.layering.most_bytes();
    let child = Child::start(|parent| {
        parent.send(
            &fetch(registry, wanted, &draft, most_bytes, parent).unwrap_or_else(Message::Failed),
        );
    });
    let show =
        |transfer| settings.announcer.iter().for_each(|announcer| (announcer.transfer)(transfer));
    let last = follow(child.map_err(own_fault)?, show);
    show(None);
    match last? {
        Message::Unpacked(manifest) => {
            refuse_if(manifest.key != *wanted.key, "its layer has another key")
                .map_err(own_fault)?;
            let manifest = Manifest { origin: Some(origin.clone()), ..*manifest };
            let layer = store.publish(draft, &manifest, true).map_err(own_fault)?;
            Ok(wanted.check(&layer).map(|()| layer).map_err(Some))
        }
        Message::TooOld => Ok(Err(Some(Miss::TooOld(wanted.max_age)))),
        _ => Ok(Err(None)),
    }
}

/// Gives its last message.
fn follow(mut child: Child<Message>, show: impl Fn(Option<Transfer>)) -> Result<Message, Failure> {
    let too_slow = |why: String| Failure { error: Error::new(why), is_unreachable: true };
    let mut download = None;
    let mut deadline = Instant::now() + SILENCE;
    while child.wait(&[], Some(deadline)) {
        deadline = Instant::now() + SILENCE;
        match (
            child.receive().unwrap_or(Message::Failed(Error::new("the download was killed"))),
            download,
        ) {
            (Message::Found { bytes, seconds }, _) => {
                download = Some((Instant::now(), bytes, allowance(seconds)))
            }
            (Message::Received(done), Some((began, total, allowed))) => {
                show(Some(Transfer { is_push: false, done, total }));
                let taken = began.elapsed();
                let is_behind = taken.div_duration_f64(allowed) > done as f64 / total as f64;
                if done == total {
                    // What is left is our own work.
                    deadline += allowed;
                } else if taken > SILENCE / 2 && is_behind {
                    let rate = size::show((done as f64 / taken.as_secs_f64()) as u64);
                    return Err(too_slow(format!("at {rate} a second, the set-up is quicker")));
                }
            }
            (Message::Failed(error), _) => {
                return Err(Failure { error, is_unreachable: download.is_none() });
            }
            (last, _) => return Ok(last),
        }
    }
    Err(too_slow(format!("it was silent for {} s", SILENCE.as_secs())))
}

fn fetch(
    registry: &Repository,
    wanted: &Wanted<'_>,
    draft: &Draft,
    most_bytes: u64,
    parent: &Channel<Message, ()>,
) -> Result<Message> {
    let mut client = Client::for_pulling(registry)?;
    let tag = wanted.key.tag(wanted.parent.map(|parent| &*parent.id));
    let Some(image) = client.find(&tag)? else { return Ok(Message::Absent) };
    let created =
        image.annotations.get(CREATED).and_then(|time| humantime::parse_rfc3339(time).ok());
    if created.is_some_and(|created| wanted.check_age(created).is_err()) {
        return Ok(Message::TooOld);
    }
    let seconds = image.annotations.get(SECONDS).and_then(|text| text.parse().ok());
    let bytes = image.archive.size;
    parent.send(&Message::Found {
        bytes,
        seconds: seconds.filter(|it: &f64| it.is_finite()).unwrap_or(0.0),
    });
    refuse_if(
        bytes > most_bytes,
        format_args!("its layer is over the --layers-size of {}", size::show(most_bytes)),
    )?;
    let input = Metered::new(client.download(&image.archive)?, bytes, |done| {
        parent.send(&Message::Received(done))
    });
    let manifest = archive::unpack(input, draft, most_bytes).context("cannot unpack its layer")?;
    Ok(Message::Unpacked(manifest.into()))
}

/// Tells how much has been read, a few times a second and at the end.
pub(super) struct Metered<R, F> {
    input: R,
    done: u64,
    total: u64,
    told: Instant,
    tell: F,
}

impl<R, F> Metered<R, F> {
    pub fn new(input: R, total: u64, tell: F) -> Self {
        Self { input, done: 0, total, told: Instant::now(), tell }
    }
}

impl<R: Read, F: FnMut(u64)> Read for Metered<R, F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(into)?;
        self.done += length as u64;
        if self.done == self.total || self.told.elapsed() > Duration::from_millis(100) {
            (self.tell)(self.done);
            self.told = Instant::now();
        }
        Ok(length)
    }
}
