//! What the fuzzers, and the property tests, feed arbitrary files to.

use std::path::Path;

/// Takes `bytes` as each kind of file, and tries any filters on the file's own words.
pub fn read_any_file(bytes: &[u8]) {
    let file = Path::new("file");
    let _ = crate::config::Config::parse(file, bytes, None);
    let mut loaded = crate::load::Loaded::default();
    loaded.add(file, bytes);
    let words: Vec<_> = bytes.rsplit(|&byte| byte == b' ').take(3).collect();
    let host = crate::host::EmptyHost;
    crate::policy::Matcher::new(&loaded.filters, &[], &host).decide(&words);
}
