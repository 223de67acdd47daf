//! Image files and PDFs, as people really save them.

mod alpha;
mod document;
mod encode;
mod fax;
mod jpeg;
mod pdf;
mod still;
mod tiff;
mod walk;

pub use self::document::{Document, Limits};
pub use self::walk::{image_files, is_image};
