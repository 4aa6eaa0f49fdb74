//! INI files, filters and patterns: `cargo fuzz run --sanitizer none files`, in `crates/rootwrap`.

#![no_main]

use unladen_rootwrap::internal::read_any_file;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for start in ["", "[DEFAULT]\nfilters_path=", "[Filters]\na: RegExpFilter, a, root,"] {
        read_any_file(&[start.as_bytes(), input].concat());
    }
});
