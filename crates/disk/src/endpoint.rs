//! Where a server listens, and the URIs that say so.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use unladen_nbd::Tls;

use crate::config::Access;
use crate::uri::Uri;

pub const NBD_PORT: u16 = 10809;
const URI_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Unix(PathBuf),
    Tcp { host: String, port: u16 },
}

impl Endpoint {
    /// Where a URI, a socket's path or a port leads. A host's name is not kept.
    pub fn locate(text: &str) -> Option<Self> {
        let endpoint = match text.parse() {
            Ok(port) => Self::Tcp { host: String::new(), port },
            Err(_) if text.contains("://") => text.parse::<Uri>().ok()?.endpoint,
            Err(_) if text.contains(':') && !text.contains('/') => {
                format!("nbd://{text}").parse::<Uri>().ok()?.endpoint
            }
            Err(_) => Self::Unix(text.into()),
        };
        Some(match endpoint {
            Self::Tcp { port, .. } => Self::Tcp { host: String::new(), port },
            Self::Unix(path) => Self::Unix(path.canonicalize().unwrap_or(path)),
        })
    }

    pub fn uri(&self, requires_tls: bool, export: &str) -> String {
        let escaped = |bytes| percent_encode(bytes, URI_ESCAPED);
        let scheme = if requires_tls { "nbds" } else { "nbd" };
        let export = escaped(export.as_bytes());
        match self {
            Self::Unix(path) => {
                format!("{scheme}+unix:///{export}?socket={}", escaped(path.as_os_str().as_bytes()))
            }
            Self::Tcp { host, port } if host.contains(':') => {
                format!("{scheme}://[{host}]:{port}/{export}")
            }
            Self::Tcp { host, port } => format!("{scheme}://{host}:{port}/{export}"),
        }
    }

    /// Adds where a client on this host finds the certificates.
    pub fn local_uri(&self, access: &Access, export: &str) -> String {
        let uri = self.uri(access.tls() == Tls::Required, export);
        let directory = access.tls_certificates.as_ref().filter(|_| access.tls() == Tls::Required);
        let Some(directory) = directory.and_then(|path| std::path::absolute(path).ok()) else {
            return uri;
        };
        let separator = if matches!(self, Self::Unix(_)) { '&' } else { '?' };
        let directory = percent_encode(directory.as_os_str().as_bytes(), URI_ESCAPED);
        format!("{uri}{separator}tls-certificates={directory}")
    }
}
