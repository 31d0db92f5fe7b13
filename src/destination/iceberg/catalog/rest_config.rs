//! The options of a REST catalog.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::auth::{Auth, OAuth2, SigV4, Signer, TokenSource};
use crate::config::{Interval, LocalPath, Secret};
use crate::net::Endpoint;
use crate::tls::ClientTls;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct RestConfig {
    /// The catalog's address, without `/v1`.
    pub uri: Endpoint,
    /// The warehouse to ask the catalog for.
    pub warehouse: Option<String>,
    /// The path prefix, for a catalog that doesn't announce one.
    pub prefix: Option<String>,
    /// A bearer token.
    pub token: Option<Secret>,
    pub token_file: Option<LocalPath>,
    pub oauth2: Option<OAuth2>,
    pub sigv4: Option<SigV4>,
    /// Asks the catalog for the table's S3 credentials, in place of the AWS chain's.
    #[serde(default)]
    pub vended_credentials: bool,
    #[serde(default)]
    pub tls: ClientTls,
    /// The longest that one request may take.
    #[serde(default = "default_timeout")]
    pub timeout: Interval,
}

fn default_timeout() -> Interval {
    Interval::secs(30)
}

impl RestConfig {
    /// These options as a config spells them, unless they hold a secret.
    pub fn without_secrets(&self) -> Option<Value> {
        let Self { uri, warehouse, prefix, token, token_file, oauth2, sigv4, vended_credentials, tls, timeout: _ } =
            self;
        let mut urls = oauth2.iter().flat_map(|oauth2| &oauth2.token_url).chain([uri]);
        let has_secret = token.is_some() || oauth2.as_ref().is_some_and(|oauth2| oauth2.client_secret.is_some());
        if has_secret || urls.any(|url| !url.secrets().is_empty()) {
            return None;
        }
        let path = |path: &Option<LocalPath>| path.as_ref().map(|path| path.display().to_string());
        let oauth2 = oauth2.as_ref().map(|OAuth2 { client_id, client_secret_file, token_url, scope, .. }| {
            let token_url = token_url.as_ref().map(|url| url.url().as_str());
            json!({"client_id": client_id, "client_secret_file": path(client_secret_file), "token_url": token_url, "scope": scope})
        });
        let ClientTls { ca_file, cert_file, key_file, insecure_skip_verify } = tls;
        Some(json!({
            "type": "rest", "uri": uri.url().as_str(), "warehouse": warehouse, "prefix": prefix,
            "token_file": path(token_file), "oauth2": oauth2, "vended_credentials": vended_credentials,
            "sigv4": sigv4.as_ref().map(|SigV4 { service, region }| json!({"service": service, "region": region})),
            "tls": {
                "ca_file": path(ca_file), "cert_file": path(cert_file), "key_file": path(key_file),
                "insecure_skip_verify": insecure_skip_verify,
            },
        }))
    }

    pub(super) fn auth(&self) -> Result<Auth> {
        let has_token = self.token.is_some() || self.token_file.is_some();
        let ways = [has_token, self.oauth2.is_some(), self.sigv4.is_some()].into_iter().filter(|set| *set).count();
        ensure!(ways <= 1, "the catalog takes only one of `token`, `oauth2` and `sigv4`");
        ensure!(self.token.is_none() || self.token_file.is_none(), "set `token` or `token_file`, not both");
        Ok(match (&self.oauth2, &self.sigv4) {
            (Some(oauth2), _) => Auth::OAuth2(Box::new(TokenSource::new(oauth2, &self.uri)?)),
            (_, Some(sigv4)) => Auth::SigV4(Signer::new(sigv4)),
            _ if has_token => Auth::Token(self.token.clone(), self.token_file.clone()),
            _ => Auth::None,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn options_are_noted_unless_they_hold_a_secret() {
        let read = |yaml: &str| crate::config::from_yaml::<RestConfig>(yaml, Path::new("/etc")).unwrap();
        let config = read("{uri: 'http://c/a', oauth2: {client_id: a, client_secret_file: s}, tls: {ca_file: ca}}");
        let mut noted = config.without_secrets().unwrap();
        noted.as_object_mut().unwrap().remove("type");
        assert_eq!(format!("{:?}", read(&noted.to_string())), format!("{config:?}"));
        for rest in ["'http://a:b@c'", "'http://c', token: t", "'http://c', oauth2: {client_id: a, client_secret: s}"] {
            assert!(read(&format!("{{uri: {rest}}}")).without_secrets().is_none(), "{rest}");
        }
    }
}
