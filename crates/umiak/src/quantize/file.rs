//! The file that holds a quantized model. `docs/int8.md` describes its layout.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use umiak_ir::{Context, Result, ensure, error, write_atomically};
use umiak_paddle::Program;
use umiak_quant::Plan;

use super::Quantization;
use crate::Model;
use crate::outputs::refuse_to_overwrite;

const MAGIC: &[u8; 8] = b"UMIAK-Q8";
const VERSION: u32 = 1;
const NAME_IN_FOLDER: &str = "model.umiak";

fn file_for(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(NAME_IN_FOLDER) } else { path.into() }
}

pub(super) fn save(model: &Model, path: &Path) -> Result<PathBuf> {
    let file = file_for(path);
    refuse_to_overwrite(&file, model.files())?;
    // The folder would then open as the quantized model, and hide the float one.
    let folder = path.canonicalize().ok().filter(|path| path.is_dir());
    let is_beside =
        |source: &PathBuf| source.canonicalize().is_ok_and(|source| source.parent() == folder.as_deref());
    ensure!(
        !model.files().iter().any(is_beside),
        Input,
        "{} holds the float model; give a file name",
        path.display()
    );

    let plan = serde_json::to_vec(&model.quantization.as_ref().map(|quantization| &quantization.plan));
    let plan = plan.map_err(|cause| error!(Io, "{cause}"))?;
    let (graph, weights) = model.program.contents()?;
    write_atomically(&file, |output| {
        output.write_all(MAGIC)?;
        output.write_all(&VERSION.to_le_bytes())?;
        for section in [plan.into(), graph, weights.unwrap_or_default()] {
            output.write_all(&(section.len() as u64).to_le_bytes())?;
            output.write_all(&section)?;
        }
        Ok(())
    })?;
    Ok(file)
}

pub(crate) fn is_stored_model(file: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let has_start =
        file.is_file() && File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    has_start && start == *MAGIC
}

/// The quantized model at `path`, or `None` if that is something else.
pub(crate) fn open(path: &Path) -> Result<Option<Model>> {
    let file = file_for(path);
    if !is_stored_model(&file) {
        return Ok(None);
    }
    if path.is_dir() && Program::open(path).is_ok() {
        log::warn!(
            "using the quantized {}; name the graph file beside it for the float model",
            file.display()
        );
    }
    let contents = fs::read(&file).context(|| file.display())?;
    parse(contents.into(), vec![file.clone()]).map(Some).context(|| file.display())
}

fn parse(mut rest: Bytes, files: Vec<PathBuf>) -> Result<Model> {
    let truncated = || error!(Model, "the quantized model is truncated; copy or quantize it again");
    rest.try_copy_to_slice(&mut [0; MAGIC.len()]).map_err(|_| truncated())?;
    let version = rest.try_get_u32_le().map_err(|_| truncated())?;
    ensure!(
        version == VERSION,
        Unsupported,
        "the quantized model has format version {version}, but this Umiak reads only {VERSION}; update Umiak"
    );
    let mut section = || {
        let length = rest.try_get_u64_le().ok().and_then(|length| usize::try_from(length).ok());
        length
            .filter(|&length| length <= rest.len())
            .map(|length| rest.split_to(length))
            .ok_or_else(truncated)
    };
    let (plan, graph, weights) = (section()?, section()?, section()?);
    let plan = serde_json::from_slice::<Plan>(&plan).map_err(|cause| error!(Model, "{cause}"));
    let plan = plan.and_then(|plan| plan.check().map(|()| plan)).context(|| "its ranges are damaged")?;
    let program = Program::from_bytes(graph, Some(weights).filter(|weights| !weights.is_empty()))?;
    Ok(Model { program, quantization: Some(Arc::new(Quantization { plan, files })), archive: None })
}
