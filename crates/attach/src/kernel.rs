//! The kernel's NBD client, over generic netlink.
//!
//! The netlink crates have no NBD family, and declaring one to them takes more code than these
//! three commands do. The numbers are those of `linux/nbd-netlink.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, capabilities, move_into_link_name_space};
use unladen_host::{Context, Error, Result, refuse_if};
use unladen_nbd::client::Offer;

const HEADER: usize = 16;
const GENERIC_HEADER: usize = 4;

mod command {
    pub const CONNECT: u8 = 1;
    pub const DISCONNECT: u8 = 2;
    pub const RECONFIGURE: u8 = 3;
}

mod attribute {
    pub const INDEX: u16 = 1;
    pub const SIZE: u16 = 2;
    pub const BLOCK_SIZE: u16 = 3;
    pub const TIMEOUT: u16 = 4;
    pub const SERVER_FLAGS: u16 = 5;
    pub const CLIENT_FLAGS: u16 = 6;
    pub const SOCKETS: u16 = 7;
    pub const DEAD_CONNECTION_TIMEOUT: u16 = 8;
    pub const BACKEND: u16 = 10;
    pub const SOCKET_ITEM: u16 = 1;
    pub const SOCKET_FD: u16 = 1;
}

const DISCONNECT_ON_CLOSE: u64 = 1 << 1;

/// How long the kernel waits.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For a reply, before it gives that connection up and queues the request again.
    pub reply: Duration,
    /// For a new connection when it has none, before it fails the request.
    pub connection: Duration,
}

pub struct Kernel {
    socket: OwnedFd,
    family: u16,
}

/// A device that is ours for as long as the kernel knows it by this name.
pub struct Slot {
    pub index: u32,
    backend: String,
    /// What told it from a later device when it was attached.
    marks: Marks,
}

/// What /sys shows of a device, which is nothing where the kernel or the mount lacks it.
#[derive(PartialEq, Eq)]
struct Marks {
    pid: String,
    /// Before Linux 5.14 the kernel takes the name, and neither keeps nor shows it.
    backend: String,
    /// See [`Kernel::forbid_reconnecting`].
    is_empty: bool,
}

impl Marks {
    fn of(index: u32) -> Self {
        let read = |name| std::fs::read_to_string(format!("/sys/block/nbd{index}/{name}"));
        Self {
            pid: read("pid").unwrap_or_default(),
            backend: read("backend").unwrap_or_default(),
            is_empty: read("size").is_ok_and(|size| size == "0\n"),
        }
    }
}

impl Kernel {
    pub fn open() -> Result<Self> {
        let is_admin =
            capabilities(None).is_ok_and(|ours| ours.effective.contains(CapabilitySet::SYS_ADMIN));
        refuse_if(!is_admin, "an NBD device takes root with CAP_SYS_ADMIN; run unladen with sudo")?;
        if let Some(kernel) = Self::find().context("cannot open a netlink socket")? {
            return Ok(kernel);
        }
        refuse_if(
            !Path::new("/sys/module/nbd").exists(),
            "this kernel has no NBD client, since nbd.ko is not loaded; run `modprobe nbd` on the host",
        )?;
        Self::find_beside_init().ok().flatten().ok_or_else(|| {
            Error::new("before Linux 6.4 the NBD client answers only in the host's network namespace, which cannot be reached from here")
                .way_out("give the container the host's network or its process ids, or use a newer kernel")
        })
    }

    /// `None` if this thread's network namespace has no NBD family.
    fn find() -> io::Result<Option<Self>> {
        let family = AddressFamily::NETLINK;
        let kind = SocketType::RAW;
        let socket =
            rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::GENERIC))?;
        let control = Self { socket, family: libc::GENL_ID_CTRL as u16 };
        let name = attribute(libc::CTRL_ATTR_FAMILY_NAME as u16, b"nbd\0");
        let reply = control.ask(libc::CTRL_CMD_GETFAMILY as u8, &[name]).unwrap_or_default();
        let family = find(&reply, libc::CTRL_ATTR_FAMILY_ID as u16).map(u16::from_ne_bytes);
        Ok(family.map(|family| Self { family, ..control }))
    }

    /// A socket stays in the namespace in which it was made, so only a thread of its own goes there.
    /// The connections to the server are still made from ours.
    fn find_beside_init() -> io::Result<Option<Self>> {
        let namespace = File::open("/proc/1/ns/net")?;
        let find = move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            Self::find()
        };
        std::thread::Builder::new().spawn(find)?.join().unwrap_or(Ok(None))
    }

    /// With no `index` the kernel picks a free device, or makes one.
    pub fn connect(
        &self,
        index: Option<u32>,
        backend: String,
        offer: &Offer,
        timeouts: Timeouts,
        sockets: &[BorrowedFd<'_>],
    ) -> io::Result<Slot> {
        let mut attributes = vec![
            number(attribute::SIZE, offer.size),
            number(attribute::BLOCK_SIZE, offer.smallest_block.max(512).into()),
            number(attribute::SERVER_FLAGS, offer.flags.into()),
            number(attribute::TIMEOUT, timeouts.reply.as_secs()),
            number(attribute::DEAD_CONNECTION_TIMEOUT, timeouts.connection.as_secs()),
            backend_attribute(&backend),
            socket_list(sockets),
        ];
        attributes.extend(index.map(index_attribute));
        let reply = self.ask(command::CONNECT, &attributes)?;
        let index = find(&reply, attribute::INDEX).ok_or(io::ErrorKind::InvalidData)?;
        let index = u32::from_ne_bytes(index);
        Ok(Slot { index, backend, marks: Marks::of(index) })
    }

    /// Offers a socket in place of a dead one. The kernel ignores it if it knows of none yet.
    pub fn reconnect(
        &self,
        slot: &Slot,
        socket: BorrowedFd<'_>,
        reply: Duration,
    ) -> io::Result<()> {
        self.reconfigure(
            slot,
            [socket_list(&[socket]), number(attribute::TIMEOUT, reply.as_secs())],
        )
    }

    /// Has the kernel release the device once nothing has it open or mounted.
    pub fn release_on_close(&self, slot: &Slot) -> io::Result<()> {
        self.reconfigure(slot, [number(attribute::CLIENT_FLAGS, DISCONNECT_ON_CLOSE)])
    }

    fn reconfigure<const N: usize>(&self, slot: &Slot, changes: [Vec<u8>; N]) -> io::Result<()> {
        let mut attributes = vec![index_attribute(slot.index), backend_attribute(&slot.backend)];
        attributes.extend(changes);
        self.ask(command::RECONFIGURE, &attributes).map(drop)
    }

    /// Fails every request, those that wait too.
    pub fn disconnect(&self, index: u32) -> io::Result<()> {
        self.ask(command::DISCONNECT, &[index_attribute(index)]).map(drop)
    }

    /// For after a disconnection, with the device held open. Older kernels would let its supervisor
    /// take that for a broken link and undo it, so the device is made empty, which the supervisor sees.
    pub fn forbid_reconnecting(&self, index: u32) {
        let marks = Marks::of(index);
        let slot = Slot { index, backend: marks.backend.trim_end().into(), marks };
        // Newer ones refuse this too.
        let _ = self.reconfigure(&slot, [number(attribute::SIZE, 0)]);
    }

    /// Gives the attributes of the reply, if there is one before the acknowledgement.
    fn ask(&self, command: u8, attributes: &[Vec<u8>]) -> io::Result<Vec<u8>> {
        let body = attributes.concat();
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        let length = ((HEADER + GENERIC_HEADER + body.len()) as u32).to_ne_bytes();
        let header = [
            &length[..],
            &self.family.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            &[command, 1, 0, 0],
        ];
        rustix::net::send(&self.socket, &[header.concat(), body].concat(), SendFlags::empty())?;
        let mut reply = Vec::new();
        let mut buffer = vec![0; 8192];
        loop {
            let length = rustix::net::recv(&self.socket, &mut buffer[..], RecvFlags::empty())?.0;
            let (header, payload) =
                buffer[..length].split_at_checked(HEADER).ok_or(io::ErrorKind::InvalidData)?;
            let (first, rest) = payload.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
            match i32::from_ne_bytes(*first) {
                _ if header[4..6] != (libc::NLMSG_ERROR as u16).to_ne_bytes() => {
                    reply = rest.into()
                }
                0 => return Ok(reply),
                error => return Err(Errno::from_raw_os_error(-error).into()),
            }
        }
    }
}

impl Slot {
    /// `false` if the device has been released, and may be another's by now.
    pub fn is_ours(&self) -> bool {
        // Without /sys there is no telling.
        Marks::of(self.index) == self.marks
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes =
        [&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn number(kind: u16, value: u64) -> Vec<u8> {
    attribute(kind, &value.to_ne_bytes())
}

fn index_attribute(index: u32) -> Vec<u8> {
    attribute(attribute::INDEX, &index.to_ne_bytes())
}

fn backend_attribute(name: &str) -> Vec<u8> {
    attribute(attribute::BACKEND, format!("{name}\0").as_bytes())
}

fn socket_list(sockets: &[BorrowedFd<'_>]) -> Vec<u8> {
    let nested = |kind: u16, value: &[u8]| attribute(kind | libc::NLA_F_NESTED as u16, value);
    let items = sockets.iter().flat_map(|socket| {
        nested(
            attribute::SOCKET_ITEM,
            &attribute(attribute::SOCKET_FD, &socket.as_raw_fd().to_ne_bytes()),
        )
    });
    nested(attribute::SOCKETS, &items.collect::<Vec<_>>())
}

fn find<const N: usize>(mut attributes: &[u8], wanted: u16) -> Option<[u8; N]> {
    loop {
        let (&[a, b, c, d], value) = attributes.split_first_chunk()?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return value.first_chunk().copied();
        }
        attributes =
            attributes.get(usize::from(u16::from_ne_bytes([a, b])).max(4).next_multiple_of(4)..)?;
    }
}
