//! Whose fault the error of a bulk item is. Its status doesn't tell: a closed index gives 400, as a bad document does.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::net::http::excerpt;

/// Every other document would meet these too.
const FAULTS_OF_THE_INDEX: [&str; 10] = [
    "index_closed_exception",
    "invalid_index_name_exception",
    "invalid_alias_name_exception",
    "shards open",
    "no write index is defined",
    "pipeline with id [",
    "routing_missing_exception",
    "disallowed when writing to a data stream",
    "_id must be unset",
    "failed to parse mapping",
];

/// These are about what shipq puts into every document, so every other may meet them too.
const DOUBTFUL: [&str; 6] = [
    "introduction of [@timestamp]",
    "introduction of [_received]",
    "introduction of [_host]",
    "introduction of [_path]",
    "document id is not supported",
    "not found for index sort",
];

/// An ingest processor can't read a value, which it goes on to quote.
const BAD_VALUES: [&str; 4] = ["match field value", "unable to convert", "unable to parse date", "against source"];
/// These lead up to a value, an id or a position.
const QUOTES_FROM: [&str; 5] =
    [" in document with id", ". Preview of", "\n at [Source", " (whose UTF8", " while adding new fields"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Culprit {
    Record,
    Cluster,
    /// Only whether other records arrive can tell.
    Either,
}

#[derive(Default, Deserialize)]
pub struct Fault {
    #[serde(rename = "type")]
    kind: Option<Box<str>>,
    reason: Option<Box<str>>,
    caused_by: Option<Box<Fault>>,
}

impl Fault {
    /// A server that only imitates the bulk API may give `null` or a text.
    pub fn in_any_shape<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Value::deserialize(deserializer)? {
            Value::String(text) => Self { kind: Some("error".into()), reason: Some(text.into()), caused_by: None },
            other => Self::deserialize(other).unwrap_or_default(),
        })
    }

    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or_default()
    }

    /// Also gives the reason, which is the same for all records with the same fault.
    pub fn judge(&self, status: u16) -> (Culprit, String) {
        let Some(kind) = self.kind.as_deref() else {
            return (if status == 400 { Culprit::Record } else { Culprit::Cluster }, format!("status {status}"));
        };
        let reason = match (without_quotes(self.reason()), &self.caused_by) {
            ("failed to parse", Some(cause)) => format!("{kind}: failed to parse: {}", without_quotes(cause.reason())),
            (reason, _) => format!("{kind}: {reason}"),
        };
        let culprit = match status {
            400 => culprit_of(&reason),
            413 => Culprit::Record,
            // A pipeline's way to refuse a document.
            500 if kind == "fail_processor_exception" => Culprit::Record,
            _ => Culprit::Cluster,
        };
        (culprit, excerpt(&reason))
    }
}

fn culprit_of(reason: &str) -> Culprit {
    let mut reason = reason.to_ascii_lowercase();
    let is_doubtful = DOUBTFUL.iter().any(|sign| reason.contains(sign));
    // The reason for a bad document can quote its names, which must not be able to hold all others back.
    if let Some((first, last)) =
        reason.find(['[', '\'', '"']).zip(reason.rfind([']', '\'', '"'])).filter(|(a, b)| a < b)
    {
        reason.replace_range(first + 1..last, "");
    }
    let is_about_a_field = reason.contains("failed to parse field") || reason.contains("mapping for [");
    match !is_about_a_field && FAULTS_OF_THE_INDEX.iter().any(|sign| reason.contains(sign)) {
        true => Culprit::Cluster,
        false if is_doubtful => Culprit::Either,
        false => Culprit::Record,
    }
}

fn without_quotes(reason: &str) -> &str {
    let is_position = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || b"[:".contains(&byte));
    let reason = reason.split_once("] ").filter(|(start, _)| is_position(start)).map_or(reason, |(_, rest)| rest);
    let after = BAD_VALUES.iter().filter_map(|sign| Some(reason.find(sign)? + sign.len()));
    let from = QUOTES_FROM.iter().filter_map(|sign| reason.find(sign));
    &reason[..after.chain(from).min().unwrap_or(reason.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARGUMENT: &str = "illegal_argument_exception";

    fn judge(status: u16, kind: &str, reason: &str) -> (Culprit, String) {
        Fault { kind: Some(kind.into()), reason: Some(reason.into()), caused_by: None }.judge(status)
    }

    #[test]
    fn a_reason_quotes_nothing_of_the_record() {
        for (given, kept) in [
            (
                "[1:9] failed to parse field [n] of type [long] in document with id 'a-1'. Preview of field's value: 'x'",
                "failed to parse field [n] of type [long]",
            ),
            ("Duplicate field 'a'\n at [Source: (byte[])\"{\"a\":1,\"a\":2}\"; line: 1]", "Duplicate field 'a'"),
            (
                "Provided Grok expressions do not match field value: [x]",
                "Provided Grok expressions do not match field value",
            ),
            ("unable to convert [x. Preview of] to integer", "unable to convert"),
        ] {
            assert_eq!(judge(400, "e", given).1, format!("e: {kept}"));
        }
    }

    #[test]
    fn a_fault_of_the_cluster_holds_whatever_its_status() {
        for (status, kind, reason) in [
            (400, "index_closed_exception", "closed"),
            (400, "validation_exception", "this cluster currently has [1000]/[1000] maximum normal shards open;"),
            (400, ARGUMENT, "pipeline with id [geo] does not exist"),
            (400, "invalid_alias_name_exception", "Invalid alias name [a], an index exists with the same name"),
            (400, "document_parsing_exception", "[1:48] failed to parse: _id must be unset or set to [Y] but was [a]"),
            (403, "cluster_block_exception", "index [app] blocked by: [FORBIDDEN/8/index write (api)];"),
            (404, "index_not_found_exception", "no such index [app]"),
            (500, "translog_exception", "failed to write"),
        ] {
            assert_eq!(judge(status, kind, reason).0, Culprit::Cluster, "{kind}");
        }
    }

    #[test]
    fn what_may_fail_every_record_needs_evidence() {
        for (status, kind, reason) in [
            (400, ARGUMENT, "Document ID is not supported in create/index operation request"),
            (400, ARGUMENT, "docvalues not found for index sort field:[n]"),
            (400, "strict_dynamic_mapping_exception", "dynamic introduction of [_host] within [_doc] is not allowed"),
        ] {
            assert_eq!(judge(status, kind, reason).0, Culprit::Either, "{reason}");
        }
    }

    #[test]
    fn any_other_400_is_the_records_fault() {
        for (kind, reason) in [
            ("strict_dynamic_mapping_exception", "dynamic introduction of [extra] within [_doc] is not allowed"),
            (ARGUMENT, "field [d] not present as part of path [d]"),
            (ARGUMENT, "For input string: x"),
        ] {
            assert_eq!(judge(400, kind, reason).0, Culprit::Record, "{reason}");
        }
        assert_eq!(Fault::default().judge(400).0, Culprit::Record);
    }

    #[test]
    fn a_records_text_cannot_pass_for_a_fault_of_the_cluster() {
        for reason in [
            "mapper [shards open] cannot be changed from type [long] to [text]",
            "Duplicate field 'shards open'",
            "Document contains at least one immense term in field=\"shards open\" (whose UTF8 encoding is longer",
            "Unable to find match for dissect pattern: %{a} against source: shards open",
        ] {
            assert_ne!(judge(400, ARGUMENT, reason).0, Culprit::Cluster, "{reason}");
        }
    }
}
