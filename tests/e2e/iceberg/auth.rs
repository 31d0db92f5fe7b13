//! Credentials for a REST catalog. The reference server checks none, so a gate stands in front of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::json;

use super::lake::Lake;
use crate::harness::bucket::Bucket;
use crate::harness::{Site, assert_each_once, eventually, free_port, numbered_lines, seqs, serve};

const CHECK: [&str; 4] = ["check", "-c", "shipq.yaml", "--connect"];

/// Grants tokens that last for three requests, accepts `s3cret` always, and quotes whatever it refuses.
#[derive(Default)]
struct Gate {
    granted: AtomicUsize,
    uses: AtomicUsize,
}

impl Gate {
    fn grant(&self, form: &[u8]) -> (StatusCode, String) {
        let fields: HashMap<_, _> = url::form_urlencoded::parse(form).into_owned().collect();
        if [&fields["grant_type"], &fields["client_id"], &fields["client_secret"]]
            != ["client_credentials", "me", "a&b"]
        {
            return (StatusCode::UNAUTHORIZED, String::from_utf8_lossy(form).into_owned());
        }
        self.uses.store(0, SeqCst);
        let token = format!("token{}", self.granted.fetch_add(1, SeqCst) + 1);
        (StatusCode::OK, json!({"access_token": token, "token_type": "bearer", "expires_in": 3600}).to_string())
    }

    fn admits(&self, header: &str) -> bool {
        header == "Bearer s3cret"
            || (header == format!("Bearer token{}", self.granted.load(SeqCst)) && self.uses.fetch_add(1, SeqCst) < 3)
    }

    /// Returns the gate's address.
    fn open(self: Arc<Self>, catalog: &'static str) -> String {
        let client = shipq::net::http::builder(&Default::default()).unwrap().build().unwrap();
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let header = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
            if uri.path() == "/v1/oauth/tokens" {
                return self.grant(&body);
            } else if !self.admits(header) {
                return (StatusCode::UNAUTHORIZED, format!("refused {header}"));
            }
            let reply = client.request(method, format!("{catalog}{uri}")).body(body).send().await.unwrap();
            (reply.status(), reply.text().await.unwrap())
        };
        serve(axum::Router::new().fallback(handler))
    }
}

#[test]
#[ignore = "needs iceberg-rest"]
fn tokens_are_sent_renewed_and_never_printed() {
    let (lake, gate) = (Lake::rest(), Arc::new(Gate::default()));
    let uri = gate.clone().open(lake.uri.unwrap());
    let config = |auth: &str| lake.config(&format!("{{type: rest, uri: '{uri}', {auth}}}"), "");
    let site = Site::new();
    for wrong in ["token: hunter2", "oauth2: {client_id: me, client_secret: 'hunter2&'}"] {
        site.config(&config(wrong));
        let ran = site.shipq(&CHECK).exits(1).says("refused the credentials");
        assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
    }

    // A refused token holds the data until its file is renewed.
    site.config(&config("token_file: token").replace("table:", "batch: {interval: 10ms}, table:"));
    site.write("token", "expired\n");
    site.write("app.log", numbered_lines(0..5));
    let daemon = site.start();
    eventually("the refusal shows", || site.destination("lake")["last_error"].is_string());
    site.write("token", "s3cret\r\n");
    site.wait_delivered("lake", 5);
    daemon.stop();

    site.config(&config("oauth2: {client_id: me, client_secret: 'a&b'}"));
    site.append("app.log", numbered_lines(5..10));
    assert!(!site.once().stderr.contains("refused"));
    assert!(gate.granted.load(SeqCst) >= 2);
    assert_each_once(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), 0..10);
}

/// MinIO verifies signatures, so it plays a read-only catalog whose replies are objects.
#[test]
#[ignore = "needs minio"]
fn requests_carry_a_valid_sigv4_signature_and_vended_credentials_reach_the_data() {
    let (lake, bucket) = (Lake::embedded(), Bucket::new());
    let s3 = format!("location: '{}', s3: {{endpoint: '{}'}}", bucket.url("logs"), bucket.endpoint);
    let site = lake.site(&s3).env(bucket.env());
    site.write("app.log", numbered_lines(0..5));
    site.once();
    let newest = bucket.keys().into_iter().rfind(|key| key.ends_with(".metadata.json")).unwrap();
    let metadata = String::from_utf8(bucket.get(&newest)).unwrap();
    let [(_, key), (_, secret), ..] = bucket.env();
    let storage = json!({"s3.access-key-id": key, "s3.secret-access-key": secret, "s3.endpoint": bucket.endpoint});
    let credentials = json!([{"prefix": bucket.url("other"), "config": {"s3.access-key-id": "wrong"}},
                             {"prefix": bucket.url("logs"), "config": storage}]);
    bucket.put("v1/config", json!({"overrides": {"prefix": "p"}}).to_string());
    bucket.put(
        "v1/p/namespaces/db/tables/logs",
        format!(r#"{{"metadata": {metadata}, "storage-credentials": {credentials}}}"#),
    );

    let signing = "sigv4: {service: s3}, vended_credentials: true";
    let catalog = format!("{{type: rest, uri: '{}/{}', warehouse: 'a b/c', {signing}}}", bucket.endpoint, bucket.name);
    // The endpoint in the environment leads nowhere, so only the catalog's can reach the files.
    let site = site.env([("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", free_port()))]);
    site.config(&lake.config(&catalog, ""));
    assert_each_once(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), 0..5);
    site.env([("AWS_SECRET_ACCESS_KEY", "wrong")]).shipq(&CHECK).exits(1).says("SignatureDoesNotMatch");
}
