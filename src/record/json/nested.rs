//! Reaching into objects and arrays that are kept as text. The text is known to be valid and of bounded depth.
//!
//! All levels share one scanner and one output: with one each, a deep record would cost its size times its depth.

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};

use super::escape;
use super::scan::Scanner;
use crate::record::value::unescape_in;
use crate::record::{Field, FieldPath, Key, Spelling, Value};

/// A member of an object, or an element of an array, whose value is yet to be read.
struct Member<'a> {
    /// Elements have none.
    name: Option<&'a str>,
    index: usize,
    /// The text of the key and colon.
    key_text: &'a str,
    is_nested: bool,
}

/// How a path relates to a member.
enum Reach<'p> {
    Itself,
    Inside(&'p str),
}

impl Member<'_> {
    fn reach<'p>(&self, path: &'p str) -> Option<Reach<'p>> {
        let mut index = itoa::Buffer::new();
        match path.strip_prefix(self.name.unwrap_or_else(|| index.format(self.index)))? {
            "" => Some(Reach::Itself),
            rest => rest.strip_prefix('.').filter(|_| self.is_nested).map(Reach::Inside),
        }
    }

    /// A path that meets an array without giving an index goes on in every element.
    fn reach_all<'p>(&self, path: &'p str) -> Option<Reach<'p>> {
        let is_indexed = || path.split('.').next().is_some_and(|first| first.parse::<usize>().is_ok());
        if self.name.is_some() || is_indexed() {
            self.reach(path)
        } else {
            self.is_nested.then_some(Reach::Inside(path))
        }
    }
}

struct Walker<'a> {
    scanner: Scanner<'a>,
    arena: &'a Bump,
}

impl<'a> Walker<'a> {
    fn new(json: &'a str, arena: &'a Bump) -> Self {
        Self { scanner: Scanner::new(json), arena }
    }

    /// Steps into the object or array that is next, and tells whether it is an object.
    fn enter(&mut self) -> bool {
        let is_object = self.scanner.token() == Some(b'{');
        self.scanner.at += 1;
        is_object
    }

    /// Steps to the value of the next member, or else over the closing bracket.
    #[inline]
    fn member(&mut self, in_object: bool, index: usize) -> Option<Member<'a>> {
        let scanner = &mut self.scanner;
        if scanner.eat(if in_object { b'}' } else { b']' }) {
            return None;
        }
        scanner.eat(b',');
        scanner.token()?;
        let start = scanner.at;
        let name = match in_object.then(|| scanner.key()).transpose().ok()? {
            Some((name, Spelling::Escaped)) => Some(unescape_in(name, self.arena)),
            key => key.map(|(name, _)| name),
        };
        let is_nested = matches!(scanner.token()?, b'{' | b'[');
        Some(Member { name, index, key_text: &scanner.text[start..scanner.at], is_nested })
    }

    /// Reads a member's value, and gives its text too.
    #[inline]
    fn value(&mut self) -> Option<(Field<'a>, &'a str)> {
        let start = self.scanner.at;
        let (value, spelling) = self.scanner.value().ok()?;
        Some((Field { key: Key::REMOVED, spelling, value }, &self.scanner.text[start..self.scanner.at]))
    }

    fn find(&mut self, path: &str) -> Option<Field<'a>> {
        let (in_object, mut index, mut found) = (self.enter(), 0, None);
        while let Some(member) = self.member(in_object, index) {
            match member.reach(path) {
                Some(Reach::Itself) => found = Some(self.value()?.0),
                Some(Reach::Inside(rest)) => found = self.find(rest).or(found),
                None => _ = self.value()?,
            }
            index += 1;
        }
        found
    }
}

/// The value at `path`. Of duplicate keys, the last counts.
pub(crate) fn find<'a>(json: &'a str, path: &str, arena: &'a Bump) -> Option<Value<'a>> {
    Walker::new(json, arena).find(path).map(|field| field.value(arena))
}

pub(crate) fn elements<'a>(array: &'a str, arena: &'a Bump) -> impl Iterator<Item = Value<'a>> {
    let mut walker = Walker::new(array, arena);
    walker.enter();
    (0..).map_while(move |index| {
        walker.member(false, index)?;
        Some(walker.value()?.0.value(arena))
    })
}

/// What a value is to become; `None` removes it. One that stays the same keeps its spelling.
type Change<'c, 'a> = &'c mut dyn FnMut(Value<'a>) -> Option<Value<'a>>;

/// `json` with each value at `path` changed.
pub(crate) fn edit<'a>(json: &'a str, path: &str, arena: &'a Bump, change: Change<'_, 'a>) -> &'a str {
    rebuild(json, arena, change, path, |member, path| match member.reach_all(path) {
        Some(Reach::Itself) => Fate::Changes,
        Some(Reach::Inside(rest)) => Fate::Opens(rest),
        None => Fate::Stays,
    })
}

/// `json` with each string, number and constant in it changed, at any depth.
pub(crate) fn edit_leaves<'a>(json: &'a str, arena: &'a Bump, change: Change<'_, 'a>) -> &'a str {
    rebuild(json, arena, change, (), |member, ()| if member.is_nested { Fate::Opens(()) } else { Fate::Changes })
}

/// `json`, the value of the field `name`, with only what `paths` name.
pub(crate) fn select<'a>(json: &'a str, name: &str, paths: &[FieldPath], arena: &'a Bump) -> &'a str {
    // What is left of the paths at each open level, one level after another.
    let inside = paths.iter().filter_map(|path| path.as_str().strip_prefix(name)?.strip_prefix('.'));
    let mut rests = ArenaVec::from_iter_in(inside, arena);
    rebuild(json, arena, &mut Some, (0, rests.len()), |member, (start, end)| {
        rests.truncate(end);
        for at in start..end {
            match member.reach_all(rests[at]) {
                Some(Reach::Itself) => return Fate::Stays,
                Some(Reach::Inside(rest)) => rests.push(rest),
                None => {}
            }
        }
        if rests.len() > end { Fate::Opens((end, rests.len())) } else { Fate::Goes }
    })
}

enum Fate<P> {
    Stays,
    Changes,
    Goes,
    /// Its own members are decided on, each with this.
    Opens(P),
}

fn rebuild<'a, P: Copy>(
    json: &'a str,
    arena: &'a Bump,
    change: Change<'_, 'a>,
    place: P,
    mut decide: impl FnMut(&Member<'a>, P) -> Fate<P>,
) -> &'a str {
    let out = ArenaString::with_capacity_in(json.len(), arena);
    let mut rebuild = Rebuild { walker: Walker::new(json, arena), change, out };
    rebuild.level(place, &mut decide);
    rebuild.out.into_bump_str()
}

struct Rebuild<'c, 'a> {
    walker: Walker<'a>,
    change: Change<'c, 'a>,
    out: ArenaString<'a>,
}

impl<'a> Rebuild<'_, 'a> {
    fn level<P: Copy>(&mut self, place: P, decide: &mut impl FnMut(&Member<'a>, P) -> Fate<P>) {
        let (in_object, mut index) = (self.walker.enter(), 0);
        self.out.push(if in_object { '{' } else { '[' });
        let start = self.out.len();
        while let Some(member) = self.walker.member(in_object, index) {
            let before = self.out.len();
            if before > start {
                self.out.push(',');
            }
            self.out.push_str(member.key_text);
            match decide(&member, place) {
                Fate::Opens(inner) => self.level(inner, decide),
                fate if self.value(&fate).is_none() => self.out.truncate(before),
                _ => {}
            }
            index += 1;
        }
        self.out.push(if in_object { '}' } else { ']' });
    }

    /// Writes the value that is next, or gives `None` if it goes.
    fn value<P>(&mut self, fate: &Fate<P>) -> Option<()> {
        let (arena, (field, text)) = (self.walker.arena, self.walker.value()?);
        let new = match fate {
            Fate::Goes => return None,
            Fate::Changes => {
                let old = field.value(arena);
                Some((self.change)(old)?).filter(|new| *new != old)
            }
            Fate::Stays | Fate::Opens(_) => None,
        };
        match new {
            None => self.out.push_str(text),
            Some(value @ (Value::Text(_) | Value::Bytes(_) | Value::Time(_))) => {
                self.out.push('"');
                escape(value.to_text(arena), |piece| self.out.push_str(piece));
                self.out.push('"');
            }
            Some(value) => self.out.push_str(value.to_text(arena)),
        }
        Some(())
    }
}

/// Valid JSON has line breaks only between tokens, so they go, along with the indentation.
pub(super) fn on_one_line<'a>(json: &str, arena: &'a Bump) -> &'a str {
    let mut out = ArenaString::with_capacity_in(json.len(), arena);
    json.split(['\n', '\r']).for_each(|line| out.push_str(line.trim_ascii()));
    out.into_bump_str()
}
