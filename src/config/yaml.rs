//! YAML text as a tree in which every node remembers its place.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::path::Path;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::error::{Error, Place};
use super::expand::{Environment, expand, hide_braces, restore_braces};
use crate::string_type::brief;

const MAX_DEPTH: usize = 64;
/// The limits count with aliases written out, which is how a small file can ask for a huge tree.
const MAX_NODES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;

#[derive(Debug, Clone)]
pub struct Node {
    pub place: Place,
    pub content: Content,
}

#[derive(Debug, Clone)]
pub enum Content {
    /// Scalars stay text until the type that reads them is known, so `version: 1.10` can be a string.
    Scalar {
        text: String,
        written: Written,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Written {
    Plain,
    Quoted,
    /// Came from the environment: never null, and never repeated in an error.
    Expanded,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub place: Place,
    pub value: Node,
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar { text, written: Written::Plain }
            if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"))
    }

    /// Feeds what this node says, and the secrets and certificates that its `*_file` keys name, to `hasher`.
    pub fn digest(&self, base: &Path, hasher: &mut impl Hasher) {
        match &self.content {
            Content::Scalar { text, written } => (text, written).hash(hasher),
            Content::List(items) => {
                items.len().hash(hasher);
                items.iter().for_each(|item| item.digest(base, hasher));
            }
            Content::Map(entries) => {
                entries.len().hash(hasher);
                for Entry { key, value, .. } in entries {
                    key.hash(hasher);
                    value.digest(base, hasher);
                    if let Content::Scalar { text, .. } = &value.content
                        && ["password_file", "token_file", "secret_file", "key_file", "cert_file", "ca_file"]
                            .iter()
                            .any(|ending| key.ends_with(ending))
                    {
                        std::fs::read(base.join(text)).ok().hash(hasher);
                    }
                }
            }
        }
    }
}

pub fn parse(text: &str, environment: Environment<'_>) -> Result<Node, Error> {
    refuse_false_spaces(text)?;
    let text = hide_braces(text);
    let (parser, lines) = (Parser::new_from_str(&text), text.lines().collect());
    let mut loader =
        Loader { parser, lines, last_key: None, environment, anchors: HashMap::new(), size: Size::default() };
    let mut document: Option<Node> = None;
    loop {
        match loader.next()? {
            (Event::StreamEnd, place) => return Ok(document.unwrap_or(Node { place, content: Content::Map(vec![]) })),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, place) => {
                let node = loader.node(event, place, 0)?;
                if !node.is_null() && document.replace(node).is_some() {
                    return Err(Error::at(place, "a config is one YAML document; remove the `---` above"));
                }
            }
        }
    }
}

/// Text that was copied from a web page can be laid out with no-break spaces, which look right and aren't YAML.
fn refuse_false_spaces(text: &str) -> Result<(), Error> {
    for (line, content) in (1..).zip(text.lines()) {
        let Some((before, _)) = content.split_once('\u{a0}') else { continue };
        let key = before.trim_start_matches([' ', '-']);
        if key.is_empty() || key.strip_suffix(':').is_some_and(|name| !name.contains([' ', '#'])) {
            let place = Place { line, column: before.chars().count() + 1 };
            return Err(Error::at(place, "this is a no-break space (U+00A0); use a plain one"));
        }
    }
    Ok(())
}

/// How large the tree has grown.
#[derive(Default)]
struct Size {
    nodes: usize,
    text_bytes: usize,
}

impl Size {
    fn add(&mut self, nodes: usize, text_bytes: usize, depth: usize, place: Place) -> Result<(), Error> {
        self.nodes += nodes;
        self.text_bytes += text_bytes;
        let excess = if depth > MAX_DEPTH {
            format!("is nested more than {MAX_DEPTH} deep")
        } else if self.nodes > MAX_NODES {
            format!("has more than {MAX_NODES} values")
        } else if self.text_bytes > MAX_TEXT_BYTES {
            format!("is over {} MiB with its aliases written out", MAX_TEXT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Error::at(place, format!("the config {excess}")))
    }

    /// Counts a copy of `node` before it is made.
    fn add_copy(&mut self, node: &Node, depth: usize, place: Place) -> Result<(), Error> {
        self.add(1, 0, depth, place)?;
        match &node.content {
            Content::Scalar { text, .. } => self.add(0, text.len(), depth, place),
            Content::List(items) => items.iter().try_for_each(|item| self.add_copy(item, depth + 1, place)),
            Content::Map(entries) => entries.iter().try_for_each(|entry| {
                self.add(0, entry.key.len(), depth, place)?;
                self.add_copy(&entry.value, depth + 1, place)
            }),
        }
    }
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines: Vec<&'a str>,
    /// The last key that was looked up, and its line from there on: a long line is not walked again for each key.
    last_key: Option<(Place, &'a str)>,
    environment: Environment<'a>,
    anchors: HashMap<usize, Node>,
    size: Size,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Place), Error> {
        let place = |marker: &saphyr_parser::Marker| Place { line: marker.line(), column: marker.col() + 1 };
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, place(&span.start))),
            Some(Err(error)) => Err(Error::at(place(error.marker()), format!("not valid YAML: {}", error.info()))),
            None => Err(serde::de::Error::custom("the YAML ends early")),
        }
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node, Error> {
        self.size.add(1, 0, depth, place)?;
        let (content, anchor) = match event {
            // YAML takes the `!$flag` of `when: !$flag` for a tag, and would leave it out of the value.
            Event::Scalar(.., Some(tag)) if !tag.is_yaml_core_schema() => {
                return Err(Error::at(place, "put a value that starts with `!` in quotes"));
            }
            Event::Scalar(text, style, anchor, _) => {
                let text = restore_braces(&text);
                let (text, written) = match expand(&text, self.environment).map_err(|why| Error::at(place, why))? {
                    Cow::Owned(expanded) => (expanded, Written::Expanded),
                    Cow::Borrowed(text) if style == ScalarStyle::Plain => (text.to_owned(), Written::Plain),
                    Cow::Borrowed(text) => (text.to_owned(), Written::Quoted),
                };
                self.size.add(0, text.len(), depth, place)?;
                (Content::Scalar { text, written }, anchor)
            }
            Event::SequenceStart(anchor, _) => (Content::List(self.items(depth)?), anchor),
            Event::MappingStart(anchor, _) => (Content::Map(self.entries(depth)?), anchor),
            Event::Alias(anchor) => {
                let found = self.anchors.get(&anchor);
                let node = found.ok_or_else(|| Error::at(place, "this alias is inside its own anchor"))?;
                self.size.add_copy(node, depth, place)?;
                return Ok(node.clone());
            }
            _ => return Err(Error::at(place, "expected a value")),
        };
        let node = Node { place, content };
        if anchor != 0 {
            self.size.add_copy(&node, depth, place)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items),
                (event, place) => items.push(self.node(event, place, depth + 1)?),
            }
        }
    }

    /// `{password:abc}` and `{password: a,bc}` end in a key with no value. It may be a secret, so it isn't repeated.
    fn ensure_colon(&mut self, key: &str, place: Place) -> Result<(), Error> {
        let (column, rest) = match self.last_key {
            Some((last, rest)) if last.line == place.line && last.column <= place.column => (last.column, rest),
            _ => (1, self.lines.get(place.line - 1).copied().unwrap_or_default()),
        };
        let rest = rest.char_indices().nth(place.column - column).map_or("", |(at, _)| &rest[at..]);
        self.last_key = Some((place, rest));
        let mut after = rest.chars().skip(key.chars().count());
        if after.find(|c| !c.is_whitespace()) == Some(':') {
            return Ok(());
        }
        let advice =
            "expected `key: value`, with a space after the colon; inside { }, put a value with a comma in quotes";
        Err(Error::at(place, advice))
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut merged, mut lines) = (Vec::new(), Vec::new(), HashMap::new());
        loop {
            let (key, style, place) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, style, ..), place) => (restore_braces(&key), style, place),
                (_, place) => return Err(Error::at(place, "a key must be text; quote a value that starts with `{`")),
            };
            let (event, value_place) = self.next()?;
            // The parser places an absent value at the token after it, often lines below.
            let is_absent = matches!(&event, Event::Scalar(text, ScalarStyle::Plain, ..) if text.is_empty());
            let mut value = self.node(event, if is_absent { place } else { value_place }, depth + 1)?;
            if value.is_null() {
                // A template such as `{host}` is better refused by its reader, which knows that it wanted text.
                if style == ScalarStyle::Plain && (key.contains(':') || !entries.is_empty()) {
                    self.ensure_colon(&key, place)?;
                }
                value.place = place;
            }
            if key == "<<" {
                collect_merged(value, &mut merged)?;
            } else if let Some(line) = lines.insert(key.clone(), place.line) {
                let key = brief(&key);
                return Err(Error::at(place, format!("the key `{}` is already on line {line}", key.escape_debug())));
            } else {
                entries.push(Entry { key, place, value });
            }
        }
        entries.extend(merged.into_iter().filter(|entry| lines.insert(entry.key.clone(), 0).is_none()));
        Ok(entries)
    }
}

fn collect_merged(node: Node, merged: &mut Vec<Entry>) -> Result<(), Error> {
    match node.content {
        Content::Map(entries) => merged.extend(entries),
        Content::List(items) => items.into_iter().try_for_each(|item| collect_merged(item, merged))?,
        Content::Scalar { .. } => return Err(Error::at(node.place, "`<<` merges a mapping or a list of mappings")),
    }
    Ok(())
}
