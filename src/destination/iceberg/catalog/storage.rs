//! What a REST catalog says about reaching a table's files.

use std::collections::HashMap;

use aws_credential_types::Credentials;
use serde::Deserialize;

use crate::destination::iceberg::files::{Access, most_specific};
use crate::store::S3Options;

pub type Properties = HashMap<String, String>;

#[derive(Deserialize)]
pub struct StorageCredential {
    prefix: String,
    config: Properties,
}

/// With the config's own credentials, only the region counts: they go nowhere that the config doesn't name.
pub fn unvended(config: &Properties) -> Vec<Access> {
    let in_region = |region| {
        let options = S3Options { region: Some(region), ..S3Options::default() };
        Access { prefix: String::new(), options, keys: None }
    };
    Vec::from_iter(region(config).map(in_region))
}

/// `offered` comes before `config`. What has no prefix of its own is reached as the table's `location` is.
pub fn vended(config: &Properties, offered: &[StorageCredential], location: &str) -> Vec<Access> {
    let scoped = offered.iter().filter_map(|offer| access(&offer.prefix, &offer.config, config));
    let mut accesses: Vec<_> = scoped.collect();
    let own = most_specific(accesses.iter().map(|access| (&access.prefix, access)), location).cloned();
    match own.or_else(|| access("", config, config)) {
        Some(own) => accesses.push(Access { prefix: String::new(), ..own }),
        None => accesses.extend(unvended(config)),
    }
    accesses
}

fn region(config: &Properties) -> Option<String> {
    config.get("client.region").or(config.get("s3.region")).cloned()
}

/// Keys are taken from `own` alone, since a session token is of no use with other keys.
fn access(prefix: &str, own: &Properties, shared: &Properties) -> Option<Access> {
    let (id, secret) = (own.get("s3.access-key-id")?, own.get("s3.secret-access-key")?);
    let keys = Credentials::new(id, secret, own.get("s3.session-token").cloned(), None, "catalog");
    let get = |key: &str| own.get(key).or(shared.get(key));
    let options = S3Options {
        endpoint: get("s3.endpoint").cloned(),
        region: region(own).or_else(|| region(shared)),
        path_style: get("s3.path-style-access").map(|flag| flag.eq_ignore_ascii_case("true")),
    };
    Some(Access { prefix: prefix.to_owned(), options, keys: Some(keys) })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_location_gets_the_keys_with_the_longest_prefix() {
        let offer =
            |prefix, id| json!({"prefix": prefix, "config": {"s3.access-key-id": id, "s3.secret-access-key": "s"}});
        let offered = json!([offer("s3://b/t/", "table"), offer("s3a://b/t/data", "data"), offer("s3://c", "other")]);
        let offered: Vec<_> = from_value(offered).unwrap();
        let config = from_value(json!({"s3.session-token": "stale", "client.region": "eu-west-1"})).unwrap();
        let accesses = vended(&config, &offered, "s3://b/t");
        for (folder, id) in [("b/t/metadata", "table"), ("b/t/data/x", "data"), ("c/data", "other"), ("d", "table")] {
            let access = most_specific(accesses.iter().map(|a| (&a.prefix, a)), &format!("s3://{folder}")).unwrap();
            let keys = access.keys.as_ref().unwrap();
            assert_eq!((keys.access_key_id(), keys.session_token()), (id, None));
            assert_eq!(access.options.region.as_deref(), Some("eu-west-1"));
        }
        assert!(vended(&config, &offered, "s3://b/t2").last().unwrap().keys.is_none());
    }

    #[test]
    fn our_own_keys_follow_the_catalogs_region_and_not_its_endpoint() {
        let config = from_value(json!({"s3.endpoint": "http://elsewhere", "client.region": "eu-west-1"})).unwrap();
        assert_eq!(unvended(&config)[0].options, S3Options { region: Some("eu-west-1".into()), ..Default::default() });
    }
}
