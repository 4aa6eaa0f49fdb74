//! The key of a set-up: a digest of all that decides what it writes. No I/O happens here.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// How many ingredients come before the variables and the key options.
const IN_EVERY_KEY: usize = 8;

/// 64 hexadecimal digits, so it is safe as a file's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Key(String);

impl TryFrom<String> for Key {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        (text.len() == 64 && text.bytes().all(is_digit)).then_some(Self(text)).ok_or("not a key")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// As people are shown it.
    pub fn short(&self) -> &str {
        &self.0[..12]
    }

    /// Its name in a registry, which can hold one layer for each making of the parent.
    pub fn tag(&self, parent_id: Option<&str>) -> String {
        parent_id.map_or(self.0.clone(), |id| {
            format!("{self}-{:.16}", blake3::hash(id.as_bytes()).to_hex().as_str())
        })
    }
}

/// One part of a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ingredient {
    /// For the user, and no part of the key.
    pub name: String,
    digest: String,
}

impl Ingredient {
    /// `kind` keeps apart ingredients whose `values` are alike.
    pub fn new<'a>(
        kind: &str,
        name: impl fmt::Display,
        values: impl IntoIterator<Item = &'a [u8]>,
    ) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key(kind);
        for value in values {
            hasher.update(&(value.len() as u64).to_le_bytes()).update(value);
        }
        Self { name: name.to_string(), digest: hasher.finalize().to_string() }
    }
}

/// The set-up that a layer stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub command: String,
    pub directory: String,
    pub scratch: Vec<String>,
    pub uid: u32,
    pub ingredients: Vec<Ingredient>,
}

impl Origin {
    /// The names of the ingredients that only one of the two has.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut names = Vec::new();
        for (one, rest) in [(self, other), (other, self)] {
            for ingredient in one.ingredients.iter().filter(|it| !rest.ingredients.contains(it)) {
                if !names.contains(&ingredient.name) {
                    names.push(ingredient.name.clone());
                }
            }
        }
        names
    }

    /// The names of the variables and the key options, which follow those that every key has.
    pub fn declared(&self) -> impl Iterator<Item = &str> {
        self.ingredients.iter().skip(IN_EVERY_KEY).map(|ingredient| &*ingredient.name)
    }
}

/// All that is known to decide what a set-up writes.
pub struct Recipe<'a> {
    pub command: &'a OsStr,
    pub variable: &'a dyn Fn(&str) -> Option<OsString>,
    pub directory: &'a Path,
    pub scratch: Vec<&'a Path>,
    /// Those in a scratch, which leave holes in the layer.
    pub caches: Vec<&'a Path>,
    pub uid: u32,
    pub gid: u32,
    pub umask: u32,
    /// The architecture and the distribution.
    pub system: &'a str,
    pub parent: Option<&'a Key>,
    /// From the key options.
    pub declared: Vec<Ingredient>,
}

impl Recipe<'_> {
    pub fn key(self) -> (Key, Origin) {
        fn bytes<'a>(path: &&'a Path) -> &'a [u8] {
            path.as_os_str().as_bytes()
        }
        let user = format!("{}:{}", self.uid, self.gid);
        let always: [_; IN_EVERY_KEY] = [
            Ingredient::new("command", "its command", [self.command.as_bytes()]),
            Ingredient::new("directory", "the working directory", [bytes(&self.directory)]),
            Ingredient::new("scratch", "--scratch", self.scratch.iter().map(bytes)),
            Ingredient::new("caches", "--setup-cache", self.caches.iter().map(bytes)),
            Ingredient::new("user", "its user", [user.as_bytes()]),
            Ingredient::new("umask", "the umask", [&self.umask.to_le_bytes()[..]]),
            Ingredient::new("system", "the distribution", [self.system.as_bytes()]),
            Ingredient::new(
                "parent",
                "the set-up before it",
                self.parent.map(|key| key.0.as_bytes()),
            ),
        ];
        let mut ingredients = Vec::from(always);
        for name in variables_named(self.command.as_bytes()) {
            let value = (self.variable)(name);
            let value = value.as_deref().map(OsStr::as_bytes);
            ingredients.push(Ingredient::new("variable", format_args!("${name}"), value));
        }
        ingredients.extend(self.declared);

        let mut hasher = blake3::Hasher::new_derive_key("unladen layer");
        for ingredient in &ingredients {
            hasher.update(ingredient.digest.as_bytes());
        }
        let text = |path: &&Path| path.to_string_lossy().into_owned();
        let origin = Origin {
            command: self.command.to_string_lossy().into_owned(),
            directory: text(&self.directory),
            scratch: self.scratch.iter().map(text).collect(),
            uid: self.uid,
            ingredients,
        };
        (Key(hasher.finalize().to_string()), origin)
    }
}

/// Quotes are ignored, since a quoted `$NAME` may be for an inner shell. A name too many costs at
/// most a run of the set-up.
fn variables_named(script: &[u8]) -> BTreeSet<&str> {
    let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    let mut names = BTreeSet::new();
    for (at, _) in script.iter().enumerate().filter(|(_, byte)| **byte == b'$') {
        let after = &script[at + 1..];
        let words: Vec<&[u8]> = match after {
            // Arithmetic names variables without a dollar.
            [b'(', b'(', sum @ ..] => {
                let end = sum.windows(2).position(|two| two == b"))").unwrap_or(sum.len());
                sum[..end].split(|byte| !is_letter(&byte)).collect()
            }
            [b'{', b'#' | b'!', name @ ..] | [b'{', name @ ..] | name => {
                vec![&name[..name.iter().take_while(is_letter).count()]]
            }
        };
        let words =
            words.into_iter().filter(|word| word.first().is_some_and(|c| !c.is_ascii_digit()));
        names.extend(words.filter_map(|word| str::from_utf8(word).ok()));
    }
    // The shell sets `$_` anew for each command, and `$PWD` is in the key already.
    names.retain(|name| !["_", "PWD"].contains(name));
    names
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn recipe() -> Recipe<'static> {
        Recipe {
            command: "make $A".as_ref(),
            variable: &|_| None,
            directory: "/w".as_ref(),
            scratch: vec!["/w/root".as_ref()],
            caches: Vec::new(),
            uid: 0,
            gid: 0,
            umask: 0o22,
            system: "x86_64 debian 12",
            parent: None,
            declared: vec![Ingredient::new("text", "--key", [&b"1"[..]])],
        }
    }

    #[test]
    fn every_part_of_a_recipe_changes_the_key() {
        let parent = recipe().key().0;
        let recipes = [
            recipe(),
            Recipe { command: "make  $A".as_ref(), ..recipe() },
            Recipe { variable: &|_| Some("".into()), ..recipe() },
            Recipe { variable: &|_| Some("1".into()), ..recipe() },
            Recipe { directory: "/v".as_ref(), ..recipe() },
            Recipe { scratch: vec!["/w/other".as_ref()], ..recipe() },
            Recipe { caches: vec!["/w/root/c".as_ref()], ..recipe() },
            Recipe { uid: 1, ..recipe() },
            Recipe { gid: 1, ..recipe() },
            Recipe { umask: 0o77, ..recipe() },
            Recipe { system: "aarch64 debian 12", ..recipe() },
            Recipe { parent: Some(&parent), ..recipe() },
            Recipe { declared: vec![Ingredient::new("output", "--key", [&b"1"[..]])], ..recipe() },
        ];
        let count = recipes.len();
        assert_eq!(BTreeSet::from(recipes.map(|recipe| recipe.key().0)).len(), count);
    }

    #[test]
    fn a_variable_that_the_command_does_not_name_is_no_part_of_the_key() {
        let other = Recipe { variable: &|name| (name == "B").then(|| "1".into()), ..recipe() };
        assert_eq!(other.key().0, recipe().key().0);
    }

    #[test]
    fn variables_are_found_in_each_form() {
        let script = br#"a $A ${B} "${C:-$D}" ${#E} '$F_1'x $((G + 2*H)) $1 $$ $(i) $_ $"#;
        assert!(variables_named(script).into_iter().eq(["A", "B", "C", "D", "E", "F_1", "G", "H"]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_variable_is_found_amid_anything(before in "[${}()#a1é ]{0,8}", after in "[${}()#a1é ]{0,8}") {
            let script = format!("{before}$NAME {after}");
            prop_assert!(variables_named(script.as_bytes()).contains("NAME"));
        }
    }
}
