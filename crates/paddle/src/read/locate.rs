//! Finds a model's graph and weights from a file, a path prefix, a folder or a tar archive.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use umiak_ir::{Result, bail, ensure, error};

use super::{archive, sniff};

/// In order of preference, where both hold the same model.
const GRAPH_EXTENSIONS: [&str; 2] = ["json", "pdmodel"];
const WEIGHTS_EXTENSION: &str = "pdiparams";
/// What Paddle 1.x and its suites call the graph, and the weights if they are in one file.
const BARE_GRAPHS: [&str; 2] = ["__model__", "model"];
const BARE_WEIGHTS: [&str; 3] = ["__params__", "params", "weights"];
const ONLY_A_CHECKPOINT: &str = "it holds a training checkpoint (.pdparams) but no inference model; \
                                 export one with paddle.jit.save or your suite's export script";

/// Where a model's files are kept.
#[derive(Clone, Debug)]
pub(crate) enum Store {
    Disk,
    /// The files of a tar archive, by their path below the archive's own.
    Archive {
        path: PathBuf,
        files: BTreeMap<PathBuf, Bytes>,
    },
}

impl Store {
    pub fn has(&self, path: &Path) -> bool {
        match self {
            Self::Disk => path.is_file(),
            Self::Archive { files, .. } => files.contains_key(path),
        }
    }

    pub fn read(&self, path: &Path) -> Result<Bytes> {
        match self {
            Self::Disk => map(path),
            Self::Archive { files, .. } => {
                files.get(path).cloned().ok_or_else(|| error!(Model, "it is not in the archive"))
            }
        }
    }

    /// The file that holds all weights of `graph`, if there is one.
    pub fn weights_beside(&self, graph: &Path) -> Option<PathBuf> {
        let bare = BARE_WEIGHTS.iter().filter(|_| graph.extension().is_none());
        let mut candidates =
            [usual_weights(graph)].into_iter().chain(bare.map(|name| graph.with_file_name(name)));
        candidates.find(|path| self.has(path))
    }

    /// Whether a file, found by looking around, is a graph and not the configuration beside one.
    fn is_graph(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match path.extension().and_then(|extension| extension.to_str()) {
            _ if name.starts_with("._") || !self.has(path) => false, // macOS adds a `._` twin to each file
            Some("pdmodel") => true,
            Some("json") => {
                self.has(&usual_weights(path)) || self.read(path).is_ok_and(|text| sniff::has_pir_key(&text))
            }
            _ => BARE_GRAPHS.contains(&name.as_ref()),
        }
    }

    fn only_graph(&self, mut files: Vec<PathBuf>) -> Result<PathBuf> {
        let has_checkpoint = files.iter().any(|path| path.extension().is_some_and(|x| x == "pdparams"));
        files.retain(|path| self.is_graph(path));
        files.sort_by_key(|path| (path.with_extension(""), path.clone()));
        files.dedup_by_key(|path| path.with_extension("")); // `json` sorts before `pdmodel`
        match &files[..] {
            [graph] => Ok(graph.clone()),
            [] if has_checkpoint => bail!(Model, "{ONLY_A_CHECKPOINT}"),
            [] => bail!(Model, "it holds no Paddle model: no .json graph, .pdmodel or __model__"),
            several => {
                let names: Vec<_> = several.iter().take(10).map(|path| path.display().to_string()).collect();
                let unpack = if matches!(self, Self::Disk) { "" } else { "unpack it and " };
                bail!(Model, "it holds several models; {unpack}pass one of {}", names.join(", "))
            }
        }
    }
}

/// Where Paddle 2 and 3 save the weights of `graph`.
pub(super) fn usual_weights(graph: &Path) -> PathBuf {
    graph.with_extension(WEIGHTS_EXTENSION)
}

/// The graph file that `path` stands for, and where it and its weights are kept.
pub(crate) fn find(path: &Path) -> Result<(Store, PathBuf)> {
    if path.is_dir() {
        let mut files = entries(path)?;
        if !files.iter().any(|file| Store::Disk.is_graph(file)) {
            // Unpacking a published archive leaves the model one folder down.
            let nested: Vec<PathBuf> =
                files.iter().flat_map(|folder| entries(folder).unwrap_or_default()).collect();
            files.extend(nested);
        }
        return Ok((Store::Disk, Store::Disk.only_graph(files)?));
    }
    let is_weights = path.extension().is_some_and(|extension| extension == WEIGHTS_EXTENSION);
    if is_weights || !path.exists() {
        let prefix = if is_weights { path.with_extension("") } else { path.to_owned() };
        let mut graphs = GRAPH_EXTENSIONS.iter().map(|extension| prefix.with_added_extension(extension));
        return match graphs.find(|graph| graph.is_file()) {
            Some(graph) => Ok((Store::Disk, graph)),
            None if path.exists() => {
                bail!(Model, "it holds only weights, and no .json or .pdmodel graph is beside it")
            }
            None if prefix.with_added_extension("pdparams").is_file() => bail!(Model, "{ONLY_A_CHECKPOINT}"),
            None => bail!(Io, "there is no such file or folder, nor a .json or .pdmodel with this prefix"),
        };
    }
    let file = map(path)?;
    if !sniff::is_tar(&file) {
        return Ok((Store::Disk, path.to_owned()));
    }
    let files = archive::files(path, &file)?;
    let names = files.keys().cloned().collect();
    let store = Store::Archive { path: path.to_owned(), files };
    let graph = store.only_graph(names)?;
    Ok((store, graph))
}

/// Whether `path` stays below the folder that it is joined to.
pub(super) fn stays_inside(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn map(path: &Path) -> Result<Bytes> {
    // Opening a named pipe would wait for a writer.
    ensure!(fs::metadata(path)?.is_file(), Model, "it is not a regular file");
    // SAFETY: the map is only read. As with any mapped file, another process must not change it meanwhile.
    let map = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
    Ok(Bytes::from_owner(map))
}
