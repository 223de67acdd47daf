//! `umiak run`

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use umiak_ir::{Context, ErrorKind, Result, error, interrupt};

use super::arguments::{CompileArguments, InputArguments};
use super::terminal;
use crate::model::refuse_to_overwrite;
use crate::{Backend, Options, npy};

const EXAMPLES: &str = "\
Examples:
  umiak run ch_PP-OCRv4_rec_infer --input x=line.npy --output-dir out
  umiak run ppyoloe --backend cuda --precision fp16 --input feed.npz --output-dir out";

/// Run a model on inputs from NumPy files
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArguments,
    /// Where to write `output_<i>.npy`, in fetch order
    #[arg(short, long, value_name = "DIR")]
    output_dir: PathBuf,
    /// What runs the model
    #[arg(long, value_enum, default_value_t)]
    backend: Backend,
    /// With --backend cuda, which GPU to use
    #[arg(long, value_name = "N", default_value_t)]
    device: usize,
    /// With --backend cuda, choose kernels by timing them; the choices are cached
    #[arg(long)]
    tune: bool,
    /// Give up on a model that runs for longer, such as one whose loop never ends
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    compile: CompileArguments,
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (model, options) = arguments.compile.open()?;
    let options = Options { device: arguments.device, tune: arguments.tune, ..options };
    let feed = arguments.inputs.read(&model)?;
    let session = model.session(arguments.backend, &options)?;

    let path_of = |index| output_path(&arguments.output_dir, index);
    let sources = [arguments.inputs.files(&model), model.files().to_vec()].concat();
    (0..session.outputs().len()).try_for_each(|index| refuse_to_overwrite(&path_of(index), &sources))?;

    let outputs = match arguments.timeout {
        Some(limit) => within(limit, || session.run(&feed))?,
        None => session.run(&feed)?,
    };
    let folder = &arguments.output_dir;
    std::fs::create_dir_all(folder).context(|| format!("cannot make the folder {}", folder.display()))?;
    for (index, (info, tensor)) in session.outputs().iter().zip(&outputs).enumerate() {
        npy::write(&path_of(index), tensor)?;
        let (name, dtype, shape) = (terminal::escape(&info.name), tensor.dtype(), tensor.shape());
        terminal::summary(format!("wrote {}: {name}, {dtype}{shape:?}", path_of(index).display()));
    }
    Ok(())
}

fn output_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("output_{index}.npy"))
}

/// Interrupts `work` once `limit` has passed.
fn within<T>(limit: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let flag = interrupt::current().unwrap_or_default();
    let (finished, waiting) = mpsc::channel::<()>();
    let shared = flag.clone();
    let timer = thread::spawn(move || {
        let expired = waiting.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
        shared.fetch_or(expired, Ordering::Relaxed);
        expired
    });
    let result = interrupt::watching(flag, work);
    drop(finished);
    let expired = timer.join().unwrap_or(false);
    result.map_err(|error| match error.kind() {
        ErrorKind::Interrupted if expired => error!(Runtime, "the model ran past --timeout ({limit:?})"),
        _ => error,
    })
}
