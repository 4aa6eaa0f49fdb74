//! Random names that cannot be guessed, and digests that stand in for them.

use std::io;

use ring::digest::SHA256;
use ring::rand::{SystemRandom, generate};

pub fn random() -> io::Result<String> {
    random_number().map(|number| format!("{number:032x}"))
}

pub fn random_number() -> io::Result<u128> {
    let bytes = generate(&SystemRandom::new()).map_err(|_| io::Error::other("no random bytes"))?;
    Ok(u128::from_be_bytes(bytes.expose()))
}

pub fn digest(bytes: &[u8]) -> [u8; 32] {
    let digest = ring::digest::digest(&SHA256, bytes);
    std::array::from_fn(|index| digest.as_ref()[index])
}
