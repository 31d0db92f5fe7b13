//! Replies that the REST protocol or a gateway may give, and the reference server doesn't.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::lake::Lake;
use crate::harness::{Site, assert_each_once, eventually, numbered_lines, seqs, serve};

struct Request {
    is_append: bool,
    authorization: String,
}

/// A site whose catalog is behind a gateway. That answers by itself if `before` does, and else passes on what
/// `after` makes of the catalog's reply.
fn behind_gateway(
    lake: &Lake,
    before: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static,
    after: impl Fn(&Request, StatusCode, Value) -> Response + Send + Sync + 'static,
) -> Site {
    let client = shipq::net::http::builder(&Default::default()).unwrap().build().unwrap();
    let (catalog, hooks) = (lake.uri.unwrap(), Arc::new((before, after)));
    let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let is_append = String::from_utf8_lossy(&body).contains("shipq.watermark.");
        let request = Request { is_append, authorization: headers["authorization"].to_str().unwrap().to_owned() };
        if let Some(reply) = hooks.0(&request) {
            return reply;
        }
        let reply = client.request(method, format!("{catalog}{uri}")).body(body).send().await.unwrap();
        let status = reply.status();
        let body = reply.json().await.unwrap();
        hooks.1(&request, status, body)
    };
    let catalog = format!("{{type: rest, uri: '{}', token: general}}", serve(axum::Router::new().fallback(handler)));
    let site = Site::with_config(&lake.config(&catalog, "batch: {interval: 10ms}"));
    site.write("app.log", numbered_lines(0..5));
    site
}

fn unchanged(_: &Request, status: StatusCode, body: Value) -> Response {
    (status, body.to_string()).into_response()
}

fn assert_delivers_once(site: &Site) {
    site.once();
    assert_each_once(seqs(&site.qctl(&["search", "--json"]).exits(0).records()), 0..5);
}

#[test]
#[ignore = "needs iceberg-rest"]
fn a_gateways_not_found_does_not_double_a_commit_in_doubt() {
    static APPENDS: AtomicUsize = AtomicUsize::new(0);
    static REFUSALS: AtomicUsize = AtomicUsize::new(0);
    let no_route = |_: &Request| {
        let is_down = APPENDS.load(SeqCst) > 0 && REFUSALS.fetch_add(1, SeqCst) < 2;
        is_down.then(|| (StatusCode::NOT_FOUND, r#"{"message":"no route"}"#).into_response())
    };
    let lose_reply = |request: &Request, status, body| match request.is_append && APPENDS.fetch_add(1, SeqCst) == 0 {
        true => StatusCode::GATEWAY_TIMEOUT.into_response(),
        false => unchanged(request, status, body),
    };
    assert_delivers_once(&behind_gateway(&Lake::rest(), no_route, lose_reply));
}

#[test]
#[ignore = "needs iceberg-rest"]
fn a_commit_carries_the_token_that_came_with_the_table() {
    let guard = |request: &Request| {
        (request.is_append && request.authorization != "Bearer special").then(|| StatusCode::FORBIDDEN.into_response())
    };
    let grant = |request: &Request, status, mut body: Value| {
        body["config"] = json!({"token": "special"});
        unchanged(request, status, body)
    };
    assert_delivers_once(&behind_gateway(&Lake::rest(), guard, grant));
}

#[test]
#[ignore = "needs iceberg-rest"]
fn a_busy_catalog_sets_the_wait() {
    let busy = |request: &Request| {
        request.is_append.then(|| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "77")]).into_response())
    };
    let site = behind_gateway(&Lake::rest(), busy, unchanged);
    let _daemon = site.start();
    eventually("the wait shows", || site.destination("lake")["last_error"].to_string().contains("wait 77 s"));
}
