//! A client of the Iceberg REST catalog protocol, for one table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use iceberg::spec::TableMetadata;
use percent_encoding::percent_decode_str;
use reqwest::{Client, Method, StatusCode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::auth::Auth;
use super::storage::{self, Properties, StorageCredential};
use super::{Change, NewTable, Outcome, RestConfig, Table, TableName, parse_metadata};
use crate::config::Secret;
use crate::deliver::stream::wait_for;
use crate::destination::iceberg::files::Files;
use crate::net::{Endpoint, http};

const MAX_REPLY_BYTES: usize = 256 << 20;

pub struct Rest {
    config: RestConfig,
    table: TableName,
    client: Client,
    auth: Auth,
    files: Files,
    routes: OnceCell<Routes>,
}

struct Routes {
    namespaces: Endpoint,
    tables: Endpoint,
    table: Endpoint,
    /// The catalog's settings, which a table's own override.
    properties: Properties,
}

/// The reply to `/v1/config`.
#[derive(Default, Deserialize)]
struct Settings {
    defaults: Option<HashMap<String, Value>>,
    overrides: Option<HashMap<String, Value>>,
}

impl Settings {
    fn get<'a>(&'a self, key: &str, configured: Option<&'a str>) -> Option<&'a str> {
        let from = |map: &'a Option<HashMap<String, Value>>| map.as_ref()?.get(key)?.as_str();
        from(&self.overrides).or(configured).or(from(&self.defaults))
    }

    /// The server's `uri` override is ignored: credentials go only where the config says.
    fn routes(&self, config: &RestConfig, table: &TableName) -> Routes {
        // Both arrive ready for a URL. Glue's prefix has several segments; that of S3 Tables is an escaped ARN.
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let prefix = self.get("prefix", config.prefix.as_deref()).unwrap_or_default();
        let separator = decode(self.get("namespace-separator", None).unwrap_or("%1F"));
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).map(decode);
        let namespaces = config.uri.join(["v1"]).join(prefix).join(["namespaces"]);
        let tables = namespaces.join([table.namespace.join(&separator).as_str(), "tables"]);
        let all = [&self.defaults, &self.overrides].into_iter().flatten().flatten();
        let properties = all.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect();
        Routes { namespaces, table: tables.join([&table.name]), tables, properties }
    }
}

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
    retry_after: Option<Duration>,
}

impl Reply {
    fn error(&self) -> anyhow::Error {
        let json: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let text = json["error"]["message"].as_str().map_or(&self.body[..], str::as_bytes);
        wait_for(http::status_error(self.status, text), self.retry_after)
    }

    /// 419 is the protocol's "token expired"; AWS says 403.
    fn refuses_credentials(&self) -> bool {
        matches!(self.status.as_u16(), 401 | 403 | 419)
    }

    fn success(self) -> Result<Vec<u8>> {
        if self.status.is_success() { Ok(self.body) } else { Err(self.error()) }
    }

    /// Whether the catalog itself says "not found", rather than some proxy on the way.
    fn is_missing(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && serde_json::from_slice::<Value>(&self.body).is_ok_and(|v| v.is_object())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded<'a> {
    #[serde(borrow)]
    metadata: &'a RawValue,
    config: Option<Properties>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

impl<'a> Loaded<'a> {
    fn parse(body: &'a [u8]) -> Result<(Self, Arc<TableMetadata>)> {
        // The parser's own error could quote a credential.
        let loaded: Self = serde_json::from_slice(body).ok().context("the catalog's reply holds no table")?;
        let metadata = parse_metadata(loaded.metadata.get().as_bytes())?;
        Ok((loaded, Arc::new(metadata)))
    }
}

impl Rest {
    pub fn new(config: &RestConfig, table: &TableName, files: Files) -> Result<Self> {
        let (client, auth) = (http::client(&config.tls, config.timeout.0)?, config.auth()?);
        Ok(Rest { config: config.clone(), table: table.clone(), client, auth, files, routes: OnceCell::new() })
    }

    async fn send_as(&self, auth: &Auth, url: &Endpoint, body: Option<&Value>) -> Result<Reply> {
        let mut builder = match body {
            Some(body) => url.request(&self.client, Method::POST).json(body),
            None => url.request(&self.client, Method::GET),
        };
        if self.config.vended_credentials {
            builder = builder.header("x-iceberg-access-delegation", "vended-credentials");
        }
        let mut request = builder.build().map_err(http::explain)?;
        let secret = auth.apply(&self.client, &mut request).await?;
        let response = self.client.execute(request).await.map_err(http::explain)?;
        let (status, retry_after) = (response.status(), http::retry_after(response.headers(), jiff::Timestamp::now()));
        let body = http::read_body(response, MAX_REPLY_BYTES).await?;
        let secrets = self.config.uri.secrets().into_iter().chain(secret.map(|secret| secret.expose().to_owned()));
        Ok(Reply { status, retry_after, body: if status.is_success() { body } else { http::mask(&body, secrets) } })
    }

    async fn send(&self, url: &Endpoint, body: Option<&Value>) -> Result<Reply> {
        let reply = self.send_as(&self.auth, url, body).await?;
        if reply.refuses_credentials() && self.auth.forget() {
            return self.send_as(&self.auth, url, body).await;
        }
        Ok(reply)
    }

    /// With the table's own token if it has one, unless that has lapsed since the table was loaded.
    async fn send_for(&self, table: &Table, url: &Endpoint, body: &Value) -> Result<Reply> {
        if table.token.is_some() {
            let reply = self.send_as(&Auth::Token(table.token.clone(), None), url, Some(body)).await?;
            if !reply.refuses_credentials() {
                return Ok(reply);
            }
        }
        self.send(url, Some(body)).await
    }

    async fn routes(&self) -> Result<&Routes> {
        let fetch = async {
            let mut url = self.config.uri.join(["v1", "config"]);
            if let Some(warehouse) = &self.config.warehouse {
                url = url.with_query("warehouse", warehouse);
            }
            let body = self.send(&url, None).await?.success()?;
            let settings: Settings = serde_json::from_slice(&body).ok().context("it is not an Iceberg REST catalog")?;
            anyhow::Ok(settings.routes(&self.config, &self.table))
        };
        let routes = self.routes.get_or_try_init(|| fetch).await;
        routes.with_context(|| format!("cannot open the catalog at {}", self.config.uri))
    }

    pub async fn load(&self) -> Result<Option<Table>> {
        let routes = self.routes().await?;
        let reply = self.send(&routes.table, None).await?;
        if reply.is_missing() {
            return Ok(None);
        }
        let body = reply.success()?;
        let (loaded, metadata) = Loaded::parse(&body)?;
        let own = loaded.config.unwrap_or_default();
        let token = own.get("token").filter(|_| self.auth.is_bearer()).map(Secret::new);
        let config = routes.properties.clone().into_iter().chain(own).collect();
        let accesses = match self.config.vended_credentials {
            true => storage::vended(&config, &loaded.storage_credentials.unwrap_or_default(), metadata.location()),
            false => storage::unvended(&config),
        };
        Ok(Some(Table { metadata, files: self.files.with_access(accesses), token, metadata_file: None }))
    }

    pub async fn create(&self, table: NewTable) -> Result<()> {
        let routes = self.routes().await?;
        let mut body = json!({
            "name": self.table.name,
            "schema": table.schema,
            "partition-spec": table.spec.bind(table.schema.clone())?,
            "properties": table.properties,
        });
        body["properties"]["format-version"] = "2".into();
        if let Some(location) = table.location {
            body["location"] = location.into();
        }
        let created =
            |reply: Reply| if reply.status == StatusCode::CONFLICT { Ok(()) } else { reply.success().map(drop) };
        let mut namespace = Ok(());
        for depth in 1..=self.table.namespace.len() {
            let body = json!({"namespace": &self.table.namespace[..depth], "properties": {}});
            namespace = created(self.send(&routes.namespaces, Some(&body)).await?);
        }
        // The right to create a table need not come with the right to create a namespace, which may exist already.
        let reply = self.send(&routes.tables, Some(&body)).await?;
        if reply.is_missing() {
            namespace.context("cannot create its namespace")?;
        }
        created(reply)
    }

    pub async fn commit(&self, base: &Table, change: Change) -> Outcome {
        let routes = match self.routes().await {
            Ok(routes) => routes,
            Err(error) => return Outcome::Refused(error),
        };
        let body = json!({
            "identifier": {"namespace": self.table.namespace, "name": self.table.name},
            "requirements": change.requirements,
            "updates": change.updates,
        });
        match self.send_for(base, &routes.table, &body).await {
            Ok(reply) if reply.status.is_success() => match Loaded::parse(&reply.body) {
                Ok((_, metadata)) => Outcome::Done(Table { metadata, ..base.clone() }),
                Err(error) => Outcome::Unknown(error),
            },
            Ok(reply) if reply.status == StatusCode::CONFLICT => Outcome::Conflict,
            Ok(reply) if reply.status.is_client_error() && reply.status != StatusCode::REQUEST_TIMEOUT => {
                Outcome::Refused(reply.error())
            }
            Ok(reply) => Outcome::Unknown(reply.error()),
            Err(error) => Outcome::Unknown(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn table_url(config: &str, settings: Value) -> String {
        let config: RestConfig = crate::config::from_yaml(config, Path::new("/")).unwrap();
        let settings: Settings = serde_json::from_value(settings).unwrap();
        let table = TableName::try_from("a.b.app logs".to_string()).unwrap();
        settings.routes(&config, &table).table.url().to_string()
    }

    #[test]
    fn the_prefix_is_the_servers_override_or_ours_or_its_default() {
        let tail = "namespaces/a%1Fb/tables/app%20logs";
        let (plain, prefixed) = ("uri: http://c/api/", "{uri: 'http://c', prefix: ours}");
        let default = json!({"defaults": {"prefix": "catalogs/123"}, "overrides": {}});
        assert_eq!(table_url(plain, json!({})), format!("http://c/api/v1/{tail}"));
        assert_eq!(table_url(plain, default.clone()), format!("http://c/api/v1/catalogs/123/{tail}"));
        assert_eq!(table_url(prefixed, default), format!("http://c/v1/ours/{tail}"));
        let arn = json!({"overrides": {"prefix": "arn%3Aaws%3Abucket%2Flogs"}});
        assert_eq!(table_url(prefixed, arn), format!("http://c/v1/arn:aws:bucket%2Flogs/{tail}"));
    }
}
