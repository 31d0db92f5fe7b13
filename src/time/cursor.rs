//! The pieces that all time syntaxes are made of.

/// The text that is still to be read.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl Cursor<'_> {
    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        self.eat_if(|next| next == byte)
    }

    #[inline]
    pub fn eat_if(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        self.0.split_first().filter(|(next, _)| wanted(**next)).map(|(_, rest)| self.0 = rest).is_some()
    }

    /// Steps over `word`, in any letter case.
    #[inline]
    pub fn eat_word(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        split.filter(|(next, _)| next.eq_ignore_ascii_case(word.as_bytes())).map(|(_, rest)| self.0 = rest).is_some()
    }

    #[inline]
    pub fn at_digit(&self) -> bool {
        self.0.first().is_some_and(u8::is_ascii_digit)
    }

    /// A number of `min` to `max` digits, nine at most.
    #[inline]
    pub fn number(&mut self, min: usize, max: usize) -> Option<u32> {
        let (mut number, mut len) = (0, 0);
        while let (true, Some(digit @ b'0'..=b'9')) = (len < max, self.0.get(len)) {
            number = number * 10 + u32::from(digit - b'0');
            len += 1;
        }
        self.0 = &self.0[len..];
        (len >= min).then_some(number)
    }

    /// The digits after a decimal point, in millionths. Finer ones are cut off.
    #[inline]
    pub fn fraction(&mut self) -> Option<u32> {
        let before = self.0.len();
        let micros = self.number(1, 6)? * [0, 100_000, 10_000, 1000, 100, 10, 1][before - self.0.len()];
        while self.eat_if(|next| next.is_ascii_digit()) {}
        Some(micros)
    }

    /// Whether all that is left spells this offset.
    pub fn is_offset(mut self, seconds: i32) -> bool {
        self.offset() == Some(seconds) && self.0.is_empty()
    }

    /// `Z`, `UTC`, `GMT`, `+01`, `+0100`, `+01:00` or `GMT+1`, in seconds east of Greenwich.
    #[inline]
    pub fn offset(&mut self) -> Option<i32> {
        if self.eat_word("Z") {
            return Some(0);
        }
        let named = self.eat_word("UTC") || self.eat_word("GMT");
        let sign = match self.0.first() {
            Some(b'+') => 1,
            Some(b'-') => -1,
            _ => return named.then_some(0),
        };
        self.0 = &self.0[1..];
        let hours = self.number(1, 2)?;
        let minutes = if self.eat(b':') || self.at_digit() { self.number(2, 2)? } else { 0 };
        (hours < 24 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60) as i32)
    }
}
