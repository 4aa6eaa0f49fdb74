//! What docker and podman know of a registry: its user's credentials, and whose certificate to trust.

use std::path::{Path, PathBuf};

use docker_credential::{
    CredentialRetrievalError as Failure, DockerCredential, get_credential_from_reader,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use unladen_host::{Context, Error, Result};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts};

use crate::repository::Repository;

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn in_home(path: &str) -> Option<PathBuf> {
    Some(variable("HOME")?.join(path))
}

/// From the first file that has any, in podman's order.
pub(crate) fn find(repository: &Repository) -> Result<Option<DockerCredential>> {
    let of_this_user =
        PathBuf::from(format!("/run/containers/{}", rustix::process::getuid().as_raw()));
    let runtime = variable("XDG_RUNTIME_DIR").map_or(of_this_user, |it| it.join("containers"));
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        Some(runtime.join("auth.json")),
        variable("XDG_CONFIG_HOME")
            .or(in_home(".config"))
            .map(|it| it.join("containers/auth.json")),
        variable("DOCKER_CONFIG").or(in_home(".docker")).map(|it| it.join("config.json")),
    ];
    let whole = format!("{}/{}", repository.host, repository.name);
    // podman can sign in to a part of a registry, and the nearest part counts.
    let parts =
        Path::new(&whole).ancestors().filter_map(Path::to_str).filter(|part| part.contains('/'));
    let host = repository.host.as_str();
    let server = if repository.is_docker_hub() { "https://index.docker.io/v1/" } else { host };
    for path in files.into_iter().flatten() {
        let Ok(bytes) = std::fs::read(&path) else { continue };
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        // Any other would only start a helper in vain.
        let parts = parts.clone().filter(|part| text.contains(&format!("\"{part}\"")));
        for place in parts.chain([server]) {
            match get_credential_from_reader(text.as_bytes(), place) {
                Ok(found) => return Ok(Some(found)),
                // A helper fails for a registry that it does not know, too.
                Err(Failure::NoCredentialConfigured | Failure::HelperFailure { .. }) => {}
                Err(cause) => {
                    return Err(Error::new(format_args!("cannot use {}: {cause}", path.display()))
                        .way_out("sign in again with docker login or podman login"));
                }
            }
        }
    }
    Ok(None)
}

/// The system's authorities, and those that are set for this registry alone.
pub(crate) fn authorities(repository: &Repository) -> RootCerts {
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    for path in certificate_files(repository, "crt") {
        certificates.extend(rustls_native_certs::load_certs_from_paths(Some(&path), None).certs);
    }
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}

/// Ours to show, from a `.cert` file and the `.key` beside it.
pub(crate) fn identity(repository: &Repository) -> Result<Option<ClientCert>> {
    let Some(path) = certificate_files(repository, "cert").next() else { return Ok(None) };
    let attempt = format!("cannot use {}", path.display());
    let way_out = "it must be X.509 version 3, in PEM, with its own .key beside it";
    let pem = std::fs::read(path.with_extension("key")).advise(&attempt, way_out)?;
    let chain = rustls_native_certs::load_certs_from_paths(Some(&path), None).certs;
    let ours = Vec::from_iter(chain.iter().map(|der| Certificate::from_der(der).to_owned()));
    // ureq panics at a pair that rustls refuses.
    let key = PrivateKeyDer::from_pem_slice(&pem).advise(&attempt, way_out)?;
    CertifiedKey::from_der(chain, key, &unladen_endpoint::tls::provider())
        .advise(&attempt, way_out)?;
    let key = PrivateKey::from_pem(&pem).advise(&attempt, way_out)?;
    Ok(Some(ClientCert::new_with_certs(&ours, key)))
}

fn certificate_files(repository: &Repository, extension: &str) -> impl Iterator<Item = PathBuf> {
    let places = ["/etc/docker/certs.d", "/etc/containers/certs.d"].map(PathBuf::from);
    let places = places.into_iter().chain(in_home(".config/containers/certs.d"));
    let files = places.flat_map(|place| std::fs::read_dir(place.join(repository.host.as_str())));
    let paths = files.flatten().flatten().map(|file| file.path());
    paths.filter(move |path| path.extension().is_some_and(|it| it == extension))
}
