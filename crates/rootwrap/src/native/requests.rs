//! The netlink request that ip would make for each change.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::address::{AddressAttribute, AddressMessage, AddressScope};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};

use super::grammar::{Address, Change, Route, Settings, Verb};
use super::namespaces;
use super::netlink::Socket;
use crate::run::Outcome;

const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

pub fn make(change: &Change<'_>) -> io::Result<Outcome> {
    let socket = Socket::open()?;
    let namespace = match change {
        Change::AddVeth { peer_namespace: name, .. }
        | Change::SetLink(_, Settings { namespace: name, .. }) => {
            name.map(namespaces::open).transpose()?
        }
        _ => None,
    };
    let moved = namespace.as_ref().map(|file| LinkAttribute::NetNsFd(file.as_raw_fd()));
    let (message, flags) = match change {
        Change::AddBridge(name) => {
            let kind = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)]);
            (Message::NewLink(named(name, Some(kind))), NEW)
        }
        Change::AddVeth { name, peer, .. } => {
            let peer = LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(named(peer, moved))));
            let kind = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), peer]);
            (Message::NewLink(named(name, Some(kind))), NEW)
        }
        Change::SetLink(name, new) => (Message::NewLink(set_link(&socket, name, new, moved)?), 0),
        Change::DeleteLink(name) => (Message::DelLink(numbered(socket.link(name)?.index)), 0),
        Change::Address(Verb::Delete, old) => {
            (Message::DelAddress(address(&socket, old, false)?), 0)
        }
        Change::Address(_, new) => (Message::NewAddress(address(&socket, new, true)?), NEW),
        Change::Route(Verb::Delete, old) => (Message::DelRoute(route(&socket, old, false)?), 0),
        Change::Route(Verb::Add, new) => (Message::NewRoute(route(&socket, new, true)?), NEW),
        Change::Route(Verb::Replace, new) => {
            (Message::NewRoute(route(&socket, new, true)?), NLM_F_CREATE | NLM_F_REPLACE)
        }
    };
    socket.change(message, flags)
}

fn named(name: &str, more: Option<LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.attributes.extend([LinkAttribute::IfName(name.into())].into_iter().chain(more));
    message
}

fn numbered(index: u32) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = index;
    message
}

fn set_link(
    socket: &Socket,
    name: &str,
    new: &Settings<'_>,
    moved: Option<LinkAttribute>,
) -> io::Result<LinkMessage> {
    let link = socket.link(name)?;
    if new.address.as_ref().is_some_and(|address| link.address_length != Some(address.len())) {
        return Err(ErrorKind::InvalidInput.into());
    }
    let mut message = numbered(link.index);
    if let Some(is_up) = new.is_up {
        message.header.change_mask = LinkFlags::Up;
        message.header.flags.set(LinkFlags::Up, is_up);
    }
    let master =
        new.master.map(|name| name.map_or(Ok(0), |name| socket.link(name).map(|link| link.index)));
    let attributes = [
        new.address.clone().map(LinkAttribute::Address),
        new.mtu.map(LinkAttribute::Mtu),
        master.transpose()?.map(LinkAttribute::Controller),
        new.name.map(|name| LinkAttribute::IfName(name.into())),
        moved,
    ];
    message.attributes.extend(attributes.into_iter().flatten());
    Ok(message)
}

fn family(is_ipv6: bool) -> AddressFamily {
    if is_ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet }
}

fn address(socket: &Socket, address: &Address<'_>, is_new: bool) -> io::Result<AddressMessage> {
    let mut message = AddressMessage::default();
    let (local, length) = address.prefix;
    message.header.family = family(local.is_ipv6());
    message.header.prefix_len = length;
    message.header.index = socket.link(address.device)?.index;
    if is_new && !address.is_global && matches!(local, IpAddr::V4(local) if local.is_loopback()) {
        message.header.scope = AddressScope::Host;
    }
    message.attributes = vec![AddressAttribute::Local(local), AddressAttribute::Address(local)];
    message.attributes.extend(address.broadcast.map(AddressAttribute::Broadcast));
    Ok(message)
}

fn route(socket: &Socket, route: &Route<'_>, is_new: bool) -> io::Result<RouteMessage> {
    let mut message = RouteMessage::default();
    let header = &mut message.header;
    header.address_family = family(route.is_ipv6);
    header.table = RouteHeader::RT_TABLE_MAIN;
    header.destination_prefix_length = route.destination.map_or(0, |(_, length)| length);
    (header.protocol, header.kind) = match is_new {
        true => (RouteProtocol::Boot, RouteType::Unicast),
        false => (RouteProtocol::Unspec, RouteType::Unspec),
    };
    header.scope = match route.gateway {
        _ if route.is_ipv6 => RouteScope::Universe,
        _ if !is_new => RouteScope::NoWhere,
        Some(_) => RouteScope::Universe,
        None => RouteScope::Link,
    };
    let device = route.device.map(|name| socket.link(name)).transpose()?;
    let attributes = [
        route.destination.map(|(address, _)| RouteAttribute::Destination(address.into())),
        route.gateway.map(|address| RouteAttribute::Gateway(address.into())),
        route.metric.map(RouteAttribute::Priority),
        device.map(|link| RouteAttribute::Oif(link.index)),
    ];
    message.attributes.extend(attributes.into_iter().flatten());
    Ok(message)
}
