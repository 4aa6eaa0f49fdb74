//! The handshake of Python's `multiprocessing`, in which each side proves that it has the key.
//!
//! Up to Python 3.11 a proof is a bare HMAC-MD5, or on EL9 a bare HMAC-SHA256. From 3.12 a challenge can name its digest.

use std::io::{self, ErrorKind, Read, Write};

use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use rustix::rand::{GetRandomFlags, getrandom};
use sha2::Sha256;

use super::frames;

const CHALLENGE: &[u8] = b"#CHALLENGE#";
const WELCOME: &[u8] = b"#WELCOME#";
const FAILURE: &[u8] = b"#FAILURE#";
const SHA256: &[u8] = b"{sha256}";
const SHA256_BYTES: usize = 32;
const LARGEST_FRAME: u64 = 256;

pub type Key = [u8; 32];

/// The kernel fills up to 256 bytes in one call.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(bytes)
}

/// The client proves itself first, so it cannot have us answer our own challenge.
pub fn shake_hands(key: &Key, mut peer: impl Read + Write + Copy) -> io::Result<()> {
    let send = move |parts: &[&[u8]]| frames::send(peer, |out| out.write_all(&parts.concat()));
    let mut receive = || frames::receive(&mut peer, LARGEST_FRAME);
    let ours = [SHA256, &random::<40>()?].concat();
    send(&[CHALLENGE, &ours])?;
    let proof = receive()?;
    if !is_proof(key, &ours, &proof) {
        return send(&[FAILURE]).and(Err(ErrorKind::PermissionDenied.into()));
    }
    send(&[WELCOME])?;
    send(
        &[&respond(key, &receive()?, proof.len() == SHA256_BYTES).ok_or(ErrorKind::InvalidData)?],
    )?;
    (receive()? == WELCOME).then_some(()).ok_or(ErrorKind::PermissionDenied.into())
}

fn mac<M: Mac + KeyInit>(key: &Key, message: &[u8]) -> M {
    M::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(message)
}

fn is_proof(key: &Key, message: &[u8], proof: &[u8]) -> bool {
    let bare = Some(proof).filter(|proof| proof.len() == SHA256_BYTES);
    match bare.or(proof.strip_prefix(SHA256)) {
        Some(proof) => mac::<Hmac<Sha256>>(key, message).verify_slice(proof).is_ok(),
        None => mac::<Hmac<Md5>>(key, message).verify_slice(proof).is_ok(),
    }
}

/// An old challenge does not name its digest, so it is answered with the one that the peer used.
pub fn respond(key: &Key, challenge: &[u8], peer_used_sha256: bool) -> Option<Vec<u8>> {
    match challenge.strip_prefix(CHALLENGE)? {
        old if old.len() == 20 && peer_used_sha256 => {
            Some(mac::<Hmac<Sha256>>(key, old).finalize().into_bytes().to_vec())
        }
        old if old.len() == 20 => Some(mac::<Hmac<Md5>>(key, old).finalize().into_bytes().to_vec()),
        new if new.starts_with(SHA256) => {
            Some([SHA256, &mac::<Hmac<Sha256>>(key, new).finalize().into_bytes()].concat())
        }
        _ => None,
    }
}
