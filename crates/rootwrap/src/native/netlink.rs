//! Asking the kernel over a routing socket, and wording its answer as ip does.

use std::io::{self, ErrorKind};

use netlink_packet_core::{NLM_F_ACK, NLM_F_ACK_TLVS, NLM_F_REQUEST, NetlinkMessage, NlasIterator};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{LinkAttribute, LinkExtentMask, LinkMessage};
use netlink_sys::protocols::NETLINK_ROUTE;
use unladen_sys::reason;

use crate::run::Outcome;

const HEADER: usize = 16;
const LINK_HEADER: usize = 16;
/// `NLMSGERR_ATTR_MSG`.
const EXPLANATION: u16 = 1;
/// ip's status when the kernel refuses.
const REFUSED: u8 = 2;

/// It stays in the network namespace of the thread that opened it.
pub struct Socket(netlink_sys::Socket);

pub struct Link {
    pub index: u32,
    pub address_length: Option<usize>,
}

impl Socket {
    pub fn open() -> io::Result<Self> {
        let socket = netlink_sys::Socket::new(NETLINK_ROUTE)?;
        socket.set_ext_ack(true)?;
        socket.set_cap_ack(true)?;
        Ok(Self(socket))
    }

    /// Asks for this one link, so the time does not grow with their number.
    pub fn link(&self, name: &str) -> io::Result<Link> {
        let mut question = LinkMessage::default();
        question.attributes = vec![
            LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]),
            LinkAttribute::IfName(name.into()),
        ];
        self.send(RouteNetlinkMessage::GetLink(question), 0)?;
        // Only two fields are read, so nothing that a newer kernel adds can get in the way.
        let reply = self.0.recv_from_full()?.0;
        let is_link = field(&reply, 4).map(u16::from_ne_bytes) == Some(libc::RTM_NEWLINK);
        let index = field(&reply, HEADER + 4).filter(|_| is_link).ok_or(ErrorKind::NotFound)?;
        let address = attribute(&reply, HEADER + LINK_HEADER, libc::IFLA_ADDRESS);
        Ok(Link {
            index: u32::from_ne_bytes(index),
            address_length: address.map(|bytes| bytes.len()),
        })
    }

    /// Once the request is sent, even a failure is an outcome: part of it may have taken effect.
    pub fn change(&self, message: RouteNetlinkMessage, flags: u16) -> io::Result<Outcome> {
        self.send(message, NLM_F_ACK | flags)?;
        Ok(match self.0.recv_from_full() {
            Ok((reply, _)) => acknowledgement(&reply),
            Err(error) => {
                Outcome::complaint(REFUSED, format!("netlink receive error {}\n", reason(error)))
            }
        })
    }

    fn send(&self, message: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        let mut message = NetlinkMessage::from(message);
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.0.send(&bytes, 0).map(drop)
    }
}

fn acknowledgement(reply: &[u8]) -> Outcome {
    let code = field(reply, HEADER).map_or(libc::EBADMSG, |code| -i32::from_ne_bytes(code));
    let is_explained =
        field(reply, 6).is_some_and(|flags| u16::from_ne_bytes(flags) & NLM_F_ACK_TLVS != 0);
    let explanation = attribute(reply, 2 * HEADER + 4, EXPLANATION).filter(|_| is_explained);
    let explanation = String::from_utf8_lossy(explanation.as_deref().unwrap_or_default());
    let explanation = explanation.trim_end_matches('\0');
    let stop = if explanation.ends_with('.') { "" } else { "." };
    match (code, explanation) {
        (0, "") => Outcome::default(),
        (0, _) => Outcome::complaint(0, format!("Warning: {explanation}{stop}\n")),
        (_, "") => {
            let error = reason(io::Error::from_raw_os_error(code));
            Outcome::complaint(REFUSED, format!("RTNETLINK answers: {error}\n"))
        }
        _ => Outcome::complaint(REFUSED, format!("Error: {explanation}{stop}\n")),
    }
}

fn field<const N: usize>(reply: &[u8], offset: usize) -> Option<[u8; N]> {
    reply.get(offset..)?.first_chunk().copied()
}

fn attribute(reply: &[u8], offset: usize, kind: u16) -> Option<Vec<u8>> {
    let mut attributes = NlasIterator::new(reply.get(offset..)?).map_while(Result::ok);
    attributes.find(|attribute| attribute.kind() == kind).map(|attribute| attribute.value().into())
}
