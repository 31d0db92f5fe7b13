//! JSON without a tree: values stay slices of the input, and pass through byte for byte.

mod nested;
mod object;
mod scan;
mod string;

pub(crate) use nested::{edit, edit_leaves, elements, find, select};
pub(crate) use object::stage_object;
pub use scan::MAX_DEPTH;
pub(crate) use scan::Scanner;
pub(crate) use string::{closing_quote, unescape_bytes};
pub use string::{escape, unescape, write_lossy, write_string};
