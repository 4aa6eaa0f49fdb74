//! Seeing interface dumps in the system calls of a task that has opened a routing socket.
//!
//! No filter can read a request, so such a task is stopped at every call for a while.

use unladen_sys::seccomp::{Call, Width};
use unladen_sys::trace::Invocation;

use crate::event::Deed;

/// Reads eight bytes of the task's memory.
pub(super) type Peek<'a> = &'a dyn Fn(u64) -> Option<u64>;

pub(super) const SOCKETCALL_SOCKET: u64 = 1;

/// How many calls that are no part of a dump are sat through.
const TIMEOUT: u32 = 64;

/// The length of the message that ends a dump: a header and an error number.
const DONE_BYTES: u64 = 20;

#[derive(Default)]
pub(super) struct Watch {
    sockets: Vec<u32>,
    /// The call under way, if its result matters.
    call: Option<Invocation>,
    dump: Option<Dump>,
    has_dumped: bool,
    idle_calls: u32,
    /// The stops outside any dump.
    pub stops: u32,
}

struct Dump {
    socket: u32,
    began: f64,
    stops: u32,
}

/// Turns i386's `socketcall` into the call that it stands for.
pub(super) fn unpack(invocation: Invocation, peek: Peek<'_>) -> Option<Invocation> {
    let [which, address, ..] = invocation.arguments;
    let (call, count) = match (invocation.call, which) {
        (Call::Socketcall, SOCKETCALL_SOCKET) => (Call::Socket, 3),
        (Call::Socketcall, 9 | 11) => (Call::Send, 3),
        (Call::Socketcall, 10 | 12) => (Call::Recv, 4),
        (Call::Socketcall, 16) => (Call::Sendmsg, 3),
        (Call::Socketcall, 17) => (Call::Recvmsg, 3),
        (Call::Socketcall, _) => return None,
        _ => return Some(invocation),
    };
    let mut arguments = [0; 6];
    for (argument, index) in arguments.iter_mut().zip(0..count) {
        *argument = Width::Bits32.narrow(peek(address + 4 * index)?);
    }
    Some(Invocation { call, arguments, ..invocation })
}

pub(super) fn opens_routing_socket(invocation: &Invocation) -> bool {
    let [family, _, protocol, ..] = invocation.arguments.map(|argument| argument as i32);
    invocation.call == Call::Socket && (family, protocol) == (libc::AF_NETLINK, libc::NETLINK_ROUTE)
}

impl Watch {
    pub fn is_over(&self) -> bool {
        (self.sockets.is_empty() && self.call.is_none()) || self.idle_calls > TIMEOUT
    }

    pub fn entering(&mut self, call: Option<Invocation>, now: f64, peek: Peek<'_>) {
        self.count_stop();
        self.idle_calls += 1;
        self.call = None;
        let Some(call) = call else { return };
        let socket = call.arguments[0] as u32;
        match call.call {
            _ if opens_routing_socket(&call) => self.call = Some(call),
            _ if !self.sockets.contains(&socket) => {}
            Call::Close => self.sockets.retain(|open| *open != socket),
            Call::Send | Call::Sendmsg if asks_for_interfaces(&call, peek) == Some(true) => {
                let abandoned = self.dump.replace(Dump { socket, began: now, stops: 0 });
                self.stops = self.stops.saturating_add(abandoned.map_or(0, |dump| dump.stops));
            }
            _ if self.dump.as_ref().is_some_and(|dump| dump.socket == socket) => {
                self.idle_calls = 0;
                self.call = Some(call);
            }
            _ => {}
        }
    }

    pub fn returned(&mut self, result: i64, peek: Peek<'_>) -> Option<Deed> {
        self.count_stop();
        let call = self.call.take()?;
        let result = u64::try_from(result).ok()?;
        if call.call == Call::Socket {
            self.sockets.push(result as u32);
            return None;
        }
        let Dump { began, stops, .. } =
            self.dump.take_if(|_| ends_dump(&call, result, peek) == Some(true))?;
        let is_first = !std::mem::replace(&mut self.has_dumped, true);
        Some(Deed::DumpedInterfaces { began, stops, is_first })
    }

    fn count_stop(&mut self) {
        let stops = self.dump.as_mut().map_or(&mut self.stops, |dump| &mut dump.stops);
        *stops = stops.saturating_add(1);
    }
}

/// Where a call's data is, or the first piece of it.
fn buffer(call: &Invocation, peek: Peek<'_>) -> Option<u64> {
    let pointer = |address| peek(address).map(|word| call.width.narrow(word));
    match call.call {
        // `msg_iov` is the third field of a `msghdr`.
        Call::Sendmsg | Call::Recvmsg => {
            pointer(pointer(call.arguments[1].checked_add(2 * call.width.bytes())?)?)
        }
        _ => Some(call.arguments[1]),
    }
}

/// The length, type and flags of a netlink message.
fn header(address: u64, peek: Peek<'_>) -> Option<(u32, u16, u16)> {
    peek(address).map(|word| (word as u32, (word >> 32) as u16, (word >> 48) as u16))
}

fn asks_for_interfaces(call: &Invocation, peek: Peek<'_>) -> Option<bool> {
    let address = buffer(call, peek)?;
    let (length, kind, flags) = header(address, peek)?;
    // `ifa_index` is the second word after the header, and narrows a dump to one interface.
    let names_one = length >= 24 && peek(address.checked_add(16)?)? >> 32 != 0;
    let wants_all = kind == libc::RTM_GETLINK || (kind == libc::RTM_GETADDR && !names_one);
    Some(wants_all && flags & libc::NLM_F_DUMP as u16 != 0)
}

fn ends_dump(call: &Invocation, received: u64, peek: Peek<'_>) -> Option<bool> {
    let flags = match call.call {
        Call::Read => 0,
        Call::Recv => call.arguments[3] as i32,
        Call::Recvmsg => call.arguments[2] as i32,
        _ => return None,
    };
    let last = buffer(call, peek)?.checked_add(received.checked_sub(DONE_BYTES)?)?;
    let (length, kind, _) = header(last, peek).filter(|_| flags & libc::MSG_PEEK == 0)?;
    Some((u64::from(length), i32::from(kind)) == (DONE_BYTES, libc::NLMSG_DONE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_calls_and_memory_leave_a_watch_counting_every_stop_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let request = 20 | u64::from(libc::RTM_GETLINK) << 32 | (libc::NLM_F_DUMP as u64) << 48;
        let done = DONE_BYTES | (libc::NLMSG_DONE as u64) << 32;
        let values = [0, 0, 1, 16, 16, DONE_BYTES, request, done, u64::MAX];
        let calls =
            [Call::Socket, Call::Send, Call::Sendmsg, Call::Read, Call::Recvmsg, Call::Close];
        let mut watch = Watch::default();
        let mut stops_in_dumps = 0;
        for _ in 0..100_000 {
            let mut any = || random.choice(values).unwrap();
            let arguments = [(); 6].map(|()| any());
            let word = any();
            let result = any() as i64;
            let call =
                Invocation { call: random.choice(calls).unwrap(), width: Width::Bits64, arguments };
            watch.entering(Some(call), 0.0, &|_| Some(word));
            if let Some(Deed::DumpedInterfaces { stops, .. }) =
                watch.returned(result, &|_| Some(word))
            {
                stops_in_dumps += stops;
            }
        }
        let unfinished = watch.dump.map_or(0, |dump| dump.stops);
        assert!(stops_in_dumps > 0);
        assert_eq!(watch.stops + stops_in_dumps + unfinished, 200_000);
    }
}
