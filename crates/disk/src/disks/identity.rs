//! Telling one disk from another that has the same name.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use ring::digest::SHA256;
use ring::rand::{SystemRandom, generate};

pub fn random() -> io::Result<String> {
    let bytes = generate(&SystemRandom::new()).map_err(|_| io::Error::other("no random bytes"))?;
    Ok(format!("{:032x}", u128::from_be_bytes(bytes.expose())))
}

/// Lasts through a restart of the server, but not of the machine, which loses unflushed writes.
pub fn of_file(file: &File) -> io::Result<String> {
    let (boot, metadata) = (std::fs::read("/proc/sys/kernel/random/boot_id"), file.metadata()?);
    // A device's number, or an inode's without its birth time, may come to stand for other bytes.
    let (Ok(boot), Ok(birth), true) = (boot, metadata.created(), metadata.is_file()) else {
        return random();
    };
    let facts = format!("{:?}", (boot, birth, metadata.dev(), metadata.ino()));
    Ok(digest(facts.as_bytes())[..16].iter().map(|byte| format!("{byte:02x}")).collect())
}

pub fn digest(bytes: &[u8]) -> [u8; 32] {
    let digest = ring::digest::digest(&SHA256, bytes);
    std::array::from_fn(|index| digest.as_ref()[index])
}
