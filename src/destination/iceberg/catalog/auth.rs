//! Proving to a REST catalog who we are.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use reqwest::{Client, Method, Request};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{LocalPath, Secret};
use crate::net::{Endpoint, http};

const MAX_TOKEN_REPLY_BYTES: usize = 1 << 20;
/// How long before their end AWS credentials are fetched again.
const AWS_MARGIN: Duration = Duration::from_secs(300);

/// The OAuth2 client credentials flow.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct OAuth2 {
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub client_secret_file: Option<LocalPath>,
    /// By default the catalog's own `/v1/oauth/tokens`.
    pub token_url: Option<Endpoint>,
    /// By default `catalog`.
    pub scope: Option<String>,
}

/// AWS Signature Version 4, with credentials from the standard AWS chain.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct SigV4 {
    /// The signing name: `glue`, `s3tables`, or `execute-api` behind API Gateway. By default the host name tells.
    pub service: Option<String>,
    /// By default the region of the AWS environment.
    pub region: Option<String>,
}

pub enum Auth {
    None,
    /// The file is read for every request, because something else renews it.
    Token(Option<Secret>, Option<LocalPath>),
    OAuth2(Box<TokenSource>),
    SigV4(Signer),
}

impl Auth {
    /// Adds the proof to `request`. Returns the secret in it, to be kept out of errors that quote the server.
    pub async fn apply(&self, client: &Client, request: &mut Request) -> Result<Option<Secret>> {
        let token = match self {
            Auth::None => None,
            Auth::Token(inline, file) => Secret::resolve("token", inline.as_ref(), file.as_ref())?,
            Auth::OAuth2(source) => Some(source.token(client).await.context("cannot get an OAuth2 token")?),
            Auth::SigV4(signer) => return signer.sign(request).await.context("cannot sign the request with SigV4"),
        };
        if let Some(token) = &token {
            request.headers_mut().insert(AUTHORIZATION, sensitive(&format!("Bearer {}", token.expose()))?);
        }
        Ok(token)
    }

    pub fn is_bearer(&self) -> bool {
        matches!(self, Auth::Token(..) | Auth::OAuth2(_))
    }

    /// Drops credentials that the server refused. True if the next request will carry fresh ones.
    pub fn forget(&self) -> bool {
        match self {
            Auth::OAuth2(source) => source.token.lock().take().is_some(),
            Auth::SigV4(signer) => signer.identity.lock().take().is_some(),
            Auth::None | Auth::Token(..) => false,
        }
    }
}

fn sensitive(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text).context("the credentials hold characters that a header cannot")?;
    value.set_sensitive(true);
    Ok(value)
}

pub struct TokenSource {
    config: OAuth2,
    url: Endpoint,
    /// With the time to renew it, if the server gave one.
    token: Mutex<Option<(Secret, Option<Instant>)>>,
}

impl TokenSource {
    pub fn new(config: &OAuth2, catalog: &Endpoint) -> Result<Self> {
        ensure!(
            config.client_secret.is_some() != config.client_secret_file.is_some(),
            "oauth2 needs one of `client_secret` and `client_secret_file`"
        );
        let url = config.token_url.clone().unwrap_or_else(|| catalog.join(["v1", "oauth", "tokens"]));
        Ok(TokenSource { config: config.clone(), url, token: Mutex::new(None) })
    }

    async fn token(&self, client: &Client) -> Result<Secret> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: Secret,
            expires_in: Option<serde_json::Value>,
        }

        if let Some((token, _)) = self.token.lock().clone().filter(|(_, end)| end.is_none_or(|t| Instant::now() < t)) {
            return Ok(token);
        }
        let OAuth2 { client_id, client_secret, client_secret_file, scope, .. } = &self.config;
        let secret = Secret::resolve("client_secret", client_secret.as_ref(), client_secret_file.as_ref())?;
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", client_id.as_str()),
            ("client_secret", secret.as_ref().map_or("", Secret::expose)),
            ("scope", scope.as_deref().unwrap_or("catalog")),
        ];
        let response = http::send(self.url.request(client, Method::POST).form(&form)).await?;
        let status = response.status();
        let body = http::read_body(response, MAX_TOKEN_REPLY_BYTES).await?;
        if !status.is_success() {
            let encoded = |s: &Secret| url::form_urlencoded::byte_serialize(s.expose().as_bytes()).collect::<String>();
            let spellings = secret.iter().flat_map(|secret| [encoded(secret), secret.expose().to_owned()]);
            let secrets = self.url.secrets().into_iter().chain(spellings);
            return Err(http::status_error(status, &http::mask(&body, secrets)));
        }
        // The parser's own error could quote the token.
        let grant: Grant = serde_json::from_slice(&body).ok().context("the reply holds no access_token")?;
        let lifetime = grant.expires_in.and_then(|seconds| seconds.as_u64()).map(Duration::from_secs);
        let renew_at = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime / 10 * 9));
        *self.token.lock() = Some((grant.access_token.clone(), renew_at));
        Ok(grant.access_token)
    }
}

fn service_at(host: Option<&str>) -> &'static str {
    let first_label = host.and_then(|host| host.split(['.', '-']).next());
    ["glue", "s3tables"].into_iter().find(|service| Some(*service) == first_label).unwrap_or("execute-api")
}

pub struct Signer {
    config: SigV4,
    identity: Mutex<Option<(Credentials, Region)>>,
}

impl Signer {
    pub fn new(config: &SigV4) -> Self {
        Signer { config: config.clone(), identity: Mutex::new(None) }
    }

    async fn identity(&self) -> Result<(Credentials, Region)> {
        let fresh = |keys: &Credentials| keys.expiry().is_none_or(|end| SystemTime::now() + AWS_MARGIN < end);
        if let Some(identity) = self.identity.lock().clone().filter(|(keys, _)| fresh(keys)) {
            return Ok(identity);
        }
        let mut loader = aws_config::defaults(BehaviorVersion::latest());
        if let Some(region) = &self.config.region {
            loader = loader.region(Region::new(region.clone()));
        }
        let aws = Box::pin(loader.load()).await;
        let region = aws.region().context("no AWS region is set; add `region` to `sigv4`")?.clone();
        let keys = aws.credentials_provider().context("no AWS credentials")?.provide_credentials().await?;
        Ok(self.identity.lock().insert((keys, region)).clone())
    }

    async fn sign(&self, request: &mut Request) -> Result<Option<Secret>> {
        let (keys, region) = self.identity().await?;
        let session_token = keys.session_token().map(Secret::new);
        let identity = keys.into();
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let params = v4::SigningParams::builder().identity(&identity).region(region.as_ref());
        let service = self.config.service.as_deref().unwrap_or_else(|| service_at(request.url().host_str()));
        let params = params.name(service).time(SystemTime::now()).settings(settings).build()?.into();
        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body().and_then(|body| body.as_bytes()).unwrap_or_default());
        let signable = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
        let (instructions, _) = sign(signable, &params)?.into_parts();
        for (name, value) in instructions.headers() {
            request.headers_mut().insert(HeaderName::try_from(name)?, sensitive(value)?);
        }
        Ok(session_token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_name_tells_the_signing_name() {
        let hosts = ["glue-fips.us-east-1.amazonaws.com", "s3tables.eu-west-1.amazonaws.com", "gluey.example.com"];
        assert_eq!(hosts.map(|host| service_at(Some(host))), ["glue", "s3tables", "execute-api"]);
    }
}
