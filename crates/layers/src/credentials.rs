//! The files in which well-known tools keep passwords, tokens and keys.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use unladen_host::{Context, Error, Result};

use crate::layer::Layer;

const MOST_READ: u64 = 1 << 20;

/// Stands for a user or a token before the host of a web address.
const IN_URL: &str = "http://@";

/// The end of a path, where `*` is any part of one name, and what such a file holds if it has a
/// secret. Packages ship many of these with none.
const KNOWN: [(&str, &[&str]); 37] = [
    (".netrc", &["password"]),
    (".git-credentials", &["@"]),
    ("git/credentials", &["@"]),
    ("*.git/config", &["extraheader", IN_URL]),
    (".git/modules/*/config", &["extraheader", IN_URL]),
    (".gitconfig", &["extraheader", IN_URL]),
    ("pip.conf", &[IN_URL]),
    ("uv.toml", &[IN_URL]),
    ("*condarc", &[IN_URL]),
    ("etc/apt/sources.list", &[IN_URL]),
    ("etc/apt/sources.list.d/*", &[IN_URL]),
    ("etc/yum.repos.d/*", &["password=", IN_URL]),
    ("etc/dnf/dnf.conf", &["password=", IN_URL]),
    (".pypirc", &["password"]),
    ("*npmrc", &["_auth", "_password"]),
    (".bundle/config", &[IN_URL]),
    ("*composer/auth.json", &["password", "token", "oauth"]),
    (".gradle/gradle.properties", &["password", "token"]),
    (".yarnrc.yml", &["npmauth"]),
    (".pgpass", &[":"]),
    (".vault-token", &[""]),
    (".docker/config.json", &["\"auth\"", "token\""]),
    ("containers/auth.json", &["\"auth\"", "token\""]),
    (".aws/credentials", &["secret"]),
    (".config/gcloud/*credentials*", &[""]),
    (".azure/*token*", &[""]),
    (".kube/config", &["token", "-key-data", "password"]),
    (".config/gh/hosts.yml", &["token"]),
    (".cargo/credentials*", &["token"]),
    (".gem/credentials", &["key"]),
    (".m2/settings.xml", &["<password>"]),
    (".ssh/*", &["private key"]),
    (".gnupg/private-keys-v1.d/*", &[""]),
    ("etc/ssh/ssh_host_*", &["private key"]),
    ("etc/apt/auth.conf", &["password"]),
    ("etc/apt/auth.conf.d/*", &["password"]),
    ("etc/pki/entitlement/*", &["private key"]),
];

impl Layer {
    /// Fails if it holds a file that must not leave this host.
    pub fn refuse_credentials(&self) -> Result<()> {
        match self.credential().context("cannot read the layer")? {
            Some(path) => {
                Err(Error::new(format_args!("it holds {}, which is a credential", path.display()))
                    .way_out("have the set-up remove that before it ends, or write it in /tmp"))
            }
            None => Ok(()),
        }
    }

    fn credential(&self) -> io::Result<Option<PathBuf>> {
        let mut found = None;
        self.files()?.walk("/".as_ref(), |path, entry, status| {
            let is_file = FileType::from_raw_mode(status.st_mode).is_file() && status.st_size > 0;
            if let Some(signs) = signs_of_secret(path).filter(|_| is_file && found.is_none()) {
                let mut bytes = Vec::new();
                entry.open()?.take(MOST_READ).read_to_end(&mut bytes)?;
                let text = String::from_utf8_lossy(&bytes).to_lowercase();
                found = signs.iter().any(|sign| has_sign(&text, sign)).then(|| path.into());
            }
            Ok(())
        })?;
        Ok(found)
    }
}

fn has_sign(text: &str, sign: &str) -> bool {
    let has_user =
        |url: &str| url.split(['/', ' ', '\n']).next().is_some_and(|host| host.contains('@'));
    match sign {
        IN_URL => {
            ["http://", "https://"].iter().any(|scheme| text.split(scheme).skip(1).any(has_user))
        }
        _ => text.contains(sign),
    }
}

fn signs_of_secret(path: &Path) -> Option<&'static [&'static str]> {
    let ends_with = |pattern: &str| {
        let mut names = path.iter().rev();
        pattern.rsplit('/').all(|part| names.next().is_some_and(|name| fits(part, name.as_bytes())))
    };
    KNOWN.iter().find(|(pattern, _)| ends_with(pattern)).map(|(_, signs)| *signs)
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

    #[test]
    fn a_token_in_a_web_address_is_a_secret() {
        assert!(has_sign("url = https://a/b\nurl = https://oauth2:token@host/x", IN_URL));
        assert!(!has_sign(
            "url = ssh://git@host/x\nurl = https://host/@scope\nemail = a@b",
            IN_URL
        ));
    }

    #[test]
    fn a_path_is_known_by_its_end() {
        let is_known = |path: &str| signs_of_secret(path.as_ref()).is_some();
        assert!(
            is_known("/r/root/.netrc")
                && is_known("/h/.ssh/deploy")
                && is_known("/.cargo/credentials.toml")
        );
        assert!(
            ["/p/etc/npmrc", "/h/.npmrc", "/s/.git/config", "/mirror.git/config"]
                .into_iter()
                .all(is_known)
        );
        assert!(is_known("/h/.config/gcloud/application_default_credentials.json"));
        assert!(
            !is_known("/usr/lib/python3/netrc.py") && !is_known("/a.netrc") && !is_known("/config")
        );
    }
}
