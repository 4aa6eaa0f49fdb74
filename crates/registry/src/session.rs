//! Requests to one repository, signing in when it asks.

use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::DockerCredential;
use http_auth::ChallengeRef;
use unladen_host::{Context, Error, Result};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Request, Response, StatusCode, header, request};
use ureq::tls::TlsConfig;
use ureq::{Agent, AsSendBody, Body};

use crate::credentials;
use crate::repository::Repository;

/// A caller that cannot wait so long keeps its own time.
const SILENCE: Duration = Duration::from_secs(60);
/// Of a manifest, a token or an error's description.
const MOST_DOCUMENT_BYTES: u64 = 1 << 20;

pub(crate) struct Session {
    agent: Agent,
    pub repository: Repository,
    /// `pull`, or `pull,push`.
    actions: &'static str,
    authorization: Option<String>,
}

impl Session {
    pub fn new(repository: &Repository, actions: &'static str) -> Result<Self> {
        unladen_sys::network::prepare_to_resolve();
        // Even a plain registry may send us on to a store that has TLS.
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(unladen_endpoint::tls::provider())
            .client_cert(credentials::identity(repository)?)
            .root_certs(credentials::authorities(repository));
        let host = repository.host.host().trim_matches(['[', ']']);
        let is_local =
            host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(repository.has_tls)
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .timeout_connect(Some(SILENCE))
            .timeout_per_read(Some(SILENCE))
            .timeout_per_write(Some(SILENCE))
            .user_agent(concat!("unladen/", env!("CARGO_PKG_VERSION")));
        Ok(Self {
            agent: config.build().into(),
            repository: repository.clone(),
            actions,
            authorization: None,
        })
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/v2/{}/{path}", self.repository.origin(), self.repository.name)
    }

    /// Sends a request, and again if the registry wants us to sign in first.
    pub fn ask(
        &mut self,
        request: impl Fn() -> request::Builder,
        body: &[u8],
    ) -> Result<Response<Body>> {
        let send = |session: &Self| match request() {
            plain if plain.method_ref().is_some_and(|it| it.is_safe()) => session.send(plain, ()),
            other => session.send(other, body),
        };
        let response = send(self)?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let challenges = response.headers().get_all(header::WWW_AUTHENTICATE).into_iter();
        let mut challenges = challenges
            .filter_map(|it| http_auth::parse_challenges(it.to_str().ok()?).ok())
            .flatten();
        let is_known =
            |it: &ChallengeRef<'_>| ["basic", "bearer"].contains(&&*it.scheme.to_ascii_lowercase());
        self.authorization =
            challenges.find(is_known).map(|it| self.answer(&it)).transpose()?.flatten();
        send(self)
    }

    /// Sends a request once. Credentials go to the registry's own address alone.
    pub fn send(
        &self,
        mut request: request::Builder,
        body: impl AsSendBody,
    ) -> Result<Response<Body>> {
        let origin = format!("{}/", self.repository.origin());
        let is_ours = request.uri_ref().is_some_and(|uri| uri.to_string().starts_with(&origin));
        if let Some(value) = self.authorization.as_ref().filter(|_| is_ours) {
            request = request.header(header::AUTHORIZATION, value);
        }
        self.agent.run(request.body(body).context("it named an invalid address")?).map_err(failure)
    }

    fn answer(&self, challenge: &ChallengeRef<'_>) -> Result<Option<String>> {
        let credential = credentials::find(&self.repository)?;
        let basic = match &credential {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
            }
            _ => None,
        };
        if challenge.scheme.eq_ignore_ascii_case("basic") {
            return Ok(basic);
        }
        let parameter = |wanted: &str| {
            let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        let realm = parameter("realm");
        let service = parameter("service");
        let scope = format!("repository:{}:{}", self.repository.name, self.actions);
        let wanted = [("service", &service[..]), ("scope", &scope)];
        let response = match (&credential, basic) {
            (Some(DockerCredential::IdentityToken(token)), _) => {
                let grant = [
                    ("grant_type", "refresh_token"),
                    ("client_id", "unladen"),
                    ("refresh_token", token),
                ];
                self.agent.post(realm).send_form(wanted.into_iter().chain(grant))
            }
            (_, Some(basic)) => self
                .agent
                .get(realm)
                .query_pairs(wanted)
                .header(header::AUTHORIZATION, basic)
                .call(),
            _ => self.agent.get(realm).query_pairs(wanted).call(),
        };
        let granted: serde_json::Value =
            serde_json::from_slice(&document(accepted(response.map_err(failure)?)?)?)
                .context("cannot read its token")?;
        Ok(granted["token"]
            .as_str()
            .or(granted["access_token"].as_str())
            .map(|token| format!("Bearer {token}")))
    }
}

pub(crate) fn request(method: &str, url: &str) -> request::Builder {
    Request::builder().method(method).uri(url)
}

fn failure(error: ureq::Error) -> Error {
    let error = error.into_io();
    let is_tls = error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
    let failure = Error::new(unladen_sys::reason(&error));
    match is_tls {
        true => failure.way_out("put its authority in /etc/containers/certs.d/HOST/ca.crt and any client.cert and client.key beside that, or write oci+http:// if it has no TLS"),
        false => failure,
    }
}

/// Fails unless the status is one of success.
pub(crate) fn accepted(response: Response<Body>) -> Result<Response<Body>> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(Error::new(
            format_args!("it answered {status}"),
        )
        .way_out("sign in with docker login or podman login, as root if unladen runs under sudo")),
        status @ StatusCode::BAD_REQUEST => Err(Error::new(format_args!("it answered {status}"))
            .way_out("a registry with TLS needs oci://, and perhaps a client certificate")),
        status => Err(Error::new(format_args!("it answered {status}"))),
    }
}

pub(crate) fn document(response: Response<Body>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut body = response.into_body().into_reader().take(MOST_DOCUMENT_BYTES + 1);
    body.read_to_end(&mut bytes).context("cannot read its answer")?;
    unladen_host::refuse_if(body.limit() == 0, "its answer is over 1 MiB").map(|()| bytes)
}
