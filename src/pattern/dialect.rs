//! Where the two engines read a pattern differently.

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ast::{
    self, AssertionKind, Ast, ClassAscii, ClassAsciiKind, ClassSetBinaryOp, ClassSetItem, Flag, LiteralKind,
    SpecialLiteralKind,
};

/// The pattern for the linear engine, if that engine takes it to mean what PCRE does.
pub(super) fn linear(pattern: &str, dot_matches_newline: bool) -> Option<Regex> {
    let tree = ast::parse::Parser::new().parse(pattern).ok()?;
    let posix_classes =
        ast::visit(&tree, SameMeaning { pattern, is_extended: false, posix_classes: Vec::new() }).ok()?;
    let mut pattern = pattern.to_owned();
    for ClassAscii { span, kind, negated } in posix_classes.iter().rev() {
        let class = format!("[{}{}]", if *negated { "^" } else { "" }, posix_members(kind));
        pattern.replace_range(span.start.offset..span.end.offset, &class);
    }
    RegexBuilder::new(&pattern).dot_matches_new_line(dot_matches_newline).build().ok()
}

/// What a class such as `[:alpha:]` holds for PCRE. For the linear engine it would hold only ASCII.
fn posix_members(kind: &ClassAsciiKind) -> &'static str {
    match kind {
        ClassAsciiKind::Alnum => r"\pL\pN",
        ClassAsciiKind::Alpha => r"\pL",
        ClassAsciiKind::Ascii => "[:ascii:]",
        ClassAsciiKind::Blank => r"\t\p{Zs}\u180E",
        ClassAsciiKind::Cntrl => r"\p{Cc}",
        ClassAsciiKind::Digit => r"\d",
        ClassAsciiKind::Graph => r"\pL\pM\pN\pP\pS\p{Cf}--[\u061C\u180E\u2066-\u2069]",
        ClassAsciiKind::Lower => r"\p{Ll}",
        ClassAsciiKind::Print => r"\pL\pM\pN\pP\pS\p{Cf}\p{Zs}--[\u061C\u2066-\u2069]",
        ClassAsciiKind::Punct => r"\pP[:punct:]",
        ClassAsciiKind::Space => r"\s\u180E",
        ClassAsciiKind::Upper => r"\p{Lu}",
        ClassAsciiKind::Word => r"\pL\pN\p{Mn}\p{Pc}",
        ClassAsciiKind::Xdigit => r"[:xdigit:]\uFF10-\uFF19\uFF21-\uFF26\uFF41-\uFF46",
    }
}

/// Whether the pattern's author has thought about line breaks.
pub(super) fn mentions_lines(pattern: &str) -> bool {
    ["\n", r"\n", r"\R", r"\s\S", r"\S\s", "(?m", "(?s"].iter().any(|sign| pattern.contains(sign))
}

pub(super) fn has_anchor(pattern: &str) -> bool {
    let plain =
        [r"\\", r"\[", r"\^", r"\$", "[^"].iter().fold(pattern.to_owned(), |text, other| text.replace(other, "_"));
    ["^", "$", r"\A", r"\z", r"\Z", r"\G"].iter().any(|anchor| plain.contains(anchor))
}

struct SameMeaning<'p> {
    pattern: &'p str,
    /// `(?x)` has been seen.
    is_extended: bool,
    /// These mean the same once they are spelled out.
    posix_classes: Vec<ClassAscii>,
}

impl SameMeaning<'_> {
    /// To PCRE, `(?R)` is recursion. It has no `(?-u)`, with which a match could end inside a character.
    fn flags(&mut self, flags: &ast::Flags) -> Result<(), ()> {
        self.is_extended |= flags.flag_state(Flag::IgnoreWhitespace) == Some(true);
        same(flags.flag_state(Flag::CRLF).is_none() && flags.flag_state(Flag::Unicode) != Some(false))
    }
}

fn same(is_same: bool) -> Result<(), ()> {
    is_same.then_some(()).ok_or(())
}

/// To PCRE, `\v` is any line break.
fn literal(literal: &ast::Literal) -> Result<(), ()> {
    same(literal.kind != LiteralKind::Special(SpecialLiteralKind::VerticalTab))
}

impl ast::Visitor for SameMeaning<'_> {
    type Output = Vec<ClassAscii>;
    type Err = ();

    fn finish(self) -> Result<Self::Output, ()> {
        Ok(self.posix_classes)
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), ()> {
        match node {
            // To PCRE, `a++` is possessive and `\<` is a plain `<`.
            Ast::Repetition(outer) if matches!(*outer.ast, Ast::Repetition(_)) => Err(()),
            Ast::Assertion(assertion) => match assertion.kind {
                AssertionKind::WordBoundaryStartAngle | AssertionKind::WordBoundaryEndAngle => Err(()),
                _ => Ok(()),
            },
            Ast::Literal(own) => literal(own),
            Ast::Flags(set) => self.flags(&set.flags),
            Ast::Group(group) => group.flags().map_or(Ok(()), |flags| self.flags(flags)),
            // Even under `(?x)`, PCRE keeps the spaces and `#` in a class.
            Ast::ClassBracketed(class) if self.is_extended => {
                let text = &self.pattern[class.span.start.offset..class.span.end.offset];
                same(!text.contains(|c: char| c.is_whitespace() || c == '#'))
            }
            _ => Ok(()),
        }
    }

    // PCRE has neither nested classes nor `&&`, `--` and `~~` in a class: those are all plain characters.
    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), ()> {
        match item {
            ClassSetItem::Bracketed(_) => Err(()),
            ClassSetItem::Literal(own) => literal(own),
            ClassSetItem::Ascii(class) => {
                self.posix_classes.push(class.clone());
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ClassSetBinaryOp) -> Result<(), ()> {
        Err(())
    }
}
