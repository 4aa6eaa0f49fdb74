//! Patterns mean what they do in Python.

use proptest::prelude::*;

use super::*;

fn matches(pattern: &str, word: impl AsRef<[u8]>) -> bool {
    Pattern::new(pattern).matches(word.as_ref()).unwrap()
}

#[test]
fn a_pattern_takes_the_first_word_and_not_the_second() {
    for (pattern, taken, refused) in [
        ("a.c", "aéc", "a\nc"),
        ("abc", "abc", "abc\n"),
        ("a|b", "a", "ax"),
        (r"\d+$", "12", "12\n"),
        (r"\d", "1", "٣"),
        (r"\D", "é", "٣"),
        (r"(?!\d).", "é", "٣"),
        (r"[^\W]", "é", "\u{301}"),
        (r"\S+", "é", "a\x1cb"),
        (r"^[/]*([^/\0]+(/+)?)*$", "/a//b/", "/a\0"),
        (r"/etc/(?!\.\.).*", "/etc/a", "/etc/../a"),
        ("[[:alpha:]]", "a]", "a"),
        ("[a&&b]", "&", "c"),
        (r"\<a", "<a", "a"),
        ("a{2}b{x}", "aab{x}", "ab{x}"),
        ("(?i)[^k]a", "xA", "\u{212a}a"),
        (r"(?P<n>a+?)b\1", "aabaa", "aaba"),
        (r"a(?<!b)$\n", "a\n", "a"),
        ("(?s).+()", "a\nb", ""),
    ] {
        assert!(matches(pattern, taken) && !matches(pattern, refused), "{pattern}");
    }
}

#[test]
fn each_byte_that_is_not_utf8_is_one_surrogate() {
    assert!(matches("a..", b"a\xe2\x82") && matches(r"\S{2}", b"\xff\xfe"));
    assert!(matches(r"[\x80-\uffff]", b"\xff") && !matches(r"[^\x80-\uffff]", b"\xff"));
    assert!(!matches(r"\w|\xff", b"\xff") && !matches("\u{e000}", b"\xff"));
}

#[test]
fn what_python_refuses_or_might_read_otherwise_matches_nothing() {
    for pattern in
        [r"\p{L}", r"\h", "a**", "*", "(a", "a)", "[b-a]", "a\\", "a++", "(?<n>a)", "a(?i)"]
    {
        assert!(Pattern::new(pattern).flaw().is_some() && !matches(pattern, "a"), "{pattern}");
    }
}

#[test]
fn work_is_bounded() {
    let word = "a".repeat(64);
    assert_eq!(Pattern::new("((?=a)a|a(?!b))*(?=b)b").matches(word.as_bytes()), Err(LimitReached));
    assert_eq!(Pattern::new(&"(".repeat(100_000)).matches(b""), Err(LimitReached));
    assert!(matches(r"\w{1000}", "a".repeat(1000)));
    assert!(!matches(r"^[/]*([^/\0]+(/+)?)*$", word + "\0"));
    assert!(matches(r"'((.|\n)*)'", format!("'{}'", "line\n".repeat(20_000))));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_is_translated_compiles(source in r"([ab.^$*+?|()\]\[{}2\\é-]|\(\?[:=!]|\(\?<!|\\[dDwb1]){0,8}") {
        prop_assert_ne!(Pattern::new(&source).flaw(), Some(PatternError::TooLarge));
    }

    #[test]
    fn a_plain_pattern_means_the_same_compiled(source in "[aé.}-]{0,3}", word in "[aé\n}-]{0,3}") {
        prop_assert_eq!(matches(&source, &word), matches(&format!("^{source}"), &word));
    }
}
