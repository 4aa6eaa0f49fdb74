//! Where a server listens, and the URIs that say so.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

pub const NBD_PORT: u16 = 10809;
const URI_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Unix(PathBuf),
    Tcp { host: String, port: u16 },
}

impl Endpoint {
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

    /// Like [`uri`](Self::uri), and adds where a client on this host finds any `certificates`.
    pub fn local_uri(
        &self,
        requires_tls: bool,
        certificates: Option<&Path>,
        export: &str,
    ) -> String {
        let uri = self.uri(requires_tls, export);
        let directory = certificates.filter(|_| requires_tls);
        let Some(directory) = directory.and_then(|path| std::path::absolute(path).ok()) else {
            return uri;
        };
        let separator = if matches!(self, Self::Unix(_)) { '&' } else { '?' };
        let directory = percent_encode(directory.as_os_str().as_bytes(), URI_ESCAPED);
        format!("{uri}{separator}tls-certificates={directory}")
    }
}
