//! OTLP logs: from an `ExportLogsServiceRequest` to one JSON object of fields for each log record.
//!
//! The numbers are the field tags of OpenTelemetry's `logs.proto`.

mod json;
#[cfg(test)]
mod tests;
mod value;
mod wire;

use anyhow::{Result, ensure};

use self::value::Writer;
use self::wire::Wire;
use super::records::{Records, TooLarge};

/// How deep arrays and maps may lie inside each other.
const MAX_NESTING: usize = 64;
/// The field of an `AnyValue`, unused by the protocol, in which JSON that is nested deeper comes as text.
const TOO_DEEP_JSON: u8 = 15;
/// The records, as JSON with their resource, may take this many times the size of the largest body.
const EXPANSION: usize = 4;
/// One of them may be as large as that body, and where there is room for it, this large.
const LARGE_RECORD_BYTES: usize = 16 << 20;

/// The names of severity numbers 1 to 24.
const SEVERITIES: [&str; 24] = [
    "TRACE", "TRACE2", "TRACE3", "TRACE4", "DEBUG", "DEBUG2", "DEBUG3", "DEBUG4", "INFO", "INFO2", "INFO3", "INFO4",
    "WARN", "WARN2", "WARN3", "WARN4", "ERROR", "ERROR2", "ERROR3", "ERROR4", "FATAL", "FATAL2", "FATAL3", "FATAL4",
];

/// Takes the body, so that it is freed before the records are made.
pub fn from_json(body: Vec<u8>, max_body_bytes: usize) -> Result<Records> {
    let protobuf = json::to_protobuf(&body)?;
    drop(body);
    from_protobuf(&protobuf, max_body_bytes)
}

/// Fails with [`TooLarge`] as soon as a record, or all of them, are out of proportion to the largest body.
pub fn from_protobuf(body: &[u8], max_body_bytes: usize) -> Result<Records> {
    let max_bytes = EXPANSION * max_body_bytes;
    let max_record_bytes = max_body_bytes.max(LARGE_RECORD_BYTES).min(max_bytes);
    let mut records = Records { data: Vec::with_capacity((2 * body.len()).min(max_bytes)), ..Records::default() };
    let (mut resource, mut scope) = (Vec::new(), Vec::new());
    wire::each(body, 1, |resource_logs| {
        resource.clear();
        let resource_flaw = Writer::run(&mut resource, max_record_bytes, |out| {
            out.attributes("resource", wire::last(resource_logs, 1)?, 1)
        })?;
        wire::each(resource_logs, 2, |scope_logs| {
            scope.clear();
            let scope_flaw =
                Writer::run(&mut scope, max_record_bytes, |out| write_scope(out, wire::last(scope_logs, 1)?))?;
            wire::each(scope_logs, 2, |record| {
                let start = records.data.len();
                Writer::run(&mut records.data, max_record_bytes, |out| {
                    out.flaw = resource_flaw.or(scope_flaw);
                    out.object(|out| write_record(out, record, [&resource, &scope]))
                })?;
                ensure!(records.data.len() <= max_bytes, TooLarge::Expanded(max_bytes));
                Ok(records.push(start..records.data.len())?)
            })
        })
    })?;
    Ok(records)
}

/// A `google.rpc.Status`, the body of every refusal.
pub fn status(message: &str) -> Vec<u8> {
    let mut out = Vec::new();
    wire::put_bytes(&mut out, 2, message.as_bytes());
    out
}

fn write_scope(out: &mut Writer, scope: &[u8]) -> Result<()> {
    out.optional_object("scope", |out| {
        out.optional_text("name", wire::last(scope, 1)?);
        out.optional_text("version", wire::last(scope, 2)?);
        out.attributes("attributes", scope, 3)
    })
}

fn write_record(out: &mut Writer, record: &[u8], shared: [&[u8]; 2]) -> Result<()> {
    let (mut numbers, mut bytes) = ([0; 13], [&record[..0]; 13]);
    for field in wire::fields(record) {
        match field? {
            (tag @ ..13, Wire::Number(value)) => numbers[tag as usize] = value,
            (tag @ ..13, Wire::Bytes(value)) => bytes[tag as usize] = value,
            _ => {}
        }
    }
    let [_, time_ns, severity, _, _, _, _, _, flags, _, _, observed_ns, _] = numbers;
    let [_, _, _, severity_text, _, body, _, _, _, trace_id, span_id, _, event_name] = bytes;
    out.optional_number("_time", if time_ns == 0 { observed_ns } else { time_ns } / 1000);
    if !body.is_empty() {
        out.key(b"message");
        out.any_value(body, 0)?;
    }
    let severity_name = SEVERITIES.get((severity as usize).wrapping_sub(1)).map_or(&b""[..], |name| name.as_bytes());
    out.optional_text("severity", if severity_text.is_empty() { severity_name } else { severity_text });
    out.optional_number("severity_number", severity);
    out.optional_text("event_name", event_name);
    out.optional_id("trace_id", trace_id);
    out.optional_id("span_id", span_id);
    out.optional_number("trace_flags", flags & 0xFF);
    out.attributes("attributes", record, 6)?;
    shared.into_iter().for_each(|members| out.rendered(members));
    out.optional_text("_error", out.flaw.unwrap_or_default().as_bytes());
    Ok(())
}
