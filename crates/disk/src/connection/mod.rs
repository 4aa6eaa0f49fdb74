//! One client, served by one thread from its greeting to its end.

mod buffer;
mod link;
mod negotiate;
mod pacing;
mod reads;
mod transmit;
mod waiting;
mod writes;

use std::io;

use self::link::Link;
use self::negotiate::{Agreement, Negotiation};
use self::transmit::Transmission;
use crate::disks::Client;
use crate::log::Journal;
use crate::server::{Shared, Ticket};

pub fn serve(shared: &Shared, ticket: &Ticket, mut client: Client) {
    let outcome = converse(shared, ticket, &mut client);
    let who = format_args!("connection {} from {client}", ticket.number);
    match outcome.map_err(|error| (error.kind(), error)) {
        Err((io::ErrorKind::TimedOut, _)) => {
            shared.notices.sparingly(format_args!("{who} timed out"))
        }
        Err((kind, error)) if !is_departure(kind) => {
            shared.notices.sparingly(format_args!("ended {who}: {error}"))
        }
        _ if shared.config.operation.verbose => shared.notices.always(format_args!("{who} closed")),
        _ => {}
    }
}

fn is_departure(kind: io::ErrorKind) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(kind, UnexpectedEof | BrokenPipe | ConnectionReset)
}

fn converse(shared: &Shared, ticket: &Ticket, client: &mut Client) -> io::Result<()> {
    let mut link = Link::new(ticket.socket.clone());
    let negotiated = Negotiation::new(shared, ticket, client).run(&mut link);
    let negotiated = negotiated.inspect_err(|error| {
        if error.kind() == io::ErrorKind::InvalidData {
            shared.connections.count_refusal();
        }
    });
    let Some(agreement) = negotiated? else { return Ok(()) };
    let Agreement { session, name, export, lease } = agreement;
    if shared.config.operation.verbose {
        let (number, disk) = (ticket.number, &export.description);
        shared.notices.always(format_args!("connection {number} from {client} has {disk}"));
    }
    let journal = shared
        .log
        .as_ref()
        .map(|log| Journal::open(log, ticket.number, &name, &export, link.is_encrypted(), &lease));
    Transmission::new(shared, ticket, &mut link, session, &lease.disk, journal)?.run()
}

fn violation(cause: unladen_nbd::Violation) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
