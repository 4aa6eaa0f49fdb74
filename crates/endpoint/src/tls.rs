//! TLS from a directory of certificates, laid out as for nbdkit and libnbd.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{CipherSuite, ClientConfig, RootCertStore, ServerConfig};
use unladen_host::{Context, Error, Result};

use crate::certificates::{AUTHORITY_CERTIFICATE, read_pem};

const WAY_OUT: &str = "on the server run `unladen disk certs DIR`, and give DIR as tls-certificates; \
    on a client, give a copy of the server's DIR/clients/NAME";

/// With `verifies_peer`, a client must show a certificate.
pub fn for_server(
    directory: Option<&Path>,
    verifies_peer: bool,
    notice: impl Fn(&str),
) -> Result<Arc<ServerConfig>> {
    let directory = directory.map_or_else(|| default_directory("nbdkit"), Path::to_owned);
    let attempt = format!("cannot use the certificates in {}", directory.display());
    let mut provider = CryptoProvider::clone(&provider());
    // Clients spend most of their time in the cipher, and this one has the fewest rounds.
    provider.cipher_suites.sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    let provider = Arc::new(provider);
    let verifier = if verifies_peer {
        let authorities = authorities(&directory)?;
        let revocations: Vec<CertificateRevocationListDer> = match "ca-crl.pem" {
            name if directory.join(name).symlink_metadata().is_ok() => load(&directory, name)?,
            _ => Vec::new(),
        };
        WebPkiClientVerifier::builder_with_provider(authorities.into(), provider.clone())
            .with_crls(revocations)
            .allow_unknown_revocation_status()
            .build()
            .context(&attempt)?
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let chain: Vec<CertificateDer> = load(&directory, "server-cert.pem")?;
    if x509_parser::parse_x509_certificate(&chain[0])
        .is_ok_and(|(_, own)| !own.validity().is_valid())
    {
        notice("server-cert.pem has expired or is not yet valid, so clients will reject it");
    }
    let key = load::<PrivateKeyDer>(&directory, "server-key.pem")?.remove(0);
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .context(&attempt)?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)
        .advise(attempt, "check that server-key.pem is the key of server-cert.pem")?;
    // Ours start with AES-GCM. GnuTLS's may start with ChaCha20, which is several times slower.
    config.ignore_client_order = true;
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(Arc::new(config))
}

/// The client shows a certificate if the directory has one.
pub fn for_client(directory: Option<&Path>) -> Result<Arc<ClientConfig>> {
    let directory = directory.map_or_else(|| default_directory("libnbd"), Path::to_owned);
    let attempt = format!("cannot use the certificates in {}", directory.display());
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .context(&attempt)?
        .with_root_certificates(authorities(&directory)?);
    if !directory.join("client-cert.pem").exists() {
        return Ok(Arc::new(builder.with_no_client_auth()));
    }
    let key = load::<PrivateKeyDer>(&directory, "client-key.pem")?.remove(0);
    let config = builder.with_client_auth_cert(load(&directory, "client-cert.pem")?, key);
    config.map(Arc::new).context(attempt)
}

/// What a client's user can do about a failed handshake.
pub fn way_out(error: &rustls::Error) -> Option<&'static str> {
    use rustls::AlertDescription::{BadCertificate, CertificateRequired, DecryptError, UnknownCA};
    use rustls::CertificateError::{BadSignature, NotValidForNameContext, UnknownIssuer};
    use rustls::Error::{AlertReceived, InvalidCertificate};
    match error {
        InvalidCertificate(BadSignature | UnknownIssuer) => {
            Some("ca-cert.pem is not this server's authority, so copy the server's own")
        }
        InvalidCertificate(NotValidForNameContext { .. }) => {
            Some("use one of those names, in the URI or as tls-hostname")
        }
        AlertReceived(CertificateRequired | BadCertificate | DecryptError | UnknownCA) => Some(
            "the server wants a client-cert.pem and client-key.pem from its own authority, which \
             `unladen disk certs DIR --client NAME` makes there",
        ),
        _ => None,
    }
}

/// aws-lc has the post-quantum key exchange that ring lacks, but slows the start of every job.
#[allow(deprecated)]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn authorities(directory: &Path) -> Result<RootCertStore> {
    let mut authorities = RootCertStore::empty();
    for certificate in load::<CertificateDer>(directory, AUTHORITY_CERTIFICATE)? {
        let attempt = format_args!("cannot use the authority in {}", directory.display());
        authorities.add(certificate).context(attempt)?;
    }
    Ok(authorities)
}

/// Where that program looks.
fn default_directory(program: &str) -> PathBuf {
    let user = rustix::process::geteuid();
    // Not std's way, whose look-up is not safe in a static program.
    let listed = || Some(unladen_sys::users::Account::by_id(user.as_raw()).ok()??.home);
    let home = || std::env::var_os("HOME").filter(|home| !home.is_empty()).or_else(listed);
    let Some(home) = (!user.is_root()).then(home).flatten().map(PathBuf::from) else {
        return Path::new("/etc/pki").join(program);
    };
    let [first, second] = [".pki", ".config/pki"].map(|parent| home.join(parent).join(program));
    if first.exists() { first } else { second }
}

/// At least one.
fn load<T: PemObject>(directory: &Path, name: &str) -> Result<Vec<T>> {
    let path = directory.join(name);
    let attempt = format!("cannot read {}", path.display());
    let text = match read_pem(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err(error).advise(&attempt, WAY_OUT)
        }
        text => text.context(&attempt),
    }?;
    let items: Result<Vec<T>, _> = T::pem_slice_iter(text.as_bytes()).collect();
    match items.advise(&attempt, WAY_OUT)? {
        none if none.is_empty() => Err(Error::new(format!(
            "{attempt}: it has no unencrypted PEM section of the right kind; {WAY_OUT}"
        ))),
        items => Ok(items),
    }
}
