//! Reading NBD's standard URIs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use unladen_host::{Context, Error, Result};
use unladen_nbd::LONGEST_STRING;

use crate::endpoint::{Endpoint, NBD_PORT};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uri {
    /// A path that starts with NUL is an abstract socket's name.
    pub endpoint: Endpoint,
    pub export: String,
    pub requires_tls: bool,
    pub tls_certificates: Option<PathBuf>,
    pub tls_hostname: Option<String>,
}

impl Uri {
    /// Without the export's name, which may be a secret.
    pub fn server(&self) -> String {
        self.endpoint.uri(self.requires_tls, "")
    }

    /// The same, wherever the working directory is later.
    pub fn anchored(mut self) -> Result<Self> {
        if let Endpoint::Unix(path) = &mut self.endpoint
            && !path.as_os_str().as_encoded_bytes().starts_with(&[0])
        {
            *path = std::path::absolute(&path).context("cannot find the socket's directory")?;
        }
        Ok(self)
    }
}

impl FromStr for Uri {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        read(text.trim()).map_err(|fault| {
            Error::new(format!(
                "cannot use the URI {text:?}: {fault}; write it like nbd://HOST:PORT/NAME or \
                 nbd+unix:///NAME?socket=PATH, with nbds for TLS"
            ))
        })
    }
}

fn read(text: &str) -> Result<Uri, String> {
    let (scheme, rest) = text.split_once("://").ok_or("it has no scheme")?;
    let (requires_tls, is_unix) = match scheme.to_ascii_lowercase().as_str() {
        "nbd" => (false, false),
        "nbds" => (true, false),
        "nbd+unix" => (false, true),
        "nbds+unix" => (true, true),
        _ => return Err(format!("the scheme {scheme} is not supported")),
    };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, export) = place.split_once('/').unwrap_or((place, ""));
    let (host, port) = host_and_port(authority)?;
    let export = decoded(export)?;
    if export.len() > LONGEST_STRING || export.contains('\0') {
        return Err("an export's name has at most 4096 bytes, and no NUL".into());
    }
    let mut socket = None;
    let mut tls_certificates = None;
    let mut tls_hostname = None;
    for parameter in query.split(['&', ';']).filter(|parameter| !parameter.is_empty()) {
        let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let path = || Some(OsString::from_vec(percent_decode_str(value).collect()).into());
        match (key, value) {
            ("socket", _) if is_unix && !value.is_empty() => socket = path(),
            ("tls-certificates", _) => tls_certificates = path(),
            ("tls-hostname", _) => tls_hostname = Some(decoded(value)?),
            ("tls-type", "x509") | ("tls-verify-peer", "1" | "true") => {}
            _ => return Err(format!("{parameter} is not supported")),
        }
    }
    let endpoint = match is_unix {
        true => Endpoint::Unix(socket.ok_or("it names no socket")?),
        false => Endpoint::Tcp { host: host.clone(), port },
    };
    let tls_hostname = tls_hostname.or(Some(host).filter(|_| is_unix));
    Ok(Uri { endpoint, export, requires_tls, tls_certificates, tls_hostname })
}

fn host_and_port(authority: &str) -> Result<(String, u16), String> {
    let authority = authority.rsplit('@').next().unwrap_or(authority);
    let (host, port) = match authority.strip_prefix('[') {
        Some(rest) => rest.split_once(']').ok_or("its [ is not closed")?,
        None => authority.split_at(authority.find(':').unwrap_or(authority.len())),
    };
    let port = match port {
        "" | ":" => Some(NBD_PORT),
        _ => port.strip_prefix(':').and_then(|number| number.parse().ok()),
    };
    let host =
        if host.is_empty() { "localhost".into() } else { decoded(host)?.to_ascii_lowercase() };
    Ok((host, port.ok_or("its port is not a number below 65536")?))
}

fn decoded(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| format!("{text} is not UTF-8"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_form_gives_its_server_and_its_export() {
        for (text, server, export) in [
            ("nbd://example.com", "nbd://example.com:10809/", ""),
            (" NBD://Example.com:99//disk\r\n", "nbd://example.com:99/", "/disk"),
            ("nbds://me@[::1]/a%20b?tls-type=x509", "nbds://[::1]:10809/", "a b"),
            ("nbd+unix:///disk?socket=a%3Fb", "nbd+unix:///?socket=a%3Fb", "disk"),
            ("nbds+unix://?socket=%00s&tls-hostname=h", "nbds+unix:///?socket=%00s", ""),
        ] {
            let uri: Uri = text.parse().unwrap();
            assert_eq!((uri.server().as_str(), uri.export.as_str()), (server, export));
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, named) in [
            ("host:10809", "no scheme"),
            ("nbd+vsock://1", "nbd+vsock"),
            ("nbd://h:99999", "port"),
            ("nbd://::1", "port"),
            ("nbd+unix:///disk", "no socket"),
            ("nbd://h?socket=s", "socket=s"),
            ("nbds://h?tls-verify-peer=0", "tls-verify-peer=0"),
            ("nbd://h/%ff", "UTF-8"),
        ] {
            assert!(read(text).unwrap_err().contains(named), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_a_server_writes_is_read_back(path in "[^\0]{1,20}", export in "[^\0]{0,20}", tls: bool) {
            let endpoint = Endpoint::Unix(path.into());
            let uri = read(&endpoint.uri(tls, &export)).unwrap();
            prop_assert_eq!((uri.endpoint, uri.export, uri.requires_tls), (endpoint, export, tls));
        }

        #[test]
        fn any_text_is_refused_or_names_a_host(text in "nbds?://[]\\[:/@?&=%a0é]{0,12}") {
            if let Ok(Uri { endpoint, .. }) = read(&text) {
                let is_named = matches!(endpoint, Endpoint::Tcp { host, .. } if !host.is_empty());
                prop_assert!(is_named);
            }
        }
    }
}
