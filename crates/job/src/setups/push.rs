//! Sending layers to a registry while the job runs.

use std::io::{self, BufReader, BufWriter, Seek};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use unladen_host::channel::Channel;
use unladen_host::{Context, Error, Result};
use unladen_layers::{Layer, Store, archive};
use unladen_registry::{Client, Image, Repository, Sha256};
use unladen_sys::descriptors;

use super::child::{self, Child};
use super::pull::{CREATED, Metered, SECONDS, SILENCE, allowance};
use crate::decision::{Announcer, Transfer};

#[derive(Serialize, Deserialize)]
enum Message {
    /// The registry has answered, and what follows is our own work.
    Packing,
    /// For a layer whose set-up took this many seconds.
    Sending(f64),
    Sent(Transfer),
    /// What the user should hear about one layer.
    Done(Result<Option<String>>),
}

pub(crate) struct Push {
    child: Child<Message>,
    registry: Repository,
    started: Instant,
    layers_left: usize,
}

impl Push {
    /// Each layer comes with whether this run made it. The others go only if the registry lacks them.
    pub(super) fn start(
        registry: &Repository,
        store: &Store,
        layers: &[(&Layer, bool)],
    ) -> Result<Self> {
        let child = Child::start(|parent| {
            // They are the job's, whose peers must see it close them.
            descriptors::release_inherited();
            layers.iter().for_each(|(layer, _)| layer.make_readable());
            let mut client = match Client::for_pushing(registry) {
                Ok(client) => client,
                Err(error) => return parent.send(&Message::Done(Err(error))),
            };
            for &(layer, is_new) in layers {
                let outcome = send(&mut client, store, layer, is_new, parent);
                let key = layer.manifest.key.short();
                let has_failed = outcome.is_err();
                parent.send(&Message::Done(
                    outcome.map(|sent| sent.then(|| format!("pushed layer {key} to {registry}"))),
                ));
                // The layers above are of no use without it.
                if has_failed {
                    return;
                }
            }
        })?;
        Ok(Self {
            child,
            registry: registry.clone(),
            started: Instant::now(),
            layers_left: layers.len(),
        })
    }

    /// Waits for the end, but for no layer longer than its set-up took. Returns what went wrong.
    pub fn finish(mut self, announcer: Option<Announcer>) -> Option<String> {
        let show = |transfer| announcer.iter().for_each(|announcer| (announcer.transfer)(transfer));
        let outcome =
            self.follow(show, |line| announcer.iter().for_each(|announcer| (announcer.line)(line)));
        show(None);
        outcome.err().map(|error| format!("a layer was not pushed to {}: {error}", self.registry))
    }

    fn follow(&mut self, show: impl Fn(Option<Transfer>), announce: impl Fn(&str)) -> Result<()> {
        let signals = child::watch_ending_signals()?;
        // Now there is someone to read of its progress.
        self.child.channel.send(&());
        let mut deadline = Some(self.started + SILENCE);
        while self.layers_left > 0 {
            if !self.child.wait(&[signals.as_fd()], deadline) {
                return Err(Error::new(if signals.take().is_some() {
                    "unladen was told to end"
                } else {
                    "it is too slow"
                }));
            }
            match self.child.receive().ok_or_else(|| Error::new("the upload was killed"))? {
                Message::Packing => deadline = None,
                Message::Sending(seconds) => deadline = Some(Instant::now() + allowance(seconds)),
                Message::Sent(transfer) => show(Some(transfer)),
                Message::Done(outcome) => {
                    show(None);
                    outcome?.iter().for_each(|line| announce(line));
                    self.layers_left -= 1;
                    deadline = Some(Instant::now() + SILENCE);
                }
            }
        }
        Ok(())
    }
}

/// Says whether it had to.
fn send(
    client: &mut Client,
    store: &Store,
    layer: &Layer,
    is_new: bool,
    parent: &Channel<Message, ()>,
) -> Result<bool> {
    let manifest = &layer.manifest;
    let tag = manifest.key.tag(manifest.parent.as_ref().map(|(_, id)| &**id));
    let created = humantime::format_rfc3339_seconds(manifest.created_at()).to_string();
    let is_no_older =
        |image: Image| image.annotations.get(CREATED).is_some_and(|other| *other >= created);
    if client.find(&tag)?.is_some_and(is_no_older) && !is_new {
        return Ok(false);
    }
    parent.send(&Message::Packing);
    layer.refuse_credentials()?;
    let mut uncompressed = Sha256::default();
    let mut compressed = Sha256::default();
    let mut pack = || {
        let mut file = store.temporary_file()?;
        archive::pack(layer, BufWriter::new(&file), |bytes| uncompressed.update(bytes))?;
        file.rewind()?;
        io::copy(&mut BufReader::with_capacity(1 << 20, &file), &mut compressed)?;
        file.rewind().map(|()| file)
    };
    let file = pack().context("cannot pack it")?;
    let annotations =
        [(CREATED.into(), created), (SECONDS.into(), format!("{:.1}", manifest.seconds))];
    let image = Image { archive: compressed.blob(), annotations: annotations.into() };
    parent.send(&Message::Sending(manifest.seconds));
    let total = image.archive.size;
    let mut input = Metered::new(file, total, |done| {
        // Unread messages would fill the channel, and hold the upload up.
        if parent.is_ready(Duration::ZERO) {
            parent.send(&Message::Sent(Transfer { is_push: true, done, total }));
        }
    });
    client.upload(&tag, &image, &mut input, &uncompressed.blob()).map(|()| true)
}
