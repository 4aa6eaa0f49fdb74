//! Making a certificate authority, and certificates for a server and its clients.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::client::verify_server_name;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::ParsedCertificate;
use time::{Duration, OffsetDateTime};
use unladen_host::{Context, Error, Result, refuse_if};

pub const AUTHORITY_CERTIFICATE: &str = "ca-cert.pem";
const VALID_FOR: Duration = Duration::days(3653);
const LONGEST_FILE: u64 = 16 << 20;
const LONGEST_CLIENT_NAME: usize = 64;

/// Fills `directory` with what nbdkit, libnbd and qemu expect there: an authority, a certificate for
/// a server known as `hosts` or as this host, and one for a client. Each of `clients` gets a
/// directory of its own under `clients/`.
///
/// Nothing that exists is replaced, so a later call adds clients. Gives the files that it made.
pub fn make_certificates(
    directory: &Path,
    hosts: &[String],
    clients: &[String],
) -> Result<Vec<PathBuf>> {
    clients.iter().try_for_each(|name| check_client_name(name))?;
    let server = server_parameters(hosts)?;
    if has_pair(directory, "server")? && !hosts.iter().all(|host| is_certified(directory, host)) {
        return Err(Error::new(format!(
            "{} has a server's certificate already; for other hosts, move server-cert.pem and \
             server-key.pem away first",
            directory.display()
        )));
    }
    let mut files = Files::default();
    if !has_pair(directory, "ca")? {
        refuse_if(
            has_pair(directory, "server")? || has_pair(directory, "client")?,
            format_args!(
                "{} has certificates but not their authority; choose a new directory",
                directory.display()
            ),
        )?;
        let key = KeyPair::generate().context("cannot make a key")?;
        let certificate = authority_parameters().self_signed(&key).context("cannot sign")?;
        files.write_pair(directory, "ca", &certificate.pem(), &key)?;
    }
    let (authority, issuer) = load_authority(directory)?;
    let issue = |files: &mut Files, directory: &Path, role, parameters: CertificateParams| {
        if has_pair(directory, role)? {
            return Ok(());
        }
        let key = KeyPair::generate().context("cannot make a key")?;
        let certificate = parameters.signed_by(&key, &issuer).context("cannot sign")?;
        files.write_pair(directory, role, &certificate.pem(), &key)
    };
    issue(&mut files, directory, "server", server)?;
    let client = |name| end_entity_parameters(name, ExtendedKeyUsagePurpose::ClientAuth);
    issue(&mut files, directory, "client", client("client"))?;
    for name in clients {
        let own = directory.join("clients").join(name);
        issue(&mut files, &own, "client", client(name))?;
        if !own.join(AUTHORITY_CERTIFICATE).exists() {
            files.write(own.join(AUTHORITY_CERTIFICATE), &authority, 0o644)?;
        }
    }
    Ok(files.0)
}

/// As it may have been saved: with a byte-order mark, or with notes in any encoding around it.
pub fn read_pem(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LONGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LONGEST_FILE {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    // Files that were joined into one can each have brought a byte-order mark.
    Ok(encoding_rs::UTF_8
        .decode(&bytes)
        .0
        .split(['\r', '\n', '\u{feff}'])
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect())
}

fn is_certified(directory: &Path, host: &str) -> bool {
    let check = || {
        let pem = read_pem(&pair(directory, "server")[0]).ok()?;
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
        let parsed = ParsedCertificate::try_from(&certificate).ok()?;
        verify_server_name(&parsed, &host.try_into().ok()?).ok()
    };
    check().is_some()
}

fn check_client_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._@-".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    refuse_if(
        !starts_well || !name.chars().all(is_plain) || name.len() > LONGEST_CLIENT_NAME,
        format_args!("{name:?} cannot name a client; use up to 64 letters, digits and . _ @ -"),
    )
}

fn has_pair(directory: &Path, role: &str) -> Result<bool> {
    let [certificate, key] = pair(directory, role);
    match [&certificate, &key].map(|path| path.symlink_metadata().is_ok()) {
        [true, false] => Err(Error::new(format!(
            "{} is missing; restore it, or choose a new directory",
            key.display()
        ))),
        [false, true] => {
            Err(Error::new(format!("{} has no certificate; move it away first", key.display())))
        }
        [has_both, _] => Ok(has_both),
    }
}

fn pair(directory: &Path, role: &str) -> [PathBuf; 2] {
    ["cert", "key"].map(|part| directory.join(format!("{role}-{part}.pem")))
}

/// Its certificate as PEM, and the means to sign with it.
fn load_authority(directory: &Path) -> Result<(String, Issuer<'static, KeyPair>)> {
    let attempt = format!("cannot sign with the authority in {}", directory.display());
    let [certificate, key] = pair(directory, "ca").map(|path| read_pem(&path).context(&attempt));
    let certificate = certificate?;
    let key = KeyPair::from_pem(&key?).advise(
        &attempt,
        "convert ca-key.pem with `openssl pkcs8 -topk8 -nocrypt -in ca-key.pem`",
    )?;
    let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).context(&attempt)?;
    refuse_if(
        pem.parse_x509().context(&attempt)?.public_key().raw != key.subject_public_key_info(),
        format_args!("{attempt}: ca-key.pem is not the key of ca-cert.pem"),
    )?;
    let issuer = Issuer::from_ca_cert_pem(&certificate, key).context(attempt)?;
    Ok((certificate, issuer))
}

fn parameters(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    let now = OffsetDateTime::now_utc();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    // Another host's clock may be behind.
    (parameters.not_before, parameters.not_after) = (now - Duration::DAY, now + VALID_FOR);
    parameters
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = parameters("unladen disk authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    parameters
}

fn end_entity_parameters(name: &str, purpose: ExtendedKeyUsagePurpose) -> CertificateParams {
    let mut parameters = parameters(name);
    parameters.is_ca = IsCa::ExplicitNoCa;
    // Before version 10, qemu insists on the second, though TLS does not use it.
    parameters.key_usages =
        vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
    parameters.extended_key_usages = vec![purpose];
    parameters.use_authority_key_identifier_extension = true;
    parameters
}

fn server_parameters(hosts: &[String]) -> Result<CertificateParams> {
    let is_host = |host: &str| rustls::pki_types::ServerName::try_from(host).is_ok();
    if let Some(host) = hosts.iter().find(|host| !is_host(host)) {
        return Err(Error::new(format!("{host:?} is neither a host name nor an address")));
    }
    let this_host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut names =
        if hosts.is_empty() && is_host(&this_host) { vec![this_host] } else { hosts.to_vec() };
    names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
    let mut parameters = end_entity_parameters(&names[0], ExtendedKeyUsagePurpose::ServerAuth);
    parameters.subject_alt_names =
        CertificateParams::new(names).context("cannot name the server")?.subject_alt_names;
    Ok(parameters)
}

/// Those made so far.
#[derive(Default)]
struct Files(Vec<PathBuf>);

impl Files {
    fn write_pair(
        &mut self,
        directory: &Path,
        role: &str,
        certificate: &str,
        key: &KeyPair,
    ) -> Result<()> {
        fs::create_dir_all(directory)
            .context(format_args!("cannot make {}", directory.display()))?;
        let [certificate_path, key_path] = pair(directory, role);
        self.write(key_path, &key.serialize_pem(), 0o600)?;
        self.write(certificate_path, certificate, 0o644)
    }

    fn write(&mut self, path: PathBuf, text: &str, mode: u32) -> Result<()> {
        let attempt = format!("cannot write {}", path.display());
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&path)
            .context(&attempt)?;
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        written.inspect_err(|_| drop(fs::remove_file(&path))).context(attempt)?;
        self.0.push(path);
        Ok(())
    }
}
