//! The pipe through which a store lends its pages to the socket.

use std::io::{self, PipeReader, PipeWriter};

use unladen_host::sync::{Permit, Permits};

/// Pipes count against an allowance that all of a user's processes share.
const MOST_PIPES: usize = 32;

/// Carries a store's own pages to the socket. It is empty between pieces.
pub struct Pipe {
    pub reader: PipeReader,
    pub writer: PipeWriter,
    _permit: Permit,
}

impl Pipe {
    pub fn open(size: usize) -> Option<Self> {
        static PIPES: Permits = Permits::new();
        let _permit = PIPES.take_one_of(MOST_PIPES)?;
        let (reader, writer) = io::pipe().ok()?;
        // A smaller one takes less at a time.
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, size);
        Some(Self { reader, writer, _permit })
    }
}
