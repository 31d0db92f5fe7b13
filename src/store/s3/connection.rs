//! The `s3` options, and the client they lead to.

use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_s3::Client;
use aws_sdk_s3::config::timeout::TimeoutConfig;
use aws_sdk_s3::config::{
    Builder, RequestChecksumCalculation, ResponseChecksumValidation, SharedCredentialsProvider,
    StalledStreamProtectionConfig,
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use tokio::sync::{OnceCell, Semaphore};

use super::Remote;
use super::upload::MEMORY_MIB;
use crate::store::location::join_key;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const JOIN_TIMEOUT: Duration = Duration::from_secs(300);
/// A request slower than this is taken for dead.
const MIN_BYTES_PER_SECOND: u64 = 32 << 10;

/// How to reach S3. Credentials come from the standard AWS chain.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct S3Options {
    /// The URL of an S3-compatible server. AWS by default.
    #[serde(default, deserialize_with = "checked_endpoint")]
    pub endpoint: Option<String>,
    /// The bucket's region. By default that of the environment or the AWS profile, else `us-east-1`.
    #[serde(default)]
    pub region: Option<String>,
    /// Puts the bucket in the URL's path, not its host name. By default, only with a custom endpoint.
    #[serde(default)]
    pub path_style: Option<bool>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Endpoint(String);

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = url::Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("the endpoint must be a URL such as https://s3.example.com:9000")?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err("the endpoint takes no credentials or query; credentials come from the standard AWS chain");
        }
        Ok(Self(text.trim_end_matches('/').to_owned()))
    }
}

fn checked_endpoint<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<Endpoint>::deserialize(deserializer)?.map(|endpoint| endpoint.0))
}

/// A client that is created on first use: loading certificates and credentials costs memory and may wait on the network.
#[derive(Debug)]
pub struct Connection {
    options: S3Options,
    credentials: Option<SharedCredentialsProvider>,
    client: OnceCell<Client>,
    /// One permit for each MiB of staged data that uploads hold in memory.
    pub(super) memory: Semaphore,
}

impl Connection {
    pub fn new(options: S3Options, credentials: Option<SharedCredentialsProvider>) -> Self {
        let memory = Semaphore::new(MEMORY_MIB as usize);
        Self { options, credentials, client: OnceCell::new(), memory }
    }

    pub fn options(&self) -> &S3Options {
        &self.options
    }

    pub(in crate::store) fn remote<'a>(&'a self, bucket: &'a str, prefix: &str, key: &str) -> Remote<'a> {
        Remote { connection: self, bucket, key: join_key(prefix, key) }
    }

    pub(super) async fn client(&self) -> &Client {
        let connect = || async {
            let mut loader = aws_config::defaults(BehaviorVersion::latest()).region(self.region());
            if let Some(credentials) = &self.credentials {
                loader = loader.credentials_provider(credentials.clone());
            }
            self.build_client(&Box::pin(loader.timeout_config(timeouts(REPLY_TIMEOUT)).load()).await)
        };
        self.client.get_or_init(connect).await
    }

    fn region(&self) -> RegionProviderChain {
        let chain = RegionProviderChain::first_try(self.options.region.clone().map(Region::new));
        let chain = match self.options.endpoint {
            None => chain.or_default_provider(),
            // The region of the EC2 instance says nothing about another server, and asking takes seconds elsewhere.
            Some(_) => {
                chain.or_else(EnvironmentVariableRegionProvider::new()).or_else(ProfileFileRegionProvider::new())
            }
        };
        chain.or_else(Region::from_static("us-east-1"))
    }

    fn build_client(&self, aws_config: &SdkConfig) -> Client {
        let for_s3 = self.options.endpoint.clone().or_else(|| std::env::var("AWS_ENDPOINT_URL_S3").ok());
        let custom = for_s3.as_deref().or(aws_config.endpoint_url());
        let mut config =
            Builder::from(aws_config).force_path_style(self.options.path_style.unwrap_or(custom.is_some()));
        if let Some(endpoint) = &self.options.endpoint {
            config = config.endpoint_url(endpoint);
        }
        if custom.is_some_and(|endpoint| !is_aws(endpoint)) {
            // Many compatible stores reject the newer checksums. The signature's SHA-256 still covers each body.
            config = config
                .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
                .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        }
        Client::from_conf(config.build())
    }
}

/// A regional, FIPS or VPC endpoint of AWS itself, where a bucket with Object Lock takes no upload without a checksum.
fn is_aws(endpoint: &str) -> bool {
    let is_theirs = |host: &str| host.trim_end_matches(".cn").ends_with(".amazonaws.com");
    url::Url::parse(endpoint).is_ok_and(|url| url.host_str().is_some_and(is_theirs))
}

/// Joining parts can take minutes, in which S3 sends only a space now and then. The SDK would take that for a stall.
pub(super) fn timeout_for_joining(parts: usize) -> Builder {
    let limit = JOIN_TIMEOUT + Duration::from_secs(parts as u64);
    let timeouts = timeouts(limit).into_builder().operation_attempt_timeout(limit).build();
    Builder::new().timeout_config(timeouts).stalled_stream_protection(StalledStreamProtectionConfig::disabled())
}

/// The SDK's read timeout runs while the body is sent, so it has to grow with the body.
pub(super) fn timeout_for(body_bytes: usize) -> Builder {
    let sending = Duration::from_secs(body_bytes as u64 / MIN_BYTES_PER_SECOND);
    Builder::new().timeout_config(timeouts(REPLY_TIMEOUT + sending))
}

fn timeouts(reply: Duration) -> TimeoutConfig {
    TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(reply).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_other_stores_than_aws_go_without_checksums() {
        let sends_checksums = |endpoint: &str| {
            let connection = Connection::new(S3Options { endpoint: Some(endpoint.into()), ..Default::default() }, None);
            let aws = SdkConfig::builder().behavior_version(BehaviorVersion::latest()).build();
            connection.build_client(&aws).config().request_checksum_calculation()
                != Some(&RequestChecksumCalculation::WhenRequired)
        };
        assert!(sends_checksums("https://s3-fips.us-east-1.amazonaws.com"));
        assert!(sends_checksums("https://s3.cn-north-1.amazonaws.com.cn"));
        assert!(!sends_checksums("https://s3.amazonaws.com.example.com:9000"));
    }
}
