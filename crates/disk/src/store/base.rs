//! An image that shows through wherever a disk has not been changed.

use std::io;
use std::ops::Range;

use super::file::ExistingFile;
use super::interface::Store;

pub struct Base {
    image: ExistingFile,
    /// Where it is not a hole, in order.
    data: Vec<Range<u64>>,
}

impl Base {
    pub fn new(image: ExistingFile) -> io::Result<Self> {
        let mut data = Vec::new();
        let mut offset = 0;
        while offset < image.size {
            let extent = image.extent(offset..image.size)?;
            if !extent.is_zero {
                data.push(offset..offset + extent.length);
            }
            offset += extent.length;
        }
        Ok(Self { image, data })
    }

    pub fn size(&self) -> u64 {
        self.image.size
    }

    /// The parts of `range` that hold data.
    pub fn data_in(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let later = &self.data[self.data.partition_point(|data| data.end <= range.start)..];
        let parts = later.iter().take_while(move |data| data.start < range.end);
        parts.map(move |data| data.start.max(range.start)..data.end.min(range.end))
    }

    /// Gives zeroes past its end.
    pub fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let mut filled = 0;
        for data in self.data_in(offset..offset + into.len() as u64) {
            let part = (data.start - offset) as usize..(data.end - offset) as usize;
            into[filled..part.start].fill(0);
            filled = part.end;
            self.image.read(data.start, &mut into[part])?;
        }
        into[filled..].fill(0);
        Ok(())
    }

    pub fn prefetch(&self, range: Range<u64>) {
        self.image.prefetch(range);
    }
}
