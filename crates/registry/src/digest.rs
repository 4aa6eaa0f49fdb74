//! The digests by which a registry names what it holds.

use std::io::{self, Read};

use ring::digest::{Context, SHA256};

use crate::image::Blob;

#[derive(Clone)]
pub struct Sha256 {
    context: Context,
    size: u64,
}

impl Default for Sha256 {
    fn default() -> Self {
        Self { context: Context::new(&SHA256), size: 0 }
    }
}

impl Sha256 {
    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    /// Describes what it has been given so far.
    pub fn blob(&self) -> Blob {
        let digest = self.context.clone().finish();
        let digits: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Blob { digest: format!("sha256:{digits}"), size: self.size }
    }
}

impl io::Write for Sha256 {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Fails, at the latest in place of its end, unless it gives exactly the `expected` blob.
pub(crate) struct Verified<R> {
    pub input: R,
    pub expected: Blob,
    pub seen: Sha256,
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(into)?;
        self.seen.update(&into[..length]);
        let is_over = self.seen.size >= self.expected.size || (length == 0 && !into.is_empty());
        if is_over && self.seen.blob() != self.expected {
            return Err(io::Error::other("what it sent does not match its digest"));
        }
        Ok(length)
    }
}
