//! From what a user names to the folder that holds a model.

use std::path::{Path, PathBuf};

use tempfile::TempDir;
use umiak_ir::{Context, Error, Result, bail};
use walkdir::{DirEntry, WalkDir};

use super::archive::Archive;
use super::hub::{self, Progress};

/// How deep in a folder a model is looked for, and among how many entries.
const MAX_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 100_000;

/// A model's files on disk. Those of an archive last as long as this does.
#[derive(Debug)]
pub struct ModelFiles {
    model: PathBuf,
    _unpacked: Option<TempDir>,
}

impl ModelFiles {
    /// Takes a graph file, a path prefix, a folder with one model at any depth, a `.tar`, `.tar.gz` or `.zip`
    /// archive, a folder of the Hugging Face cache, or the name of a model of `PaddlePaddle` on that hub.
    pub fn find(name: &Path, progress: Progress) -> Result<Self> {
        let is_prefix = || ["json", "pdmodel"].iter().any(|end| name.with_added_extension(end).exists());
        match hub::model_name(name) {
            Some(model) if !name.exists() && !is_prefix() => {
                Ok(Self { model: hub::fetch(model, progress)?, _unpacked: None })
            }
            _ => Self::on_disk(name),
        }
    }

    /// As [`Self::find`], without the hub.
    pub fn on_disk(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self { model: model_folder(path)?, _unpacked: None });
        }
        let archive = if path.is_file() { Archive::of(path)? } else { None };
        let Some(archive) = archive else { return Ok(Self { model: path.to_owned(), _unpacked: None }) };
        let unpacked = TempDir::with_prefix("umiak-").context(|| "cannot make a temporary folder")?;
        archive.unpack(path, unpacked.path())?;
        Ok(Self { model: model_folder(unpacked.path())?, _unpacked: Some(unpacked) })
    }

    /// Whether the path is an archive that must be unpacked before its model can be read.
    pub fn is_compressed(path: &Path) -> bool {
        path.is_file() && matches!(Archive::of(path), Ok(Some(Archive::GzippedTar | Archive::Zip)))
    }

    /// What to open as the model: a folder, a file or a prefix.
    pub fn model(&self) -> &Path {
        &self.model
    }

    /// Puts the name that the user gave before an error, in place of a folder that means nothing to them.
    pub fn blame(&self, name: &Path, error: Error) -> Error {
        let (message, own) = (error.to_string(), self.model.display().to_string());
        match message.strip_prefix(&own).filter(|rest| rest.starts_with([':', std::path::MAIN_SEPARATOR])) {
            Some(rest) => Error::new(error.kind(), format!("{}{rest}", name.display())),
            None => error.context(name.display()),
        }
    }

    /// Where its YAML file is, if it has one.
    pub fn folder(&self) -> &Path {
        if self.model.is_dir() { &self.model } else { self.model.parent().unwrap_or(Path::new("")) }
    }
}

/// The one folder, nearest to `root`, that holds a graph. Without any it is `root`, whose reader says why.
fn model_folder(root: &Path) -> Result<PathBuf> {
    let (mut level, mut seen) = (vec![root.to_owned()], 0);
    for _ in 0..MAX_DEPTH {
        let (mut found, mut below) = (Vec::new(), Vec::new());
        for folder in level {
            let folder = hub::current_snapshot(&folder).unwrap_or(folder);
            let listing = WalkDir::new(&folder).min_depth(1).max_depth(1).sort_by_file_name().into_iter();
            let entries = listing.flatten().filter(is_shown).map(DirEntry::into_path);
            let (folders, files): (Vec<_>, Vec<_>) =
                entries.take(MAX_ENTRIES - seen).partition(|path| path.is_dir());
            seen += folders.len() + files.len();
            below.extend(folders);
            if files.iter().any(|file| is_graph(file)) {
                found.push(folder);
            }
        }
        match &found[..] {
            [] => level = below,
            [folder] => return Ok(folder.clone()),
            several => {
                let name =
                    |folder: &PathBuf| folder.strip_prefix(root).unwrap_or(folder).display().to_string();
                let names: Vec<_> = several.iter().take(10).map(name).collect();
                bail!(Model, "it holds several models; name one folder of {}", names.join(", "))
            }
        }
    }
    Ok(root.to_owned())
}

/// macOS adds hidden twins of all files to an archive.
fn is_shown(entry: &DirEntry) -> bool {
    !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_name() != "__MACOSX"
}

fn is_graph(file: &Path) -> bool {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("pdmodel") => true,
        Some("json") => file.with_extension("pdiparams").is_file() || file.ends_with("inference.json"),
        _ => file.ends_with("__model__") || file.ends_with("model"),
    }
}
