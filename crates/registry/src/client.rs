//! The calls of the OCI distribution specification that are needed.

use std::io::Read;

use unladen_host::{Context, Error, Result, refuse_if};
use ureq::SendBody;
use ureq::http::{StatusCode, header};

use crate::digest::{Sha256, Verified};
use crate::image::{Blob, Image, MANIFEST_TYPE};
use crate::repository::Repository;
use crate::session::{Session, accepted, document, request};

/// It may start threads, after which the process cannot fork.
pub struct Client(Session);

impl Client {
    pub fn for_pulling(repository: &Repository) -> Result<Self> {
        Session::new(repository, "pull").map(Self)
    }

    pub fn for_pushing(repository: &Repository) -> Result<Self> {
        Session::new(repository, "pull,push").map(Self)
    }

    pub fn find(&mut self, tag: &str) -> Result<Option<Image>> {
        let url = self.0.url(&format!("manifests/{tag}"));
        let response =
            self.0.ask(|| request("GET", &url).header(header::ACCEPT, MANIFEST_TYPE), b"")?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let claimed = response.headers().get("docker-content-digest").cloned();
        let manifest = document(accepted(response)?)?;
        let is_altered = claimed.is_some_and(|it| {
            it.as_bytes().starts_with(b"sha256:") && it != blob_of(&manifest).digest
        });
        refuse_if(is_altered, "its manifest does not match its digest")?;
        Image::parse(&manifest)
            .map(Some)
            .ok_or_else(|| Error::new("it has another kind of image under this tag"))
    }

    /// The reader fails unless what it gives is exactly this blob.
    pub fn download(&mut self, blob: &Blob) -> Result<impl Read + Send + use<>> {
        let url = self.0.url(&format!("blobs/{}", blob.digest));
        let input = accepted(self.0.ask(|| request("GET", &url), b"")?)?.into_body().into_reader();
        Ok(Verified { input, expected: blob.clone(), seen: Sha256::default() })
    }

    /// `uncompressed` describes the tar archive in `archive`.
    pub fn upload(
        &mut self,
        tag: &str,
        image: &Image,
        archive: &mut dyn Read,
        uncompressed: &Blob,
    ) -> Result<()> {
        let config = image.config(uncompressed);
        let config_blob = blob_of(config.as_bytes());
        self.upload_blob(&image.archive, archive)?;
        self.upload_blob(&config_blob, &mut config.as_bytes())?;
        let url = self.0.url(&format!("manifests/{tag}"));
        let put = || request("PUT", &url).header(header::CONTENT_TYPE, MANIFEST_TYPE);
        accepted(self.0.ask(put, image.manifest(&config_blob).as_bytes())?).map(drop)
    }

    fn upload_blob(&mut self, blob: &Blob, data: &mut dyn Read) -> Result<()> {
        let url = self.0.url("blobs/uploads/");
        let started = accepted(self.0.ask(|| request("POST", &url), b"")?)?;
        let place = started.headers().get(header::LOCATION).and_then(|place| place.to_str().ok());
        let place = place.ok_or("it named no place").context("cannot start the upload")?;
        let origin =
            if place.starts_with('/') { self.0.repository.origin() } else { String::new() };
        let separator = if place.contains('?') { '&' } else { '?' };
        let put = request("PUT", &format!("{origin}{place}{separator}digest={}", blob.digest))
            .header(header::CONTENT_TYPE, "application/octet-stream")
            .header(header::CONTENT_LENGTH, blob.size);
        accepted(self.0.send(put, SendBody::from_reader(data))?).map(drop)
    }
}

fn blob_of(bytes: &[u8]) -> Blob {
    let mut digest = Sha256::default();
    digest.update(bytes);
    digest.blob()
}
