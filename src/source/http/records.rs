//! The records of one request.

use std::ops::Range;

use shipq_storage::{NewBlock, Origin, Span};

/// Bounds the memory that a body of tiny records takes beside its own bytes.
pub const MAX_RECORDS: usize = 1_000_000;

/// The request is well formed, but past a limit.
#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("the request holds more than {MAX_RECORDS} records")]
    Count,
    #[error("the request's records take more than {0} bytes once each has its resource and scope")]
    Expanded(usize),
    #[error("one record takes more than {0} bytes as JSON, with its resource and scope")]
    Record(usize),
}

#[derive(Debug, Default)]
pub struct Records {
    pub data: Vec<u8>,
    pub spans: Vec<Span>,
    /// The `_error` of every record.
    pub error: Option<&'static str>,
}

impl Records {
    /// Adds a record, unless it is empty.
    pub fn push(&mut self, range: Range<usize>) -> Result<(), TooLarge> {
        if range.is_empty() {
            return Ok(());
        }
        if self.spans.len() == MAX_RECORDS {
            return Err(TooLarge::Count);
        }
        self.spans.push(Span { start: range.start as u32, len: range.len() as u32 });
        Ok(())
    }

    /// The records in blocks of about `block_bytes`, the unit that consumers spread over their threads.
    pub fn blocks<'a>(&'a self, origin: &'a Origin, received_us: i64, block_bytes: usize) -> Vec<NewBlock<'a>> {
        let mut rest = &self.spans[..];
        std::iter::from_fn(|| {
            let end = rest.first()?.start as usize + block_bytes;
            let spans = rest.split_off(..rest.partition_point(|span| (span.start as usize) < end))?;
            Some(NewBlock { origin, received_us, data: &self.data, spans })
        })
        .collect()
    }

    #[cfg(test)]
    pub fn texts(&self) -> Vec<String> {
        let text = |span: &Span| String::from_utf8(self.data[span.start as usize..][..span.len as usize].to_vec());
        self.spans.iter().map(|span| text(span).unwrap()).collect()
    }
}
