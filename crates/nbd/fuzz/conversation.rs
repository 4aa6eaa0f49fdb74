//! `cargo fuzz run --sanitizer none conversation`, in `crates/nbd`.

#![no_main]

#[path = "../tests/conversation/mod.rs"]
mod conversation;

use unladen_nbd::Tls;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for tls in [Tls::Off, Tls::Offered, Tls::Required] {
        conversation::converse(tls, input);
    }
});
