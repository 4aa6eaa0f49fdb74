//! One client, served by one thread from its greeting to its end.

mod buffer;
mod encryption;
mod from_memory;
mod link;
mod negotiate;
mod pacing;
mod pipe;
mod reads;
mod service;
mod socket;
mod transmit;
mod trials;
mod waiting;
mod writes;

use std::io;

use self::link::Link;
use self::negotiate::{Negotiated, Negotiation};
pub use self::service::Service;
use self::transmit::Transmission;
use crate::admission::Admitted;
use crate::disks::Client;
use crate::log::Journal;

pub fn serve(service: &Service, admitted: &Admitted, mut client: Client) {
    let outcome = handle(service, admitted, &mut client);
    let who = format_args!("connection {} from {client}", admitted.number);
    match outcome.map_err(|error| (error.kind(), error)) {
        Err((io::ErrorKind::TimedOut, _)) => {
            service.notices.sparingly(format_args!("{who} timed out"))
        }
        Err((kind, error)) if !is_departure(kind) => {
            service.notices.sparingly(format_args!("ended {who}: {error}"))
        }
        _ if service.config.operation.verbose => {
            service.notices.always(format_args!("{who} closed"))
        }
        _ => {}
    }
}

fn is_departure(kind: io::ErrorKind) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(kind, UnexpectedEof | BrokenPipe | ConnectionReset)
}

fn handle(service: &Service, admitted: &Admitted, client: &mut Client) -> io::Result<()> {
    let mut link = Link::new(admitted.socket.clone());
    let negotiated = Negotiation::new(service, admitted, client).run(&mut link);
    let negotiated = negotiated.inspect_err(|error| {
        if error.kind() == io::ErrorKind::InvalidData {
            service.connections.count_refusal();
        }
    });
    let Some(negotiated) = negotiated? else { return Ok(()) };
    let Negotiated { session, name, export, lease } = negotiated;
    if service.config.operation.verbose {
        let number = admitted.number;
        let disk = &export.description;
        service.notices.always(format_args!("connection {number} from {client} has {disk}"));
    }
    let journal = service.log.as_ref().map(|log| {
        Journal::open(log, admitted.number, &name, &export, link.is_encrypted(), &lease)
    });
    Transmission::new(service, admitted, &mut link, session, &lease.disk, journal)?.run()
}
