//! Rewrites an OTLP/JSON request as protobuf, so that one reader serves both encodings.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use super::{MAX_NESTING, SEVERITIES, TOO_DEEP_JSON, wire};
use crate::record::json::{Scanner, unescape, unescape_bytes};
use crate::record::{Spelling, Value};
use crate::source::http::split::value_len;

#[derive(Clone, Copy)]
enum Message {
    Request,
    ResourceLogs,
    Resource,
    ScopeLogs,
    Scope,
    LogRecord,
    KeyValue,
    AnyValue,
    Array,
    KeyValueList,
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Scalar(Form),
    One(Message),
    Many(Message),
}

#[derive(Clone, Copy)]
enum Form {
    Hex,
    Base64,
    Bool,
    Integer,
    Severity,
    Double,
}

/// The tag and type of each field that records are made from.
fn field(message: Message, name: &str) -> Option<(u8, Kind)> {
    use {Form::*, Kind::*, Message::*};
    Some(match (message, name) {
        (Request, "resourceLogs" | "resource_logs") => (1, Many(ResourceLogs)),
        (ResourceLogs, "resource") => (1, One(Resource)),
        (ResourceLogs, "scopeLogs" | "scope_logs") => (2, Many(ScopeLogs)),
        (Resource, "attributes") | (KeyValueList, "values") => (1, Many(KeyValue)),
        (ScopeLogs, "scope") => (1, One(Scope)),
        (ScopeLogs, "logRecords" | "log_records") => (2, Many(LogRecord)),
        (Scope, "name") | (KeyValue, "key") | (AnyValue, "stringValue" | "string_value") => (1, Text),
        (Scope, "version") => (2, Text),
        (Scope, "attributes") => (3, Many(KeyValue)),
        (LogRecord, "timeUnixNano" | "time_unix_nano") => (1, Scalar(Integer)),
        (LogRecord, "severityNumber" | "severity_number") => (2, Scalar(Severity)),
        (LogRecord, "severityText" | "severity_text") => (3, Text),
        (LogRecord, "body") => (5, One(AnyValue)),
        (LogRecord, "attributes") => (6, Many(KeyValue)),
        (LogRecord, "flags") => (8, Scalar(Integer)),
        (LogRecord, "traceId" | "trace_id") => (9, Scalar(Hex)),
        (LogRecord, "spanId" | "span_id") => (10, Scalar(Hex)),
        (LogRecord, "observedTimeUnixNano" | "observed_time_unix_nano") => (11, Scalar(Integer)),
        (LogRecord, "eventName" | "event_name") => (12, Text),
        (KeyValue, "value") => (2, One(AnyValue)),
        (AnyValue, "boolValue" | "bool_value") => (2, Scalar(Bool)),
        (AnyValue, "intValue" | "int_value") => (3, Scalar(Integer)),
        (AnyValue, "doubleValue" | "double_value") => (4, Scalar(Double)),
        (AnyValue, "arrayValue" | "array_value") => (5, One(Array)),
        (AnyValue, "kvlistValue" | "kvlist_value") => (6, One(KeyValueList)),
        (AnyValue, "bytesValue" | "bytes_value") => (7, Scalar(Base64)),
        (Array, "values") => (1, Many(AnyValue)),
        _ => return None,
    })
}

pub fn to_protobuf(body: &[u8]) -> Result<Vec<u8>> {
    let text = as_text(body);
    let mut translator = Translator { json: Scanner::new(&text), body, out: Vec::with_capacity(body.len()) };
    let is_understood = translator.message(Message::Request, 0)?;
    ensure!(translator.json.token().is_none(), translator.json.fail("text after the end of the request"));
    // Acknowledging other JSON as an empty request would lose it without a word.
    ensure!(is_understood, "it has no `resourceLogs`");
    Ok(translator.out)
}

/// Bytes that are not UTF-8 become `?`, so that every offset holds in the body too.
fn as_text(body: &[u8]) -> Cow<'_, str> {
    let marked = || body.utf8_chunks().flat_map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len()]]).collect();
    simdutf8::basic::from_utf8(body).map_or_else(|_| Cow::Owned(marked()), Cow::Borrowed)
}

struct Translator<'a> {
    json: Scanner<'a>,
    /// Strings are copied from here, so that a flaw in one marks its own record.
    body: &'a [u8],
    out: Vec<u8>,
}

impl<'a> Translator<'a> {
    /// Unknown keys are skipped, as the protocol demands. `false` if there were only such keys.
    fn message(&mut self, of: Message, nesting: usize) -> Result<bool> {
        ensure!(self.json.eat(b'{'), self.json.fail("expected an object"));
        let mut more = !self.json.eat(b'}');
        let mut is_understood = !more;
        while more {
            let (name, spelling) = self.json.key()?;
            let known = field(of, &unescaped(name, spelling));
            is_understood |= known.is_some();
            match known {
                Some((tag, kind)) if self.json.token() != Some(b'n') => self.value(tag, kind, nesting)?,
                _ => _ = self.json.value()?,
            }
            more = self.json.more(true)?;
        }
        Ok(is_understood)
    }

    fn value(&mut self, tag: u8, kind: Kind, nesting: usize) -> Result<()> {
        match kind {
            Kind::Text => self.text(tag)?,
            Kind::One(Message::Array | Message::KeyValueList) if nesting == MAX_NESTING => self.too_deep()?,
            Kind::One(of) => {
                let start = wire::open(&mut self.out, tag);
                self.message(of, nesting + usize::from(matches!(of, Message::Array | Message::KeyValueList)))?;
                wire::close(&mut self.out, start);
            }
            Kind::Many(of) => {
                ensure!(self.json.eat(b'['), self.json.fail("expected an array"));
                let mut more = !self.json.eat(b']');
                while more {
                    self.value(tag, Kind::One(of), nesting)?;
                    more = self.json.more(false)?;
                }
            }
            Kind::Scalar(form) => {
                let (at, text) = (self.json.at, self.scalar()?);
                form.put(tag, &text, &mut self.out).with_context(|| format!("the value at byte {at}"))?;
            }
        }
        Ok(())
    }

    fn text(&mut self, tag: u8) -> Result<()> {
        ensure!(self.json.token() == Some(b'"'), self.json.fail("expected a string"));
        let (start, (_, spelling)) = (self.json.at + 1, self.json.value()?);
        let inside = &self.body[start..self.json.at - 1];
        if spelling == Spelling::Plain {
            wire::put_bytes(&mut self.out, tag, inside);
        } else {
            let start = wire::open(&mut self.out, tag);
            unescape_bytes(inside, &mut self.out);
            wire::close(&mut self.out, start);
        }
        Ok(())
    }

    fn too_deep(&mut self) -> Result<()> {
        ensure!(self.json.token() == Some(b'{'), self.json.fail("expected an object"));
        let rest = &self.body[self.json.at..];
        let (len, _) = value_len(rest).ok_or(self.json.fail("an object is never closed"))?;
        wire::put_bytes(&mut self.out, TOO_DEEP_JSON, &rest[..len]);
        self.json.at += len;
        Ok(())
    }

    /// The text of a value that may come with or without quotes.
    fn scalar(&mut self) -> Result<Cow<'a, str>> {
        let start = self.json.at;
        Ok(match self.json.value()? {
            (Value::Text(text), spelling) => unescaped(text, spelling),
            _ => self.json.text[start..self.json.at].into(),
        })
    }
}

fn unescaped(text: &str, spelling: Spelling) -> Cow<'_, str> {
    if spelling != Spelling::Escaped {
        return text.into();
    }
    let mut plain = String::new();
    unescape(text, |piece| plain.push_str(piece));
    plain.into()
}

impl Form {
    fn put(self, tag: u8, text: &str, out: &mut Vec<u8>) -> Result<()> {
        match (self, text) {
            (Form::Hex, _) => put_id(out, tag, text)?,
            (Form::Base64, _) => wire::put_bytes(out, tag, &from_base64(text).context("expected Base64")?),
            (Form::Bool, "true" | "false") => put_integer(out, tag, (text == "true").into()),
            (Form::Bool, _) => bail!("expected true or false"),
            (Form::Integer, _) => put_integer(out, tag, integer(text)?),
            (Form::Severity, _) => put_integer(out, tag, severity(text)?),
            (Form::Double, _) => {
                out.push(tag << 3 | wire::FIXED64);
                out.extend(text.parse::<f64>().context("expected a number")?.to_le_bytes());
            }
        }
        Ok(())
    }
}

fn integer(text: &str) -> Result<u64> {
    text.parse().or_else(|_| text.parse().map(i64::cast_unsigned)).context("expected a 64-bit integer")
}

/// The protocol asks for the number, but generic protobuf libraries write the name.
fn severity(text: &str) -> Result<u64> {
    let Some(name) = text.strip_prefix("SEVERITY_NUMBER_") else { return integer(text) };
    Ok(SEVERITIES.iter().position(|known| *known == name).map_or(0, |index| index as u64 + 1))
}

fn put_integer(out: &mut Vec<u8>, tag: u8, value: u64) {
    out.push(tag << 3 | wire::VARINT);
    wire::put_varint(out, value);
}

/// The protocol asks for hexadecimal, but generic protobuf libraries write Base64.
fn put_id(out: &mut Vec<u8>, tag: u8, text: &str) -> Result<()> {
    let mut id = [0; 16];
    let id = &mut id[..(text.len() / 2).min(16)];
    match hex::decode_to_slice(text, id) {
        Ok(()) => wire::put_bytes(out, tag, id),
        Err(_) => wire::put_bytes(out, tag, &from_base64(text).context("a trace or span id isn't hexadecimal")?),
    }
    Ok(())
}

fn from_base64(text: &str) -> Result<Vec<u8>> {
    let text = text.trim_end_matches('=');
    Ok(STANDARD_NO_PAD.decode(text).or_else(|_| URL_SAFE_NO_PAD.decode(text))?)
}
