//! The two documents that make a file an image, which every registry and tool accepts.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

pub(crate) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Blob {
    pub digest: String,
    pub size: u64,
}

/// An image whose one layer is a tar archive, compressed with zstd.
#[derive(Debug)]
pub struct Image {
    pub archive: Blob,
    pub annotations: BTreeMap<String, String>,
}

impl Image {
    /// `None` if it is some other kind of image.
    pub(crate) fn parse(manifest: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Manifest {
            layers: [Blob; 1],
            annotations: BTreeMap<String, String>,
        }
        let Manifest { layers: [archive], annotations } = serde_json::from_slice(manifest).ok()?;
        // It becomes part of a URL.
        let digits = archive.digest.strip_prefix("sha256:")?;
        let is_digest = digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        is_digest.then_some(Self { archive, annotations })
    }

    pub(crate) fn manifest(&self, config: &Blob) -> String {
        let descriptor = |kind: &str, blob: &Blob| json!({"mediaType": kind, "digest": blob.digest, "size": blob.size});
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": descriptor("application/vnd.oci.image.config.v1+json", config),
            "layers": [descriptor("application/vnd.oci.image.layer.v1.tar+zstd", &self.archive)],
            "annotations": self.annotations,
        });
        manifest.to_string()
    }

    pub(crate) fn config(&self, uncompressed: &Blob) -> String {
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "created": self.annotations.get("org.opencontainers.image.created"),
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": [uncompressed.digest]},
        });
        config.to_string()
    }
}
