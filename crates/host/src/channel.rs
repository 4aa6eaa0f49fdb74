//! Typed messages between unladen's own processes.

use std::io::{self, IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recv, recvmsg, sendmsg, socketpair,
};
use rustix::process::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One end of a socket pair, which sends `Out` and receives `In`.
pub struct Channel<Out, In> {
    socket: OwnedFd,
    messages: PhantomData<fn(Out) -> In>,
}

/// Runs `child` in a new process. Each side holds only its own end, and so sees the other go.
pub fn fork_with_channel<Down, Up>(
    child: impl FnOnce(Channel<Up, Down>),
) -> io::Result<(Pid, Channel<Down, Up>)> {
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    let mut ours = Some(ours);
    let pid = unladen_sys::process::fork(|| {
        ours = None;
        child(Channel { socket: theirs, messages: PhantomData });
    })?;
    Ok((pid, Channel { socket: ours.expect("only the child drops it"), messages: PhantomData }))
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    /// A peer that is gone shows at the next `receive`, so failure is not reported here.
    pub fn send(&self, message: &Out) {
        let _ = self.send_with(message, None);
    }

    pub fn send_with(&self, message: &Out, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let bytes = serde_json::to_vec(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let data = [IoSlice::new(&bytes)];
        retry_on_intr(|| sendmsg(&self.socket, &data, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Waits for a message. `None` means that the peer is gone.
    pub fn receive(&self) -> Option<In> {
        self.receive_with().map(|(message, _)| message)
    }

    pub fn receive_with(&self) -> Option<(In, Option<OwnedFd>)> {
        let length = loop {
            match recv(&self.socket, &mut [0u8; 0], RecvFlags::PEEK | RecvFlags::TRUNC) {
                Ok((_, length)) => break length,
                // A peer that left messages unread resets once; what it sent can still be read.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                Err(_) => return None,
            }
        };
        let mut bytes = vec![0; length];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut data = [IoSliceMut::new(&mut bytes)];
        while let Err(error) = recvmsg(self, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC) {
            if error != Errno::CONNRESET {
                return None;
            }
        }
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Some((serde_json::from_slice(&bytes).ok()?, descriptor))
    }

    /// Whether `receive` would return at once, now or within `timeout`.
    pub fn is_ready(&self, timeout: Duration) -> bool {
        wait_for_input(&[self.as_fd()], Some(timeout))
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl<Out, In> AsRawFd for Channel<Out, In> {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

/// Returns whether any of `sources` became readable or was closed.
pub fn wait_for_input(sources: &[BorrowedFd<'_>], timeout: Option<Duration>) -> bool {
    let mut events: Vec<_> = sources.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    retry_on_intr(|| poll(&mut events, timeout.as_ref())).is_ok_and(|ready| ready > 0)
}
