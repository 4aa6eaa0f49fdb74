//! What docker and podman know of a registry: its user's credentials, and whose certificate to trust.

use std::path::{Path, PathBuf};

use docker_credential::{
    CredentialRetrievalError as Failure, DockerCredential, get_credential_from_reader,
};
use unladen_host::{Error, Result};
use ureq::tls::{Certificate, RootCerts};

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
    let host = repository.host.as_str();
    let server = if repository.is_docker_hub() { "https://index.docker.io/v1/" } else { host };
    for path in files.into_iter().flatten() {
        let Ok(bytes) = std::fs::read(&path) else { continue };
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        match get_credential_from_reader(text.as_bytes(), server) {
            Ok(found) => return Ok(Some(found)),
            // A helper fails for a registry that it does not know, too.
            Err(Failure::NoCredentialConfigured | Failure::HelperFailure { .. }) => {}
            Err(cause) => {
                return Err(Error::new(format_args!("cannot use {}: {cause}", path.display()))
                    .way_out("sign in again with docker login or podman login"));
            }
        }
    }
    Ok(None)
}

/// The system's authorities, and those that are set for this registry alone.
pub(crate) fn authorities(repository: &Repository) -> RootCerts {
    let mut certificates = rustls_native_certs::load_native_certs().certs;
    let places = ["/etc/docker/certs.d", "/etc/containers/certs.d"].map(PathBuf::from);
    for place in places.into_iter().chain(in_home(".config/containers/certs.d")) {
        let files =
            std::fs::read_dir(place.join(repository.host.as_str())).into_iter().flatten().flatten();
        for path in files
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|it| it == "crt"))
        {
            certificates.extend(
                rustls_native_certs::load_certs_from_paths(Some(Path::new(&path)), None).certs,
            );
        }
    }
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}
