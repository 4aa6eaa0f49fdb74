//! Frames, challenges and JSON: `cargo fuzz run --sanitizer none messages`, in `crates/rootwrap`.

#![no_main]

use unladen_rootwrap::internal::read_any_message;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for (start, end) in [("", ""), ("#CHALLENGE#", ""), (r#"[null,"run_commands",["#, "],{}]")] {
        read_any_message(&[start.as_bytes(), input, end.as_bytes()].concat());
    }
});
