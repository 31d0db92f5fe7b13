//! The `delimiter` parser: columns, quoted as in CSV.

use bumpalo::collections::Vec as ArenaVec;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Parsed, Separator, cut, refuse_bare_cr, refuse_repeats};
use crate::record::{Failure, Key, Keys, Record, Value};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(rename = "DelimiterOptions")]
struct Options {
    /// Any text. Default: a comma.
    delimiter: Option<Separator>,
    /// The character round a column that may hold the delimiter; `""` for none. Default: `"`.
    quote: Option<String>,
    /// A name for each column.
    names: Vec<String>,
    /// The last column may hold the delimiter without quotes. Otherwise more columns than names is an error.
    #[serde(default)]
    rest: bool,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Options")]
#[schemars(rename = "DelimiterParser")]
pub(in crate::process) struct Config(Options);

impl TryFrom<Options> for Config {
    type Error = String;

    fn try_from(options: Options) -> Result<Self, String> {
        refuse_repeats(&options.names)?;
        if options.names.is_empty() {
            return Err("`names` needs a name for each column".into());
        }
        match options.quote.as_deref() {
            Some(quote) if quote.chars().count() > 1 => Err("`quote` is one character, or empty for none".into()),
            Some(quote) if quote == options.delimiter.as_deref().unwrap_or(",") => {
                Err("`quote` and `delimiter` must differ".into())
            }
            _ => Ok(Self(options)),
        }
    }
}

impl Config {
    pub fn build(&self, keys: &mut Keys) -> Delimiter {
        let Options { delimiter, quote, names, rest } = &self.0;
        Delimiter {
            delimiter: delimiter.as_deref().unwrap_or(",").to_owned(),
            quote: quote.as_ref().map_or(Some('"'), |quote| quote.chars().next()),
            columns: names.iter().map(|name| keys.intern(name)).collect(),
            initials: names.iter().fold(0, |initials, name| initials | initial(name)),
            rest: *rest,
        }
    }
}

#[derive(Clone)]
pub(in crate::process) struct Delimiter {
    delimiter: String,
    quote: Option<char>,
    columns: Vec<Key>,
    /// The [`initial`] of every name, which tells most data from a header at once.
    initials: u128,
    rest: bool,
}

impl Delimiter {
    pub(super) fn stage<'a>(&self, record: &mut Record<'a>, text: &'a str) -> Result<Parsed<'a>, Failure> {
        let mut rest = Some(text);
        // With one column, a line that repeats its name may well be data.
        let mut titles = (self.columns.len() > 1).then(|| ArenaVec::new_in(record.arena()));
        let (mut surplus, mut empty) = (false, true);
        for (index, &key) in self.columns.iter().enumerate() {
            let text = rest.ok_or(Failure::new("fewer columns than `names`: is `delimiter` right?"))?;
            let mut value;
            (value, rest) = self.column(record, text)?;
            if let Some(more) = rest.filter(|_| index + 1 == self.columns.len()) {
                // Spreadsheets leave empty columns at the end.
                surplus = self.rest || more.split(self.delimiter.as_str()).any(|extra| !extra.trim_ascii().is_empty());
                value = if surplus { text } else { value };
            }
            empty &= value.is_empty();
            if let Some(so_far) = &mut titles {
                match self.column_titled(record, value, so_far) {
                    Some(column) => so_far.push(column),
                    None => titles = None,
                }
            }
            record.stage(key, Value::Text(value));
        }
        if surplus {
            refuse_bare_cr(text)?;
        }
        Ok(match (titles, surplus && !self.rest) {
            _ if empty => Parsed::Nothing("an empty row"),
            (Some(titles), _) if titles.is_sorted() => Parsed::Nothing("a header line"),
            (Some(_), _) => Parsed::Doubtful(Failure::new("a header whose columns are in another order than `names`")),
            (_, true) => Parsed::Doubtful(Failure::new("more columns than `names`: set `rest: true` if that is right")),
            _ => Parsed::Fields,
        })
    }

    /// The column that has this title, other than those `taken`.
    #[inline]
    fn column_titled(&self, record: &Record<'_>, title: &str, taken: &[usize]) -> Option<usize> {
        if self.initials & initial(title) == 0 {
            return None;
        }
        (0..self.columns.len()).find(|at| same_title(title, record.name(self.columns[*at])) && !taken.contains(at))
    }

    /// The column that starts `text`, and the text after its delimiter if it has one.
    #[inline]
    fn column<'a>(&self, record: &Record<'a>, text: &'a str) -> Result<(&'a str, Option<&'a str>), Failure> {
        if let Some((quote, inside)) = self.quote.and_then(|quote| Some((quote, text.strip_prefix(quote)?))) {
            let (value, after) = unquote(record, inside, quote).ok_or(Failure::new("a quote is never closed"))?;
            let next = after.strip_prefix(self.delimiter.as_str());
            // Otherwise the column merely starts with a quoted word.
            if next.is_some() || after.trim_ascii().is_empty() {
                return Ok((value, next));
            }
        }
        Ok(cut(text, &self.delimiter).map_or((text, None), |(value, rest)| (value, Some(rest))))
    }
}

/// The text up to the closing quote, with doubled quotes made single, and the text after it.
fn unquote<'a>(record: &Record<'a>, text: &'a str, quote: char) -> Option<(&'a str, &'a str)> {
    let mut bytes = [0; 4];
    let quote = &*quote.encode_utf8(&mut bytes);
    let (first, mut rest) = cut(text, quote)?;
    if !rest.starts_with(quote) {
        return Some((first, rest));
    }
    let mut value = record.string(first.len() + 32);
    value.push_str(first);
    while let Some(more) = rest.strip_prefix(quote) {
        let piece;
        (piece, rest) = cut(more, quote)?;
        value.push_str(quote);
        value.push_str(piece);
    }
    Some((value.into_bump_str(), rest))
}

/// `Client IP` is the title of `client_ip`.
fn same_title(title: &str, name: &str) -> bool {
    letters(title).eq(letters(name))
}

fn letters(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().filter(|byte| !matches!(byte, b' ' | b'_' | b'-')).map(|byte| byte.to_ascii_lowercase())
}

/// One bit, the same for titles that are the same.
#[inline]
fn initial(title: &str) -> u128 {
    1 << (letters(title).next().unwrap_or(0) % 128)
}
