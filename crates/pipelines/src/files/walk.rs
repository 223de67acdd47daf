//! Finding the images in folders.

use std::path::{Path, PathBuf};

use umiak_ir::{Result, error};
use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 10] = ["bmp", "dib", "jfif", "jpeg", "jpg", "pdf", "png", "tif", "tiff", "webp"];

/// The path itself, or if it is a folder, the images and PDFs at any depth in it, sorted by name. Names that
/// start with a dot are passed over. A folder without any such file gives one error.
pub fn image_files(path: &Path) -> Box<dyn Iterator<Item = Result<PathBuf>> + Send> {
    if !path.is_dir() {
        return Box::new([Ok(path.to_owned())].into_iter());
    }
    let is_shown =
        |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let entries =
        WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_shown);
    let file = |entry: walkdir::Result<DirEntry>| match entry {
        Ok(entry) => (entry.file_type().is_file() && is_image(entry.path())).then(|| Ok(entry.into_path())),
        Err(cause) => Some(Err(error!(Io, "{cause}"))),
    };
    let mut files = entries.filter_map(file).peekable();
    let none =
        files.peek().is_none().then(|| Err(error!(Input, "{}: it holds no images or PDFs", path.display())));
    Box::new(files.chain(none))
}

/// Whether the name ends as that of an image or a PDF does.
pub fn is_image(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
