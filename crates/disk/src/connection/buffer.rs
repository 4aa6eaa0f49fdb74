//! A queue of bytes with a fixed capacity, which costs no memory while its connection is idle.

use std::io;
use std::ops::Deref;

use unladen_sys::pages::Pages;

/// Where in its first page a queue starts. Some processors copy several times slower to a place
/// that lies just further into its page than the source does, as data after a header would.
const SKEW: usize = 1024;

pub struct Buffer {
    pages: Pages,
    start: usize,
    end: usize,
}

impl Buffer {
    pub fn new(capacity: usize) -> io::Result<Self> {
        Ok(Self { pages: Pages::new(SKEW + capacity)?, start: SKEW, end: SKEW })
    }

    /// The free space, which is at least `least` bytes if the capacity allows.
    pub fn room(&mut self, least: usize) -> &mut [u8] {
        if self.start == self.end || self.pages.len() - self.end < least {
            self.move_to_front();
        }
        &mut self.pages[self.end..]
    }

    /// Keeps that many bytes of the room.
    pub fn commit(&mut self, length: usize) {
        self.end += length;
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.room(bytes.len())[..bytes.len()].copy_from_slice(bytes);
        self.commit(bytes.len());
    }

    pub fn take(&mut self, length: usize) -> &[u8] {
        self.start += length;
        &self.pages[self.start - length..self.start]
    }

    pub fn take_all(&mut self) -> &[u8] {
        self.take(self.len())
    }

    pub fn shrink(&mut self) {
        self.move_to_front();
        let unused = if self.is_empty() { 0 } else { self.end };
        let _ = self.pages.discard(unused..self.pages.len());
    }

    fn move_to_front(&mut self) {
        self.pages.copy_within(self.start..self.end, SKEW);
        self.end = SKEW + self.len();
        self.start = SKEW;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages[self.start..self.end]
    }
}
