//! Replies that S3's reference describes and MinIO can't be made to give.

use std::convert::Infallible;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use aws_sdk_s3::config::{Credentials, SharedCredentialsProvider};
use axum::body::Body;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use shipq::store::{Location, S3Options, Store};

use crate::harness::serve;

const TWO_PARTS: usize = (8 << 20) + 1;
const JOINED: &str = "<CompleteMultipartUploadResult><ETag>e</ETag></CompleteMultipartUploadResult>";

fn error(status: u16, code: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), format!("<Error><Code>{code}</Code></Error>")).into_response()
}

/// An empty bucket, which gives `last` to the request that would create the object.
fn bucket(last: fn() -> Response) -> String {
    serve(axum::Router::new().fallback(move |method: Method, uri: Uri, body: Body| async move {
        axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let query = uri.query().unwrap_or_default();
        match (method.as_str(), query.starts_with("uploads")) {
            ("GET", true) => "<ListMultipartUploadsResult/>".into_response(),
            ("POST", true) => {
                "<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>".into_response()
            }
            ("PUT", _) if query.contains("partNumber") => [("etag", "e")].into_response(),
            ("PUT" | "POST", _) => last(),
            ("DELETE", _) => StatusCode::NO_CONTENT.into_response(),
            _ => error(404, "NoSuchKey"),
        }
    }))
}

fn publish(size: usize, last: fn() -> Response) -> anyhow::Result<()> {
    let options = S3Options { endpoint: Some(bucket(last)), region: Some("us-east-1".into()), path_style: None };
    let keys = SharedCredentialsProvider::new(Credentials::new("test", "test", None, None, "test"));
    let store = Store::new(Location::parse("s3://logs", Path::new("/"))?, options).with_credentials(keys);
    let work = tempfile::tempdir()?;
    let staging = store.stage(work.path())?;
    let mut file = staging.create("a")?;
    file.write_all(&vec![0; size])?;
    staging.keep(file);
    shipq::stop::runtime().block_on(store.publish(&staging.seal()?))
}

#[test]
fn only_a_reply_that_confirms_the_object_counts_as_delivery() {
    type Reply = fn() -> Response;
    let cases: [(usize, Reply, &str); 6] = [
        (1, || "<html>It works</html>".into_response(), "no ETag"),
        (1, || error(409, "ConditionalRequestConflict"), "ConditionalRequestConflict"),
        (1, || error(503, "SlowDown"), "SlowDown"),
        (1, || ([("x-amz-bucket-region", "eu-west-1")], error(301, "PermanentRedirect")).into_response(), "eu-west-1"),
        (TWO_PARTS, || error(200, "InvalidPart"), "InvalidPart"),
        (TWO_PARTS, || "<CompleteMultipartUploadResult>".into_response(), "no ETag"),
    ];
    for (size, reply, cause) in cases {
        let error = format!("{:#}", publish(size, reply).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "slow"]
    fn s3_may_take_its_time_to_join_the_parts() {
        let reply = || {
            let pieces = stream::iter([(0, " "), (12, JOINED)]).then(|(seconds, text)| async move {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                Ok::<_, Infallible>(text)
            });
            Body::from_stream(pieces).into_response()
        };
        publish(TWO_PARTS, reply).unwrap();
    }
}
