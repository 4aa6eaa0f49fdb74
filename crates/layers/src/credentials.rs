//! The files in which well-known tools keep passwords, tokens and keys.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regex_lite::RegexBuilder;
use rustix::fs::FileType;
use unladen_host::{Context, Error, Result};

use crate::layer::Layer;

const MOST_READ: u64 = 1 << 20;

const ANYTHING: &str = "";
/// A user or a token before the host of a web address.
const IN_URL: &str = r"https?://[^/\s]*@";
const IN_GIT: &str = r"extraheader|https?://[^/\s]*@";
const IN_DNF: &str = r"password=|https?://[^/\s]*@";
/// A package that adds a user copies these files into the layer, with the host's own lines.
const PASSWORD_HASH: &str = r":!?\$";

/// The end of a path, and a pattern for what such a file holds if it has a secret. Packages ship many
/// of these with none. In a path, `*` is any part of one name, and `**` any number of names.
const KNOWN: &[(&str, &str)] = &[
    ("etc/shadow*", PASSWORD_HASH),
    ("etc/gshadow*", PASSWORD_HASH),
    ("etc/security/opasswd*", PASSWORD_HASH),
    ("cache/debconf/passwords.dat*", r"\nvalue: \S"),
    (".netrc", "password"),
    (".git-credentials", "@"),
    ("git/credentials", "@"),
    ("*.git/config", IN_GIT),
    (".git/modules/**/config", IN_GIT),
    (".gitconfig", IN_GIT),
    ("pip.conf", IN_URL),
    ("uv.toml", IN_URL),
    ("*condarc", IN_URL),
    ("etc/apt/sources.list", IN_URL),
    ("etc/apt/sources.list.d/*", IN_URL),
    ("etc/yum.repos.d/*", IN_DNF),
    ("etc/dnf/dnf.conf", IN_DNF),
    (".pypirc", "password"),
    // As `${TOKEN}` it is only the name of a variable.
    ("*npmrc", r#"(_auth|_authtoken|_password)"?[ \t]*=[ \t]*["']?[^$"'\s]"#),
    (".yarnrc.yml", r#"npmauth\w*["']?\s*:\s*["']?[^$"'\s]"#),
    // A host's dots are `__` in a key, whose value is then its login.
    (
        ".bundle/config",
        r#"https?://[^/\s]*@|bundle_\w+__(com|org|net|io|dev)/?"?:|bundle_\S+__\S+: *"?[^:/\s]+:[^/\s]"#,
    ),
    ("*composer/auth.json", "password|token|oauth"),
    (".gradle/gradle.properties", "password|token"),
    (".pgpass", ":"),
    (".vault-token", ANYTHING),
    (".docker/config.json", r#""auth"|token""#),
    ("containers/auth.json", r#""auth"|token""#),
    (".aws/credentials", "secret"),
    (".config/gcloud/*credentials*", ANYTHING),
    (".azure/*token*", ANYTHING),
    (".kube/config", "token|-key-data|password"),
    (".config/gh/hosts.yml", "token"),
    (".cargo/credentials*", "token"),
    (".gem/credentials", "key"),
    (".m2/settings.xml", "<password>"),
    (".ssh/**/*", "private key"),
    (".gnupg/private-keys-v1.d/*", ANYTHING),
    ("etc/ssh/ssh_host_*", "private key"),
    ("etc/apt/auth.conf", "password"),
    ("etc/apt/auth.conf.d/*", "password"),
    ("etc/pki/entitlement/*", "private key"),
];

impl Layer {
    /// Fails if it holds a file that must not leave this host.
    pub fn refuse_credentials(&self) -> Result<()> {
        let Some(path) = self.credential().context("cannot read the layer")? else { return Ok(()) };
        let way_out = match sign_of_secret(&path) {
            Some(PASSWORD_HASH) => {
                "make it where no account has a password, as in a root of its own"
            }
            _ => "have the set-up remove that before it ends, or write it in /tmp",
        };
        Err(Error::new(format_args!("it holds {}, which is a credential", path.display()))
            .way_out(way_out))
    }

    fn credential(&self) -> io::Result<Option<PathBuf>> {
        let mut found = None;
        self.files()?.walk("/".as_ref(), |path, entry, status| {
            let is_file = FileType::from_raw_mode(status.st_mode).is_file() && status.st_size > 0;
            if let Some(sign) = sign_of_secret(path).filter(|_| is_file && found.is_none()) {
                let mut bytes = Vec::new();
                entry.open()?.take(MOST_READ).read_to_end(&mut bytes)?;
                found = has_sign(&String::from_utf8_lossy(&bytes), sign).then(|| path.into());
            }
            Ok(())
        })?;
        Ok(found)
    }
}

fn has_sign(text: &str, sign: &str) -> bool {
    RegexBuilder::new(sign)
        .case_insensitive(true)
        .build()
        .expect("a test compiles each")
        .is_match(text)
}

fn sign_of_secret(path: &Path) -> Option<&'static str> {
    let names = Vec::from_iter(path);
    KNOWN.iter().find(|(pattern, _)| ends_with(&names, pattern)).map(|(_, sign)| *sign)
}

fn ends_with(names: &[&OsStr], pattern: &str) -> bool {
    let (above, last) = pattern.rsplit_once('/').unwrap_or(("", pattern));
    match names {
        _ if pattern.is_empty() => true,
        _ if last == "**" => (0..=names.len()).any(|end| ends_with(&names[..end], above)),
        [before @ .., name] => fits(last, name.as_bytes()) && ends_with(before, above),
        [] => false,
    }
}

fn fits(pattern: &str, name: &[u8]) -> bool {
    match pattern.split_once('*') {
        None => name == pattern.as_bytes(),
        Some((start, rest)) => name
            .strip_prefix(start.as_bytes())
            .is_some_and(|name| (0..=name.len()).any(|skipped| fits(rest, &name[skipped..]))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_secret(path: &str, text: &str) -> bool {
        sign_of_secret(path.as_ref()).is_some_and(|sign| has_sign(text, sign))
    }

    #[test]
    fn a_file_is_known_by_the_end_of_its_path_and_by_what_it_holds() {
        for (path, text) in [
            ("/r/root/.netrc", "machine m PASSWORD p"),
            ("/.cargo/credentials.toml", "token = \"abc\""),
            ("/h/.ssh/deploy", "BEGIN OPENSSH PRIVATE KEY"),
            ("/h/.ssh/keys/deploy", "BEGIN OPENSSH PRIVATE KEY"),
            ("/h/.config/gcloud/application_default_credentials.json", "{}"),
            ("/h/.npmrc", "//host/:_authToken\t=\t'abc'"),
            ("/h/.yarnrc.yml", "\"npmAuthToken\":\n  abc"),
            ("/h/.bundle/config", "BUNDLE_GEMS__EXAMPLE: \"user:secret\""),
            ("/h/.bundle/config", "BUNDLE_GITHUB__COM: \"token\""),
            ("/p/etc/npmrc", "//host/:_authToken=abc"),
            ("/mirror.git/config", "url = https://a/b\nurl = https://oauth2:token@host/x"),
            ("/s/.git/modules/third_party/lib/config", "url = http://token@host/x"),
            ("/etc/shadow-", "daemon:*:1::::::\nroot:$y$j9T$salt$hash:1::::::"),
            ("/var/cache/debconf/passwords.dat", "Name: a\nValue: b\n"),
        ] {
            assert!(is_secret(path, text), "{path}");
        }
    }

    #[test]
    fn one_that_only_looks_like_it_is_let_through() {
        for (path, text) in [
            ("/usr/lib/python3/netrc.py", "password"),
            ("/a.netrc", "password"),
            (
                "/h/.bundle/config",
                "BUNDLE_WITHOUT: \"development:test\"\nBUNDLE_BUILD__PG: \"--a=/b\"",
            ),
            ("/config", "http://token@host"),
            ("/s/.git/config", "url = ssh://git@host/x\nurl = https://host/@scope\nemail = a@b"),
            ("/h/.npmrc", "//host/:_authToken=${NPM_TOKEN}"),
            ("/etc/shadow", "root:*:1::::::\nmemcache:!:1::::::"),
            ("/var/cache/debconf/passwords.dat", "Name: a\nValue: \nOwners: b"),
        ] {
            assert!(!is_secret(path, text), "{path}");
        }
    }

    #[test]
    fn every_sign_compiles_and_needs_something_to_find() {
        assert!(KNOWN.iter().all(|&(_, sign)| has_sign("", sign) == (sign == ANYTHING)));
    }
}
