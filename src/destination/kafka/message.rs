//! A record as a Kafka message, laid out as an item: each part's length, then its bytes.

use std::ffi::CStr;
use std::io::Write;
use std::sync::Arc;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use shipq_storage::RecordId;

use crate::deliver::Refusal;
use crate::deliver::stream::Writer;
use crate::net::kafka::{header, validate_topic};
use crate::record::{Key, Record};
use crate::template::{Escape, Piece, Template};
use crate::time::Rfc3339;

/// In the order of their parts. JSON has only the first, since it holds the others as fields.
const HEADERS: [&CStr; 4] = [header::ID, header::TIME, header::HOST, header::PATH];

/// A topic. It may hold `{field}` or `{field|default}`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Template")]
pub struct TopicTemplate(pub Template);

impl TryFrom<Template> for TopicTemplate {
    type Error = anyhow::Error;

    fn try_from(template: Template) -> Result<Self> {
        validate_topic(template.sample().as_bytes()).map(|()| Self(template))
    }
}

/// What a message's value is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "KafkaFormat")]
pub enum Format {
    /// The record's fields as one object.
    #[default]
    #[serde(alias = "ndjson")]
    Json,
    /// The record's text.
    #[serde(alias = "raw")]
    Text,
}

#[derive(Clone)]
pub struct MessageWriter {
    topic: Arc<Template>,
    key: Option<Arc<Template>>,
    format: Format,
    rendered: String,
}

impl MessageWriter {
    pub fn new(topic: &TopicTemplate, key: Option<&Template>, format: Format) -> Self {
        Self { topic: Arc::new(topic.0.clone()), key: key.cloned().map(Arc::new), format, rendered: String::new() }
    }

    pub fn fixed_topic(&self) -> Option<&str> {
        self.topic.as_literal()
    }

    fn topic(&mut self, record: &Record<'_>) -> Result<&str, Refusal> {
        if let Some(name) = self.topic.as_literal() {
            return Ok(name);
        }
        self.rendered.clear();
        // A made-up name would be a missing topic, which holds every other record back.
        if !self.topic.render(record, Escape::Name, &mut self.rendered) {
            return Err(Refusal(format!("it lacks a field of the topic `{}`", self.topic.as_str())));
        }
        validate_topic(self.rendered.as_bytes()).map_err(|error| Refusal(error.to_string()))?;
        if self.rendered.starts_with("__") && !self.topic.prefix().starts_with("__") {
            return Err(Refusal("its fields name an internal topic".to_owned()));
        }
        Ok(&self.rendered)
    }
}

impl Writer for MessageWriter {
    fn write(&mut self, record: &Record<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let topic = self.topic(record)?;
        part(out, |out| out.extend_from_slice(topic.as_bytes()));
        part(out, |out| {
            if let Some(key) = &self.key {
                key.pieces(record, |(Piece::Literal(text) | Piece::Value(text))| {
                    out.extend_from_slice(text.as_bytes())
                });
            }
        });
        part(out, |out| if self.format == Format::Json { record.write_json(out) } else { record.write_text(out) });
        part(out, |out| write_id(record.id(), out));
        if self.format == Format::Text {
            part(out, |out| out.extend_from_slice(Rfc3339::new(record.time_us()).as_bytes()));
            for key in [Key::HOST, Key::PATH] {
                let text = record.value(key).map_or("", |value| record.text_of(value));
                part(out, |out| out.extend_from_slice(text.as_bytes()));
            }
        }
        Ok(())
    }
}

/// The usual id skips the formatting machinery, which costs more than the rest of the message's frame.
fn write_id(id: RecordId, out: &mut Vec<u8>) {
    if id.part.is_some() || id.rewinds > 0 {
        _ = write!(out, "{id}");
        return;
    }
    let mut epoch = [b'-'; 17];
    _ = hex::encode_to_slice(id.epoch.to_be_bytes(), &mut epoch[..16]);
    out.extend_from_slice(&epoch);
    out.extend_from_slice(itoa::Buffer::new().format(id.record).as_bytes());
}

fn part(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let len = (out.len() - at - 4) as u32;
    out[at..at + 4].copy_from_slice(&len.to_ne_bytes());
}

pub struct Message<'a> {
    pub topic: &'a str,
    /// Empty for none.
    pub key: &'a [u8],
    pub value: &'a [u8],
    headers: Parts<'a>,
}

impl<'a> Message<'a> {
    pub fn read(item: &'a [u8]) -> Self {
        let mut parts = Parts(item);
        let [topic, key, value] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        Self { topic: std::str::from_utf8(topic).unwrap_or_default(), key, value, headers: parts }
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'static CStr, &'a [u8])> {
        HEADERS.into_iter().zip(self.headers.clone()).filter(|(_, value)| !value.is_empty())
    }

    /// A little less than it takes on the wire.
    pub fn bytes(&self) -> usize {
        self.key.len() + self.value.len() + self.headers.0.len()
    }
}

#[derive(Clone)]
struct Parts<'a>(&'a [u8]);

impl<'a> Iterator for Parts<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let (len, rest) = self.0.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u32::from_ne_bytes(*len) as usize)?;
        self.0 = rest;
        Some(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_written_as_it_is_displayed() {
        let ids = [
            (0, 0, None, 0),
            (0xab01, 17, None, 0),
            (u64::MAX, u64::MAX, None, 0),
            (1, 2, Some(0), 0),
            (1, 2, None, 3),
        ];
        for (epoch, record, part, rewinds) in ids {
            let (id, mut out) = (RecordId { epoch, record, part, rewinds }, Vec::new());
            write_id(id, &mut out);
            assert_eq!(out, id.to_string().as_bytes());
        }
    }
}
