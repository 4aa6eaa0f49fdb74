//! The `--registry` option.

use std::fmt;
use std::str::FromStr;

use unladen_host::{Error, Result};
use ureq::http::uri::Authority;

/// `oci://HOST/NAME`, or `oci+http://HOST/NAME` for one without TLS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub(crate) has_tls: bool,
    pub(crate) host: Authority,
    pub(crate) name: String,
}

impl FromStr for Repository {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The text is not repeated, since it may hold a password.
        let refuse = |why: &str, way_out: &str| {
            Error::new(format_args!("the registry {why}")).way_out(way_out)
        };
        let form = "write it like oci://registry.example/layers, or oci+http:// without TLS";
        let text = text.trim().to_ascii_lowercase();
        let (has_tls, rest) = match text.split_once("://") {
            Some(("oci", rest)) => (true, rest),
            Some(("oci+http", rest)) => (false, rest),
            _ => return Err(refuse("is not an oci:// URL", form)),
        };
        let (host, name) = rest.trim_end_matches('/').split_once('/').unwrap_or((rest, ""));
        if host.contains('@') {
            return Err(refuse(
                "has a user in its URL",
                "sign in with docker login or podman login",
            ));
        }
        let host = host.parse().map_err(|_| refuse("has no valid host", form))?;
        if name.len() > 255 || !name.split('/').all(is_component) {
            return Err(refuse("needs a repository's name after its host, with no tag", form));
        }
        Ok(Self { has_tls, host, name: name.into() })
    }
}

fn is_component(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|it| is_plain(it) || "._-".contains(it))
}

impl fmt::Display for Repository {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.has_tls { "oci" } else { "oci+http" };
        write!(formatter, "{scheme}://{}/{}", self.host, self.name)
    }
}

impl Repository {
    /// The start of each of its URLs.
    pub(crate) fn origin(&self) -> String {
        let host = if self.is_docker_hub() { "registry-1.docker.io" } else { self.host.as_str() };
        format!("{}://{host}", if self.has_tls { "https" } else { "http" })
    }

    pub(crate) fn is_docker_hub(&self) -> bool {
        self.host == "docker.io"
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_url_is_read_as_typed_or_refused_without_its_password() {
        let read = |text: &str| text.parse::<Repository>().map(|it| it.to_string());
        assert_eq!(
            read(" OCI+http://[::1]:5000/Farm/layers/ ").unwrap(),
            "oci+http://[::1]:5000/farm/layers"
        );
        for text in [
            "https://h/n",
            "oci://h",
            "oci://h/n:tag",
            "oci://h/../n",
            "oci:///n",
            "oci://u:secret@h/n",
        ] {
            assert!(!read(text).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_accepted_is_written_back(text in "oci(\\+http)?://[a1.:@\\[\\] ]{0,4}(/[a1._?é-]{0,3}){0,2}") {
            if let Ok(repository) = text.parse::<Repository>() {
                prop_assert_eq!(repository.to_string().parse(), Ok(repository));
            }
        }
    }
}
