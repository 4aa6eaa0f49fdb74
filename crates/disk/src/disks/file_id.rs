//! The id of a disk that is an existing file.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use unladen_endpoint::secrets::{digest, random};

/// Lasts through a restart of the server, but not of the machine, which loses unflushed writes.
pub fn of_file(file: &File) -> io::Result<String> {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id");
    let metadata = file.metadata()?;
    // A device's number, or an inode's without its birth time, may come to stand for other bytes.
    let (Ok(boot), Ok(birth), true) = (boot, metadata.created(), metadata.is_file()) else {
        return random();
    };
    let facts = format!("{:?}", (boot, birth, metadata.dev(), metadata.ino()));
    Ok(digest(facts.as_bytes())[..16].iter().map(|byte| format!("{byte:02x}")).collect())
}
