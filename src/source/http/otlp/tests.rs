//! The requests here are encoded by OpenTelemetry's own generated types.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use prost::Message;
use serde_json::{Value, json};

use super::*;

const ROOMY: usize = 1 << 20;

fn request(records: Value) -> Value {
    json!({"resourceLogs": [{
        "resource": {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]},
        "scopeLogs": [{"scope": {"name": "cart", "version": "1"}, "logRecords": records}],
    }]})
}

fn protobuf(request: &Value) -> Vec<u8> {
    serde_json::from_value::<ExportLogsServiceRequest>(request.clone()).unwrap().encode_to_vec()
}

fn parsed(records: Result<Records>) -> Vec<Value> {
    records.unwrap().texts().iter().map(|text| serde_json::from_str(text).unwrap()).collect()
}

fn full_request() -> Value {
    request(json!([
        {
            "timeUnixNano": "1798761600123456789", "observedTimeUnixNano": "5000",
            "severityNumber": 13, "severityText": "Warning", "eventName": "checkout", "flags": 257,
            "traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": "eee19b7ec3c1b174",
            "body": {"stringValue": "a \"b\"\né"},
            "attributes": [
                {"key": "int", "value": {"intValue": "-9007199254740993"}},
                {"key": "double", "value": {"doubleValue": 1.0}},
                {"key": "no", "value": {"boolValue": false}},
                {"key": "bytes", "value": {"bytesValue": "/wA="}},
                {"key": "list", "value": {"arrayValue": {"values": [{"intValue": 0}, {"stringValue": ""}, {}]}}},
            ],
        },
        {
            "observedTimeUnixNano": "7000", "severityNumber": 17,
            "body": {"kvlistValue": {"values": [{"key": "k", "value": {"kvlistValue": {"values": []}}}]}},
        },
        {},
    ]))
}

#[test]
fn both_encodings_give_the_same_plain_fields() {
    let (resource, scope) = (json!({"service.name": "shop"}), json!({"name": "cart", "version": "1"}));
    let expected = [
        json!({
            "_time": 1_798_761_600_123_456_i64, "message": "a \"b\"\né", "severity": "Warning", "severity_number": 13,
            "event_name": "checkout", "trace_id": "5b8efff798038103d269b633813fc60c", "span_id": "eee19b7ec3c1b174",
            "trace_flags": 1, "resource": resource, "scope": scope,
            "attributes": {
                "int": -9_007_199_254_740_993_i64, "double": 1.0, "no": false, "bytes": "/wA=", "list": [0, "", null],
            },
        }),
        json!({
            "_time": 7, "message": {"k": {}}, "severity": "ERROR", "severity_number": 17,
            "resource": resource, "scope": scope,
        }),
        json!({"resource": resource, "scope": scope}),
    ];
    assert_eq!(parsed(from_protobuf(&protobuf(&full_request()), ROOMY)), expected);
    assert_eq!(parsed(from_json(full_request().to_string().into(), ROOMY)), expected);
}

#[test]
fn json_from_a_generic_protobuf_library_is_understood() {
    let body = request(json!([{
        "time_unix_nano": 9000, "severity_number": "SEVERITY_NUMBER_INFO2", "span_id": "7uGbfsPBsXQ=", "trace_id": "",
        "body": {"double_value": "NaN", "future": [1]}, "attributes": null, "future": {"a": 1},
    }]));
    let record = &parsed(from_json(body.to_string().into(), ROOMY))[0];
    let fields = ["_time", "severity", "span_id", "message"].map(|name| record[name].clone());
    assert_eq!(fields, [json!(9), json!("INFO2"), json!("eee19b7ec3c1b174"), json!("NaN")]);
}

#[test]
fn json_that_is_not_otlp_is_refused() {
    for body in [r#"{"message": "hello"}"#, "[]", r#"{"resourceLogs": 1}"#, r#"{"resourceLogs": []} {}"#] {
        assert!(from_json(body.into(), ROOMY).is_err(), "{body}");
    }
    assert!(parsed(from_json("{}".into(), ROOMY)).is_empty());
}

#[test]
fn a_flawed_value_marks_only_its_own_record() {
    let deep = (0..MAX_NESTING + 1).fold(json!({}), |inner, _| json!({"arrayValue": {"values": [inner]}}));
    let bodies = [json!({"stringValue": "bad~"}), deep, json!({"stringValue": "good"})];
    let mut body = protobuf(&request(bodies.iter().map(|body| json!({"body": body})).collect()));
    let tilde = memchr::memmem::find(&body, b"bad~").unwrap() + 3;
    body[tilde] = 0xFF;
    let records = parsed(from_protobuf(&body, ROOMY));
    assert_eq!(records[0]["message"], "bad\u{fffd}");
    assert_eq!(records.iter().map(|record| record.get("_error").is_some()).collect::<Vec<_>>(), [true, true, false]);
}

fn with_bodies(bodies: &[&[u8]]) -> Vec<u8> {
    let records: Vec<_> = bodies.iter().map(|body| [br#"{"body":"#, *body, b"}"].concat()).collect();
    [br#"{"resourceLogs":[{"scopeLogs":[{"logRecords":["#, &records.join(&b',')[..], b"]}]}]}"].concat()
}

#[test]
fn a_flawed_value_in_json_costs_no_other_record() {
    let nested = |depth| r#"{"arrayValue":{"values":["#.repeat(depth) + &"]}}".repeat(depth);
    let (fits, deep) = (nested(MAX_NESTING), nested(10_000));
    let half = br#"{"stringValue":"cut \ud83d"}"#;
    let body = with_bodies(&[b"{\"stringValue\":\"bad\xff\\n\"}", half, fits.as_bytes(), deep.as_bytes()]);
    let records = parsed(from_json(body, ROOMY));
    assert_eq!([&records[0]["message"], &records[1]["message"]], ["bad\u{fffd}\n", "cut \u{fffd}"]);
    let marked: Vec<_> = records.iter().map(|record| record.get("_error").is_some()).collect();
    assert_eq!(marked, [true, false, false, true]);
    let innermost = (0..MAX_NESTING).fold(&records[3]["message"], |value, _| &value[0]).as_str().unwrap();
    assert_eq!(format!(r#"{{"arrayValue":{innermost}}}"#), nested(10_000 - MAX_NESTING));
}

#[test]
fn a_field_from_a_later_protocol_hides_no_value() {
    let wrap = |inner: Vec<u8>, tag| {
        let mut out = Vec::new();
        wire::put_bytes(&mut out, tag, &inner);
        out
    };
    let value = [wrap(b"kept".into(), 1), wrap(b"new".into(), 9)].concat();
    assert_eq!(parsed(from_protobuf(&[5, 2, 2, 1].into_iter().fold(value, wrap), ROOMY)), [json!({"message": "kept"})]);
}

#[test]
fn empty_values_take_no_more_room_as_protobuf() {
    let body = request(json!([{"attributes": vec![json!({}); 1000]}])).to_string();
    assert!(json::to_protobuf(body.as_bytes()).unwrap().len() < body.len());
}

#[test]
fn a_record_that_grows_too_large_is_given_up_at_the_limit() {
    let empties = json!({"arrayValue": {"values": vec![json!({}); 1000]}});
    for value in [empties, json!({"stringValue": "\u{1}".repeat(200)}), json!({"bytesValue": "AAAA".repeat(300)})] {
        let value: opentelemetry_proto::tonic::common::v1::AnyValue = serde_json::from_value(value).unwrap();
        let mut out = Vec::new();
        let refused = Writer::run(&mut out, 1000, |out| out.any_value(&value.encode_to_vec(), 0)).unwrap_err();
        assert!(matches!(refused.downcast(), Ok(TooLarge::Record(1000))) && out.len() < 1010);
    }
    let plain = protobuf(&request(json!([{"body": {"stringValue": "x".repeat(800)}}])));
    assert_eq!(parsed(from_protobuf(&plain, 250)).len(), 1);
}

#[test]
fn repeating_the_resource_cannot_blow_a_request_up() {
    let body = protobuf(&request(vec![json!({}); 1000].into()));
    assert!(from_protobuf(&body, body.len()).unwrap_err().is::<TooLarge>());
}

#[test]
fn a_damaged_request_gives_an_error_or_valid_json() {
    let (binary, text) = (protobuf(&full_request()), full_request().to_string().into_bytes());
    let mut outcomes = [0; 2];
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let is_json = rng.bool();
        let mut body = if is_json { text.clone() } else { binary.clone() };
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..body.len());
            body[at] = rng.u8(..);
        }
        let records = if is_json { from_json(body, ROOMY) } else { from_protobuf(&body, ROOMY) };
        outcomes[usize::from(records.is_ok() && parsed(records).iter().all(Value::is_object))] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}
