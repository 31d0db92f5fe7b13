//! What a bulk reply says of each item.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::fault::{Culprit, Fault};
use super::pressure::Sent;
use crate::deliver::stream::{Reply, Verdict, wait_for};

/// Keeps a reply to a few bytes an item. The deeper causes of an error quote the document over and over.
pub const FILTER_PATH: &str =
    "errors,items.*.status,items.*.error.type,items.*.error.reason,items.*.error.caused_by.reason";

#[derive(Deserialize)]
struct Bulk {
    errors: bool,
    #[serde(default)]
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(alias = "index")]
    create: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default, deserialize_with = "Fault::in_any_shape")]
    error: Fault,
}

/// Reads the body of a 2xx reply.
pub fn read(body: &[u8], sent: Sent, retry_after: Option<Duration>) -> Result<Reply> {
    let bulk: Bulk = serde_json::from_slice(body).context("the reply is not a bulk reply; is this Elasticsearch?")?;
    if !bulk.errors {
        return Ok(Reply::Accepted);
    }
    let (items, records) = (bulk.items.len(), sent.records);
    ensure!(items == records, "the bulk reply has {items} items for {records} records");
    let outcomes = bulk.items.iter().map(|item| &item.create).enumerate();
    // 409 means that an earlier attempt made the document.
    let failed = Vec::from_iter(outcomes.filter(|(_, outcome)| !matches!(outcome.status, 200..=299 | 409)));
    if failed.is_empty() {
        return Ok(Reply::Accepted);
    }
    let has_any_arrived = failed.len() < records;
    let (mut verdicts, mut error, mut doubt) = (Vec::new(), None, None);
    for (index, Outcome { status, error: fault }) in failed {
        if let Some(reason) = (*status == 429).then(|| sent.never_fits(fault.reason())).flatten() {
            return Ok(Reply::TooLarge(reason));
        }
        let (culprit, reason) = fault.judge(*status);
        let verdict = match culprit {
            Culprit::Record => Verdict::Refused(reason),
            Culprit::Either if has_any_arrived => Verdict::Refused(reason),
            Culprit::Either => {
                doubt.get_or_insert(reason);
                Verdict::Unsent
            }
            Culprit::Cluster => {
                let cause = if *status == 403 { "permission denied" } else { "the server did not take every record" };
                error.get_or_insert_with(|| wait_for(anyhow!("{cause}: status {status}: {reason}"), retry_after));
                Verdict::Unsent
            }
        };
        verdicts.push((index, verdict));
    }
    Ok(match doubt {
        Some(reason) if error.is_none() => Reply::Refused(reason),
        _ => Reply::Itemized { verdicts, error },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply(items: &[(u16, &str)]) -> Reply {
        let item = |&(status, reason)| json!({"create": {"status": status, "error": {"type": "e", "reason": reason}}});
        let body = json!({"errors": true, "items": Vec::from_iter(items.iter().map(item))}).to_string();
        read(body.as_bytes(), Sent { records: items.len(), bytes: 100 }, None).unwrap()
    }

    fn verdicts(items: &[(u16, &str)]) -> Vec<(usize, Verdict)> {
        let Reply::Itemized { verdicts, .. } = reply(items) else { panic!("{items:?}") };
        verdicts
    }

    #[test]
    fn a_doubtful_refusal_is_the_records_fault_only_if_another_arrived() {
        let odd = (400, "introduction of [_host]");
        assert_eq!(verdicts(&[(201, ""), odd]), [(1, Verdict::Refused(format!("e: {}", odd.1)))]);
        assert!(matches!(reply(&[odd, odd]), Reply::Refused(reason) if reason.ends_with(odd.1)));
        assert_eq!(verdicts(&[(429, "busy"), odd]), [(0, Verdict::Unsent), (1, Verdict::Unsent)]);
    }

    #[test]
    fn a_bad_document_is_refused_even_if_none_arrived() {
        assert_eq!(verdicts(&[(400, "odd")]), [(0, Verdict::Refused("e: odd".into()))]);
    }

    #[test]
    fn an_error_may_be_null_or_a_text() {
        let items = json!([{"create": {"status": 201, "error": null}}, {"create": {"status": 400, "error": "bad"}}]);
        let body = json!({"errors": true, "items": items}).to_string();
        let reply = read(body.as_bytes(), Sent { records: 2, bytes: 100 }, None).unwrap();
        let Reply::Itemized { verdicts, error: None } = reply else { panic!() };
        assert_eq!(verdicts, [(1, Verdict::Refused("error: bad".into()))]);
    }

    #[test]
    fn a_request_that_had_arrived_before_is_accepted() {
        assert!(matches!(reply(&[(409, "conflict")]), Reply::Accepted));
    }

    #[test]
    fn a_document_that_fails_its_shards_neighbours_for_its_size_has_the_request_split() {
        let reason =
            "Request contains an operation of size [30] bytes, which exceeds the maximum allowed limit of [20] bytes";
        assert!(matches!(reply(&[(201, ""), (429, reason), (429, reason)]), Reply::TooLarge(_)));
    }

    #[test]
    fn a_reply_that_does_not_account_for_every_record_is_an_error() {
        for body in ["", "<html>ok</html>", "{}", r#"{"errors":true,"items":[{"create":{"status":201}}]}"#] {
            assert!(read(body.as_bytes(), Sent { records: 2, bytes: 100 }, None).is_err(), "{body}");
        }
    }
}
