//! The `--scratch` option.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use unladen_host::spelling::{self, utf8};
use unladen_host::{Error, Result, size};

/// A directory whose contents the job sees, and where its writes are thrown away.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scratch {
    /// The directory.
    pub path: PathBuf,
    /// Where the writes go meanwhile.
    pub store: Store,
    /// The store's capacity in bytes.
    pub size: Option<u64>,
    /// For a disk store, the directory whose filesystem holds it.
    pub dir: Option<PathBuf>,
    /// Copy the directory's files into the store, and use no overlay on them.
    pub copy: bool,
    /// For an NBD store, let `--keep` copy set-id bits, file capabilities and device nodes.
    pub trust: bool,
}

/// Where a scratch directory's writes go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Store {
    /// The disk, since memory could run out where the job's own filesystem would not have.
    /// Unlike [`Disk`](Self::Disk), it does not fail if it cannot hold the job to a size.
    #[default]
    Default,
    /// RAM and swap.
    Memory,
    /// A local disk, with no flushes.
    Disk,
    /// A fresh disk from one of the NBD servers at these URIs.
    Nbd(Vec<String>),
}

impl serde::Serialize for Store {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Memory => "memory",
            Self::Default | Self::Disk => "disk",
            Self::Nbd(_) => "nbd",
        })
    }
}

impl Scratch {
    /// Reads `DIR[,store=memory|disk|URI...][,size=SIZE][,dir=PATH][,copy=true][,trust=true]`.
    ///
    /// A comma starts an option only if a word and `=` follow it, so names may hold commas.
    pub fn parse(word: &OsStr) -> Result<Self, Error> {
        let mut scratch = Self::default();
        let mut rest = word.as_bytes();
        let mut were_uris = HashMap::new();
        while let Some((before, key, value)) = last_option(rest) {
            scratch.set(key, OsStr::from_bytes(value))?;
            let key = key.to_ascii_lowercase();
            let is_uri = key == "store" && matches!(scratch.store, Store::Nbd(_));
            if were_uris.insert(key.clone(), is_uri).is_some_and(|was_uri| !(was_uri && is_uri)) {
                return Err(Error::new(format_args!("{key}= is given twice")).way_out("keep one"));
            }
            rest = before;
        }
        scratch.path = OsStr::from_bytes(rest).into();
        if rest.is_empty() {
            return Err(Error::new("the scratch has no directory").way_out("name one first"));
        }
        if scratch.dir.is_some() && !matches!(scratch.store, Store::Default | Store::Disk) {
            return Err(Error::new("dir= places a disk store").way_out("use store=disk"));
        }
        if scratch.trust && !matches!(scratch.store, Store::Nbd(_)) {
            return Err(Error::new("trust= is for a storage server").way_out("add store=URI"));
        }
        Ok(scratch)
    }

    pub fn is_root(&self) -> bool {
        self.path.parent().is_none()
    }

    /// Whether another host could have written what the store holds.
    pub(crate) fn is_distrusted(&self) -> bool {
        matches!(self.store, Store::Nbd(_)) && !self.trust
    }

    fn set(&mut self, key: &str, value: &OsStr) -> Result<()> {
        #[derive(Clone, Copy)]
        enum Key {
            Store,
            Size,
            Dir,
            Copy,
            Trust,
        }
        let keys = [
            ("store", Key::Store),
            ("size", Key::Size),
            ("dir", Key::Dir),
            ("copy", Key::Copy),
            ("trust", Key::Trust),
        ];
        let answer = || {
            let answers = [("true", true), ("false", false)];
            spelling::choose(&format!("value of {key}="), utf8(value)?, &answers)
        };
        match spelling::choose("scratch option", key, &keys)? {
            Key::Store if utf8(value)?.contains("://") => {
                let listed = utf8(value)?.split([',', ' ']).filter(|uri| !uri.is_empty());
                let mut servers: Vec<_> = listed.map(String::from).collect();
                // Options are read from the last to the first.
                if let Store::Nbd(later) = &mut self.store {
                    servers.append(later);
                }
                self.store = Store::Nbd(servers);
            }
            Key::Store => {
                let stores = [("memory", &Store::Memory), ("disk", &Store::Disk)];
                let store = spelling::choose("store", utf8(value)?, &stores);
                self.store =
                    store.map_err(|error| error.way_out("or a URI like nbd://HOST"))?.clone();
            }
            Key::Size => match size::parse(utf8(value)?)? {
                0 => return Err(Error::new("size=0 holds nothing").way_out("write it like 512M")),
                bytes => self.size = Some(bytes),
            },
            Key::Dir => self.dir = Some(value.into()),
            Key::Copy => self.copy = answer()?,
            Key::Trust => self.trust = answer()?,
        }
        Ok(())
    }

    pub fn to_word(&self) -> OsString {
        let mut word = self.path.clone().into_os_string();
        match &self.store {
            Store::Default => {}
            Store::Nbd(servers) => word.push(format!(",store={}", servers.join(","))),
            store => word.push(format!(",store={store}")),
        }
        if self.trust {
            word.push(",trust=true");
        }
        if let Some(bytes) = self.size {
            word.push(format!(",size={}", size::exact(bytes)));
        }
        if self.copy {
            word.push(",copy=true");
        }
        if let Some(dir) = &self.dir {
            word.extend([",dir=".as_ref(), dir.as_os_str()]);
        }
        word
    }
}

/// Splits `BEFORE,KEY=VALUE` at the last comma that is followed by letters and `=`.
fn last_option(word: &[u8]) -> Option<(&[u8], &str, &[u8])> {
    (0..word.len()).rev().filter(|&at| word[at] == b',').find_map(|comma| {
        let after = word[comma + 1..].trim_ascii_start();
        let letters = after.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let value = after[letters..].strip_prefix(b"=").filter(|_| letters > 0)?;
        Some((&word[..comma], str::from_utf8(&after[..letters]).ok()?, value))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Scratch> {
        Scratch::parse(text.as_ref())
    }

    #[test]
    fn options_follow_a_directory_that_may_hold_commas() {
        let scratch = parse("a,b, Size=1.5G,store=DISK,dir=/x,y").unwrap();
        assert_eq!(scratch.to_word(), "a,b,store=disk,size=1.5G,dir=/x,y");
        assert_eq!((scratch.path, scratch.size), ("a,b".into(), Some(3 << 29)));
    }

    #[test]
    fn servers_may_be_listed_or_repeated() {
        let scratch =
            parse("d,store=nbd://a,nbd+unix:///?socket=b nbd://c,size=1G,store=nbds://e").unwrap();
        assert_eq!(
            scratch.to_word(),
            "d,store=nbd://a,nbd+unix:///?socket=b,nbd://c,nbds://e,size=1G"
        );
    }

    #[test]
    fn mistakes_name_the_way_out() {
        for (text, advice) in [
            ("d,sise=1G", "use store, size, dir, copy or trust"),
            ("d,store=tape", "use memory or disk"),
            ("d,size=1,5G", "1.5G"),
            ("d,size=0", "512M"),
            ("d,size=1G,SIZE=8G", "size= is given twice"),
            ("d,store=memory,store=nbd://a", "store= is given twice"),
            ("d,store=nbd://a,store=disk", "store= is given twice"),
            ("d,store=memory,dir=/x", "store=disk"),
            ("d,trust=true", "store=URI"),
            (",size=1G", "no directory"),
        ] {
            let message = parse(text).unwrap_err().to_string();
            assert!(message.contains(advice), "{text}: {message}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_accepted_is_written_back(
            word in "[a-c/,= é]{0,6}(,(size=[0-9.]{1,12}[kG]?|store=disk|store=memory|store=nbd://[ab]|trust=true|copy=true|dir=[a,/]{0,3}|.=.)){0,3}"
        ) {
            if let Ok(scratch) = parse(&word) {
                prop_assert_eq!(Scratch::parse(&scratch.to_word()), Ok(scratch));
            }
        }
    }
}
