//! Which file is which. Nothing here touches the file system.
//!
//! An inode is given out again and many files start alike, so neither names a file. What is followed is a *trail*:
//! one run of content, which moves between files as they are renamed, copied and compressed.

mod fingerprint;
mod marks;
mod names;
mod rules;

pub use fingerprint::{Bytes, Fingerprint, HEAD_BYTES, Likeness, WINDOW_BYTES};
pub use marks::Marks;
pub use names::{natural_key, plain_name, rotation_bases};
pub use rules::{Claim, Kinship, Lost, Sighting, Strength, claim, copy_kinship};
