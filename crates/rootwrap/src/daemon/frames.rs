//! A message is its length, in 8 bytes with the high one first, and then its bytes.

use std::io::{self, BufWriter, ErrorKind, Read, Write};

pub const LARGEST: u64 = 256 << 20;

/// Memory is taken as the bytes arrive, and not for a length that is only claimed.
pub fn receive(from: &mut impl Read, largest: u64) -> io::Result<Vec<u8>> {
    let mut header = [0; 8];
    from.read_exact(&mut header)?;
    let length = u64::from_be_bytes(header);
    if length > largest {
        let why = format!("a message of {length} bytes is over the limit of {largest}");
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    let mut frame = Vec::with_capacity(length.min(1 << 16) as usize);
    match from.take(length).read_to_end(&mut frame)? as u64 == length {
        true => Ok(frame),
        false => Err(ErrorKind::UnexpectedEof.into()),
    }
}

/// Calls `message` twice, first for its length, so that a large one is never held whole.
pub fn send(to: impl Write, message: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut length = Length(0);
    message(&mut length)?;
    let mut out = BufWriter::with_capacity(length.0.min(1 << 16) + 8, to);
    out.write_all(&(length.0 as u64).to_be_bytes())?;
    message(&mut out)?;
    out.flush()
}

struct Length(usize);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
