//! A queue of bytes with a fixed capacity, which costs no memory while its connection is idle.

use std::io;
use std::ops::Deref;

use unladen_sys::pages::Pages;

pub struct Buffer {
    pages: Pages,
    start: usize,
    end: usize,
}

impl Buffer {
    pub fn new(capacity: usize) -> io::Result<Self> {
        Ok(Self { pages: Pages::new(capacity)?, start: 0, end: 0 })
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
        let _ = self.pages.discard(self.end..self.pages.len());
    }

    fn move_to_front(&mut self) {
        self.pages.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages[self.start..self.end]
    }
}
