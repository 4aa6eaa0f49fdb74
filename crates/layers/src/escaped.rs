//! File names in JSON, which holds only Unicode.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// `=` would end the name of an archive's extended attribute.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'=');

/// A path that is written with percent escapes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Escaped(pub PathBuf);

pub(crate) fn escape(name: &OsStr) -> Cow<'_, str> {
    percent_encode(name.as_bytes(), ESCAPED).into()
}

pub(crate) fn unescape(text: &[u8]) -> OsString {
    OsString::from_vec(Cow::from(percent_decode(text)).into_owned())
}

impl Deref for Escaped {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Serialize for Escaped {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&escape(self.0.as_os_str()))
    }
}

impl<'de> Deserialize<'de> for Escaped {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(Self(if text.contains('%') { unescape(text.as_bytes()).into() } else { text.into() }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_comes_back(bytes in prop::collection::vec(prop_oneof![any::<u8>(), Just(b'%'), Just(b'4')], 0..12)) {
            let name = Escaped(OsString::from_vec(bytes).into());
            let read: Escaped = serde_json::from_str(&serde_json::to_string(&name).unwrap()).unwrap();
            prop_assert_eq!(read.as_os_str(), name.as_os_str());
        }
    }
}
