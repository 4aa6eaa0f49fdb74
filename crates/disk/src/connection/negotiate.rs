//! Driving the handshake against a deadline, and leasing the disk that it names.

use std::io;
use std::time::{Duration, Instant};

use unladen_nbd::{Claim, Export, Exports, GREETING, Handshake, Policy, Refusal, Session, Step};

use super::link::{Link, violation};
use super::service::Service;
use crate::admission::Admitted;
use crate::disks::{Client, Lease};
use crate::store::BLOCK;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Negotiated<'a> {
    pub session: Session,
    pub name: String,
    pub export: Export,
    pub lease: Lease<'a>,
}

pub struct Negotiation<'a, 'b> {
    service: &'a Service,
    admitted: &'a Admitted,
    client: &'b mut Client,
    deadline: Instant,
    /// The last export named, kept so that `GO` gives the disk that `INFO` described.
    chosen: Option<(String, Export, Lease<'a>)>,
}

impl<'a, 'b> Negotiation<'a, 'b> {
    pub fn new(service: &'a Service, admitted: &'a Admitted, client: &'b mut Client) -> Self {
        let timeout = service.config.access.handshake_timeout.unwrap_or(DEFAULT_TIMEOUT);
        Self { service, admitted, client, deadline: Instant::now() + timeout, chosen: None }
    }

    pub fn run(mut self, link: &mut Link) -> io::Result<Option<Negotiated<'a>>> {
        let access = &self.service.config.access;
        let policy = Policy {
            tls: access.tls(),
            offers_structure: !access.only_simple_replies,
            offers_status: !access.hides_holes,
        };
        let mut handshake = Handshake::new(policy);
        let mut input = Vec::new();
        link.set_deadline(Some(self.deadline));
        link.send(GREETING)?;
        loop {
            input.resize(handshake.wanted(), 0);
            self.receive(link, &mut input)?;
            let mut replies = Vec::new();
            let step = handshake.feed(&input, &mut self, &mut replies).map_err(violation)?;
            link.set_deadline(Some(self.deadline));
            link.send(&replies)?;
            match step {
                Step::Continue => {}
                Step::Close => return Ok(None),
                Step::StartTls => self.start_tls(link)?,
                Step::Transmit(session) => {
                    link.set_deadline(None);
                    let chosen = self.chosen.take();
                    return Ok(chosen.map(|(name, export, lease)| Negotiated {
                        session,
                        name,
                        export,
                        lease,
                    }));
                }
            }
        }
    }

    fn receive(&self, link: &mut Link, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            // A client that never pauses is bound too.
            if Instant::now() > self.deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            match link.receive(into)? {
                0 => drop(link.await_input(None)?),
                length => into = &mut into[length..],
            }
        }
        Ok(())
    }

    fn start_tls(&mut self, link: &mut Link) -> io::Result<()> {
        self.chosen = None;
        let config = self.service.tls.clone().ok_or(io::ErrorKind::Unsupported)?;
        if let Some(certificate) = link.start_tls(config)? {
            *self.client = Client::with_certificate(certificate);
        }
        Ok(())
    }

    fn choose(&mut self, name: &str) -> Result<Export, Refusal> {
        if let Some((_, export, _)) = self.chosen.as_ref().filter(|(chosen, ..)| chosen == name) {
            return Ok(export.clone());
        }
        let is_first = self.chosen.take().is_none();
        let started = Instant::now();
        let lease = || self.service.disks.lease(name, self.client, self.admitted.number);
        // Formatting is not the client's delay, but asking for one name after another is.
        let lease = if is_first { self.admitted.while_waiting_for_us(lease) } else { lease() }?;
        if is_first {
            self.deadline += started.elapsed();
        }
        let storage = &self.service.config.storage;
        let export = Export {
            size: lease.disk.size,
            is_read_only: lease.disk.is_read_only,
            is_shared: lease.is_shared(),
            offers_fua: !storage.hides_fua,
            preferred_block: BLOCK as u32,
            description: lease.identity().to_string(),
        };
        self.chosen = Some((name.into(), export.clone(), lease));
        Ok(export)
    }

    fn report(&self, refusal: &Refusal) {
        self.service.connections.count_refusal();
        self.service.notices.sparingly(format_args!("refused {}: {refusal}", self.client));
    }
}

impl Exports for Negotiation<'_, '_> {
    fn note_lack_of_tls(&mut self) {
        self.report(&Refusal::Policy("it did not start TLS".into()));
    }

    fn public_names(&mut self) -> Result<Vec<String>, Refusal> {
        let names = self.service.disks.factory.public_names();
        names
            .map_err(|error| Refusal::Unavailable(error.to_string()))
            .inspect_err(|refusal| self.report(refusal))
    }

    fn describe(&mut self, name: &str) -> Result<Export, Refusal> {
        self.choose(name).inspect_err(|refusal| self.report(refusal))
    }

    fn open(&mut self, name: &str, claim: Option<Claim>) -> Result<Export, Refusal> {
        let admitted = self
            .choose(name)
            .and_then(|export| self.admitted.admit(self.client, claim).map(|()| export));
        let export = admitted.inspect_err(|refusal| self.report(refusal))?;
        if let Some((.., lease)) = &mut self.chosen {
            lease.start_using(claim.is_some_and(|claim| claim.is_last));
        }
        Ok(export)
    }
}

impl Drop for Negotiation<'_, '_> {
    fn drop(&mut self) {
        if let Some(formatter) = &self.service.disks.factory.formatter {
            formatter.ask_for_spare();
        }
    }
}
