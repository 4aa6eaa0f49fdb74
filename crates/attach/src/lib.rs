//! Giving a server's disk to the kernel's NBD client, as `/dev/nbdN`.
//!
//! `dial` makes a connection and shakes hands, through a `relay` if that is TLS. `kernel` passes the
//! sockets on over netlink. The `supervisor` then stays, in a `helper` process, and replaces any that
//! break. An [`Attachment`] is such a device that the user asked for, and a [`ScratchDisk`] one that
//! lasts for one job.

mod attachment;
mod device;
mod dial;
mod helper;
mod kernel;
mod neighbour;
mod relay;
mod scratch_disk;
mod stop;
mod supervisor;

pub use attachment::{Attachment, detach};
pub use device::Device;
pub use scratch_disk::ScratchDisk;
