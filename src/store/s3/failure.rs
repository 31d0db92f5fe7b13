//! Turns the SDK's errors into one line that names the cause. Requests and raw replies stay out of it: they hold
//! signatures and session tokens.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub(super) struct Failure {
    status: Option<u16>,
    code: Option<String>,
    text: String,
}

impl Failure {
    pub fn is_status(&self, status: u16) -> bool {
        self.status == Some(status)
    }

    pub fn is_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// The last step of an upload in parts can report this in the body of a 200.
    pub fn is_precondition(&self) -> bool {
        self.is_status(412) || self.is_code("PreconditionFailed")
    }

    /// A conditional write found another object there, or another write under way.
    pub fn lost_race(&self) -> bool {
        self.is_precondition() || self.is_code("ConditionalRequestConflict")
    }

    pub fn is_unsupported(&self) -> bool {
        self.is_status(501)
    }
}

/// A 200 alone proves nothing: any web server gives one, and so does S3 before it has joined an upload's parts.
pub(super) fn confirm_stored(e_tag: Option<&str>) -> Result<(), Failure> {
    let text = "the reply has no ETag, so the object may not be stored; is `s3.endpoint` an S3 server?";
    e_tag.map(drop).ok_or_else(|| Failure { status: None, code: None, text: text.into() })
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.is_status(403))
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E, HttpResponse>> for Failure {
    fn from(error: SdkError<E, HttpResponse>) -> Self {
        let SdkError::ServiceError(reply) = &error else {
            return Self { status: None, code: None, text: without_reply(&error) };
        };
        let (status, code) = (reply.raw().status().as_u16(), reply.err().code());
        let mut text = format!("S3 answered {status}");
        for part in [code, reply.err().message()].into_iter().flatten() {
            text = format!("{text}: {part}");
        }
        if matches!(status, 301 | 400)
            && let Some(region) = reply.raw().headers().get("x-amz-bucket-region")
        {
            text = format!("{text} (the bucket is in {region}; see `s3.region`)");
        }
        Self { status: Some(status), code: code.map(str::to_owned), text }
    }
}

fn without_reply(error: &(dyn Error + 'static)) -> String {
    let chain: Vec<_> = std::iter::successors(Some(error), |&error| error.source()).collect();
    // The innermost causes say what happened; the outer ones only name layers of the SDK.
    let causes: Vec<_> = chain[chain.len().saturating_sub(2)..].iter().map(ToString::to_string).collect();
    match chain.iter().find_map(|error| error.downcast_ref::<CredentialsError>()) {
        Some(CredentialsError::CredentialsNotLoaded(_)) => {
            "no AWS credentials found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a profile or a role".to_owned()
        }
        Some(_) => format!("cannot load AWS credentials: {}", causes.join(": ")),
        None => format!("no reply from S3: {}", causes.join(": ")),
    }
}
