//! JSON as Python writes it, where a byte that is not UTF-8 is a lone surrogate: `\udc80` and up.

use std::fmt;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Valid JSON that has not been taken apart yet. serde_json's own tree refuses lone surrogates.
pub type Raw<'a> = &'a RawValue;

pub fn parse<'a, T: Deserialize<'a>>(raw: Raw<'a>, what: &str) -> Result<T, String> {
    serde_json::from_str(raw.get()).map_err(|_| format!("expected {what}"))
}

/// Stops reading at the limit.
pub fn list<'a>(raw: Raw<'a>, most: usize, of: &str) -> Result<Vec<Raw<'a>>, String> {
    struct AtMost(usize);
    impl<'a> Visitor<'a> for AtMost {
        type Value = Vec<Raw<'a>>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            // The parser fails a list that is left with items unread.
            std::iter::from_fn(|| items.next_element().transpose()).take(self.0).collect()
        }
    }
    raw.deserialize_seq(AtMost(most)).map_err(|_| format!("expected a list of at most {most} {of}"))
}

/// A string, or `{"__bytes__": BASE64}`.
pub fn text(raw: Raw<'_>) -> Result<Vec<u8>, String> {
    const WHAT: &str = "a string";
    #[derive(serde::Deserialize)]
    struct Bytes {
        __bytes__: String,
    }
    if raw.get().starts_with('{') {
        let encoded = parse::<Bytes>(raw, WHAT)?.__bytes__;
        return BASE64_STANDARD.decode(encoded).map_err(|error| format!("bad base64: {error}"));
    }
    struct Unescaped;
    impl Visitor<'_> for Unescaped {
        type Value = Option<Vec<u8>>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str(WHAT)
        }

        fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, E> {
            Ok(without_surrogates(bytes))
        }
    }
    let bytes = raw.deserialize_bytes(Unescaped).map_err(|_| format!("expected {WHAT}"))?;
    bytes.ok_or_else(|| "a string has a surrogate that stands for no byte".into())
}

/// serde_json gives a lone surrogate as the three bytes that UTF-8 would, if it allowed one.
fn without_surrogates(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(rest.len());
    loop {
        let (byte, after) = match rest {
            [0xed, high @ (0xb2 | 0xb3), low, after @ ..] => (high << 6 | low & 0x3f, after),
            [0xed, 0xa0..=0xff, ..] => return None,
            [byte, after @ ..] => (*byte, after),
            [] => return Some(bytes),
        };
        bytes.push(byte);
        rest = after;
    }
}

pub fn write_text(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    let escape = |page: &[u8; 2], byte: u8| {
        let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
        [b'\\', b'u', page[0], page[1], digit(byte >> 4), digit(byte & 15)]
    };
    out.write_all(b"\"")?;
    for chunk in bytes.utf8_chunks() {
        let is_special = |byte: &u8| matches!(byte, ..0x20 | b'"' | b'\\');
        for run in chunk.valid().as_bytes().split_inclusive(is_special) {
            let (plain, special) =
                run.split_at(run.len() - run.last().map_or(0, |last| is_special(last).into()));
            out.write_all(plain)?;
            match *special {
                [] => {}
                [b'\n'] => out.write_all(b"\\n")?,
                [control @ ..0x20] => out.write_all(&escape(b"00", control))?,
                _ => out.write_all(&[b'\\', special[0]])?,
            }
        }
        chunk.invalid().iter().try_for_each(|&byte| out.write_all(&escape(b"dc", byte)))?;
    }
    out.write_all(b"\"")
}

pub fn write_list<T>(
    out: &mut dyn Write,
    items: &[T],
    write: impl Fn(&mut dyn Write, &T) -> io::Result<()>,
) -> io::Result<()> {
    out.write_all(b"[")?;
    for (index, item) in items.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        write(out, item)?;
    }
    out.write_all(b"]")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(json: &str) -> Option<Vec<u8>> {
        text(serde_json::from_str(json).unwrap()).ok()
    }

    #[test]
    fn only_the_surrogates_of_bytes_stand_alone() {
        assert_eq!(read(r#""\udc80\ud83d\ude00\udcff""#).unwrap(), b"\x80\xf0\x9f\x98\x80\xff");
        assert_eq!(read(r#"{"__bytes__": "AP8="}"#).unwrap(), b"\0\xff");
        for wrong in [r#""\udc7f""#, r#""\ud83d""#, "[65]", "1", "{}", r#"{"__bytes__": "!"}"#] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn a_list_stops_at_its_limit() {
        let three = serde_json::from_str("[1, [2], 3]").unwrap();
        assert_eq!(list(three, 3, "items").unwrap().len(), 3);
        assert!(list(three, 2, "items").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_come_back(bytes: Vec<u8>, text: String) {
            let bytes = [&bytes, text.as_bytes()].concat();
            let mut json = Vec::new();
            write_text(&mut json, &bytes).unwrap();
            prop_assert_eq!(read(str::from_utf8(&json).unwrap()), Some(bytes));
        }
    }
}
