//! The name under which a model is served, unless it is given one.

use std::path::Path;

use crate::Model;

/// File names that say nothing about the model.
const PLAIN_STEMS: [&str; 3] = ["inference", "model", "__model__"];

impl Model {
    /// The name of the archive or quantized file, or of the folder that the model lies in. Where a folder
    /// holds several models, each has the name of its graph file.
    pub(crate) fn default_name(&self) -> Option<String> {
        // Only the folder is resolved: in a cache of downloads, each file is a link to a nameless blob.
        let file = std::path::absolute(self.files().first()?).ok()?;
        let (folder, stem) = (file.parent()?.canonicalize().ok()?, file.file_stem()?.to_str()?);
        let is_whole_model =
            self.quantization.is_some() || file.extension().is_some_and(|last| last == "tar");
        if !PLAIN_STEMS.contains(&stem) && (is_whole_model || has_other_model(&folder, stem)) {
            return Some(stem.into());
        }
        hub_name(&folder).or(folder.file_name()?.to_str()).map(String::from)
    }
}

fn has_other_model(folder: &Path, stem: &str) -> bool {
    folder.read_dir().into_iter().flatten().flatten().any(|entry| {
        let path = entry.path();
        path.extension().is_some_and(|extension| extension == "pdiparams" || extension == "pdmodel")
            && path.file_stem().is_some_and(|other| other != stem)
    })
}

/// Hugging Face keeps a model in `models--OWNER--NAME/snapshots/REVISION`.
fn hub_name(folder: &Path) -> Option<&str> {
    let snapshots = folder.parent().filter(|parent| parent.ends_with("snapshots"))?;
    snapshots.parent()?.file_name()?.to_str()?.strip_prefix("models--")?.rsplit("--").next()
}
