//! A validating JSON scanner that neither allocates nor recurses.

use super::string::{escape_at, next_special};
use crate::record::{Failure, Spelling, Value};

/// How deep objects and arrays may nest inside a field.
pub const MAX_DEPTH: u32 = 128;

pub(crate) struct Scanner<'a> {
    pub text: &'a str,
    pub at: usize,
    /// A line break was skipped, so the text can't be copied into NDJSON as it is.
    pub broke_line: bool,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, broke_line: false }
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// Skips white space and gives the byte after it.
    #[inline(always)]
    pub fn token(&mut self) -> Option<u8> {
        loop {
            match self.peek()? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.broke_line = true,
                byte => return Some(byte),
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.token() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    pub fn fail(&self, cause: &'static str) -> Failure {
        Failure::at(if self.at < self.text.len() { cause } else { "the text ends too early" }, self.at)
    }

    /// Reads `"name":`.
    #[inline(always)]
    pub fn key(&mut self) -> Result<(&'a str, Spelling), Failure> {
        if self.token() != Some(b'"') {
            return Err(self.fail("expected a key in double quotes"));
        }
        let key = self.string()?;
        if self.eat(b':') { Ok(key) } else { Err(self.fail("expected `:`")) }
    }

    #[inline(always)]
    pub fn value(&mut self) -> Result<(Value<'a>, Spelling), Failure> {
        match self.token() {
            Some(b'{' | b'[') => {
                let mut inner = Scanner { ..*self };
                inner.skip_nested()?;
                let text = &self.text[self.at..inner.at];
                *self = inner;
                Ok((Value::Json(text), Spelling::Unchecked))
            }
            first => self.scalar(first),
        }
    }

    #[inline(always)]
    fn scalar(&mut self, first: Option<u8>) -> Result<(Value<'a>, Spelling), Failure> {
        let (value, len) = match first {
            Some(b'"') => return self.string().map(|(text, spelling)| (Value::Text(text), spelling)),
            Some(b'0'..=b'9' | b'-') => (self.number()?, 0),
            _ if self.rest().starts_with(b"true") => (Value::Bool(true), 4),
            _ if self.rest().starts_with(b"false") => (Value::Bool(false), 5),
            _ if self.rest().starts_with(b"null") => (Value::Null, 4),
            Some(b'N' | b'I') => return Err(self.fail("expected a value (JSON has no NaN, Infinity or None)")),
            _ => return Err(self.fail("expected a value")),
        };
        self.at += len;
        Ok((value, Spelling::Unchecked))
    }

    /// Reads the string whose opening quote is next, and gives its inside.
    #[inline(always)]
    fn string(&mut self) -> Result<(&'a str, Spelling), Failure> {
        self.at += 1;
        let start = self.at;
        let mut spelling = Spelling::Plain;
        loop {
            self.at = next_special(self.text.as_bytes(), self.at);
            match self.peek() {
                Some(b'"') => break,
                Some(b'\\') => self.at += escape_at(self.rest()).ok_or_else(|| self.fail("invalid escape"))?.1,
                _ => return Err(self.fail("control character in a string")),
            }
            spelling = Spelling::Escaped;
        }
        self.at += 1;
        Ok((&self.text[start..self.at - 1], spelling))
    }

    #[inline(always)]
    pub fn number(&mut self) -> Result<Value<'a>, Failure> {
        let start = self.at;
        let negative = self.peek() == Some(b'-');
        self.at += usize::from(negative);
        let (first, first_at) = (self.peek(), self.at);
        let magnitude = self.digits()?;
        let (whole_end, len) = (self.at, self.at - first_at);
        if first == Some(b'0') && len > 1 {
            return Err(Failure::at("a number starts with 0", start));
        }
        if self.peek() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if let Some(b'e' | b'E') = self.peek() {
            self.at += 1;
            self.at += usize::from(matches!(self.peek(), Some(b'+' | b'-')));
            self.digits()?;
        }
        // Nineteen digits can't overflow the magnitude. `-0` is no integer: it would lose its sign.
        let whole = match (self.at == whole_end && len <= 19, negative) {
            (false, _) => None,
            (true, false) => i64::try_from(magnitude).ok(),
            (true, true) => 0_i64.checked_sub_unsigned(magnitude).filter(|number| *number != 0),
        };
        Ok(whole.map_or_else(|| Value::Number(&self.text[start..self.at]), Value::Int))
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<u64, Failure> {
        let start = self.at;
        let mut number = 0_u64;
        while let Some(digit @ b'0'..=b'9') = self.peek() {
            number = number.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
            self.at += 1;
        }
        if self.at > start { Ok(number) } else { Err(self.fail("expected a digit")) }
    }

    fn skip_nested(&mut self) -> Result<(), Failure> {
        // One bit for each open bracket, set for an object.
        let (mut open, mut depth) = (0_u128, 0);
        loop {
            match self.token() {
                Some(bracket @ (b'{' | b'[')) => {
                    if depth == MAX_DEPTH {
                        return Err(self.fail("nested more than 128 deep"));
                    }
                    self.at += 1;
                    let object = bracket == b'{';
                    if !self.eat(if object { b'}' } else { b']' }) {
                        (open, depth) = (open << 1 | u128::from(object), depth + 1);
                        if object {
                            self.key()?;
                        }
                        continue;
                    }
                }
                first => _ = self.scalar(first)?,
            }
            while depth > 0 && !self.more(open & 1 == 1)? {
                (open, depth) = (open >> 1, depth - 1);
            }
            if depth == 0 {
                return Ok(());
            }
            if open & 1 == 1 {
                self.key()?;
            }
        }
    }

    /// After a value: steps over a comma, or else over the closing bracket.
    #[inline(always)]
    pub fn more(&mut self, object: bool) -> Result<bool, Failure> {
        let more = match (self.token(), object) {
            (Some(b','), _) => true,
            (Some(b'}'), true) | (Some(b']'), false) => false,
            (_, true) => return Err(self.fail("expected `,` or `}`")),
            (_, false) => return Err(self.fail("expected `,` or `]`")),
        };
        self.at += 1;
        Ok(more)
    }
}

impl<'a> Value<'a> {
    /// `text` as a number, if all of it is a JSON number.
    #[inline]
    pub fn number(text: &'a str) -> Option<Self> {
        let mut scanner = Scanner::new(text);
        scanner.number().ok().filter(|_| scanner.at == text.len())
    }
}
