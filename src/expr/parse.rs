//! The grammar of expressions.
//!
//! ```text
//! any     = all ("||" all)*
//! all     = unary ("&&" unary)*
//! unary   = "!" unary | "(" any ")" | field (operator operand)?
//! operand = field | quoted | word
//! ```

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{Comparison, Node, Number, Test};
use crate::record::{FieldPath, json};
use crate::string_type::column;
use crate::time;

const MAX_DEPTH: usize = 64;
/// How much of the text an error shows on either side of the fault.
const SHOWN_BYTES: usize = 100;

/// Longer operators come before their prefixes.
const OPERATORS: [(&str, Comparison); 7] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::Equal),
    ("<=", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("=", Comparison::Equal),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

pub(super) fn parse(text: &str) -> Result<Node> {
    let mut parser = Parser { rest: text };
    let whole = parser.any(0).and_then(|node| match parser.rest.chars().next() {
        None => Ok(node),
        Some(')') => bail!("`)` closes nothing"),
        Some(_) => bail!("expected `&&` or `||` (a value with spaces or brackets needs quotes)"),
    });
    whole.map_err(|cause| {
        let at = text.len() - parser.rest.len();
        let start = text.floor_char_boundary(at.saturating_sub(SHOWN_BYTES));
        let line = text[start..text.ceil_char_boundary(at + SHOWN_BYTES)].replace(char::is_whitespace, " ");
        let indent = " ".repeat(column(&text[start..], at - start) - 1);
        anyhow!("bad expression at column {}: {cause}\n    {line}\n    {indent}^", column(text, at))
    })
}

/// After an error, `rest` starts at the fault.
struct Parser<'t> {
    rest: &'t str,
}

impl<'t> Parser<'t> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, len: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(len);
        self.rest = rest;
        taken
    }

    fn any(&mut self, depth: usize) -> Result<Node> {
        self.chain("||", Node::Any, |parser| parser.chain("&&", Node::All, |parser| parser.unary(depth)))
    }

    fn chain(
        &mut self,
        joint: &str,
        join: fn(Vec<Node>) -> Node,
        link: impl Fn(&mut Self) -> Result<Node>,
    ) -> Result<Node> {
        let mut nodes = vec![link(self)?];
        while self.eat(joint) {
            nodes.push(link(self)?);
        }
        Ok(if nodes.len() == 1 { nodes.remove(0) } else { join(nodes) })
    }

    fn unary(&mut self, depth: usize) -> Result<Node> {
        ensure!(depth <= MAX_DEPTH, "nested more than {MAX_DEPTH} deep");
        if self.eat("!") {
            return Ok(Node::Not(Box::new(self.unary(depth + 1)?)));
        }
        if self.eat("(") {
            let node = self.any(depth + 1)?;
            ensure!(self.eat(")"), "expected `)`");
            return Ok(node);
        }
        ensure!(self.eat("$"), "expected a field, such as `$level`");
        let path = self.field()?;
        let Some((operator, comparison)) = OPERATORS.into_iter().find(|(operator, _)| self.eat(operator)) else {
            return Ok(Node::Test(path, Test::Truthy));
        };
        let node = Node::Test(path, self.test(operator, comparison)?);
        Ok(if operator == "!=" { Node::Not(Box::new(node)) } else { node })
    }

    fn field(&mut self) -> Result<FieldPath> {
        if let Some(name) = self.quoted()? {
            return unescape(name, true).parse();
        }
        let end = self.rest.find(|c: char| c.is_whitespace() || "=!<>()&|~$\"'".contains(c)).unwrap_or(self.rest.len());
        ensure!(end > 0, "expected a field's name after `$`");
        self.take(end).parse()
    }

    fn test(&mut self, operator: &str, comparison: Comparison) -> Result<Test> {
        if self.eat("$") {
            return Ok(Test::Field(comparison, self.field()?));
        }
        let start = self.rest;
        let (text, quoted) = match self.quoted()? {
            Some(text) => (unescape(text, operator == "=="), true),
            None => (self.word()?.to_owned(), false),
        };
        let test = match (operator, Number::parse(&text).filter(|number| number.as_f64().is_finite())) {
            ("==", _) => Ok(Test::Exactly(text)),
            (_, Some(number)) if !quoted || comparison != Comparison::Equal => Ok(Test::Number(comparison, number)),
            ("=" | "!=", _) => text.parse().map(Test::Search),
            _ => time::parse_iso8601(&text)
                .map(|time_us| Test::Time(comparison, time_us))
                .ok_or_else(|| anyhow!("`{operator}` needs a number or an ISO 8601 time")),
        };
        test.inspect_err(|_| self.rest = start)
    }

    fn word(&mut self) -> Result<&'t str> {
        let ends = |&(at, c): &(usize, char)| {
            c.is_whitespace()
                || matches!(c, '(' | ')')
                || ["&&", "||"].iter().any(|joint| self.rest[at..].starts_with(joint))
        };
        let end = self.rest.char_indices().find(ends).map_or(self.rest.len(), |(at, _)| at);
        ensure!(end > 0, "expected a value");
        ensure!(
            !self.rest.starts_with(['=', '!', '<', '>', '~', '&', '|']),
            "expected a value (one that starts like an operator needs quotes)"
        );
        Ok(self.take(end))
    }

    /// The text between quotes, still escaped, if a quote is next.
    fn quoted(&mut self) -> Result<Option<&'t str>> {
        let Some(quote @ (b'"' | b'\'')) = self.rest.bytes().next() else { return Ok(None) };
        let end = json::closing_quote(&self.rest[1..], quote).context("this quote is never closed")?;
        Ok(Some(&self.take(end + 2)[1..=end]))
    }
}

/// A backslash escapes a quote. It escapes itself only in `plain` text: a pattern needs its backslashes.
fn unescape(text: &str, plain: bool) -> String {
    let mut out = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && matches!(next, '"' | '\'' | '\\')) {
            Some('\\') if !plain => out.push_str(r"\\"),
            escaped => out.push(escaped.unwrap_or(c)),
        }
    }
    out
}
