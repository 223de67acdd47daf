//! `umiak run`

use std::path::PathBuf;

use umiak_ir::Result;

use super::arguments::{CompileArguments, InputArguments};
use super::terminal;
use super::timeout::Timeout;
use crate::outputs::{refuse_to_overwrite, write_together};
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
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    compile: CompileArguments,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (model, options) = arguments.compile.open()?;
    let options = Options { device: arguments.device, tune: arguments.tune, ..options };
    let feed = arguments.inputs.read(&model)?;
    let session = model.session(arguments.backend, &options)?;

    let folder = &arguments.output_dir;
    let names: Vec<_> = (0..session.outputs().len()).map(|index| format!("output_{index}.npy")).collect();
    let sources = [arguments.inputs.files(&model), arguments.compile.files(&model)].concat();
    names.iter().try_for_each(|name| refuse_to_overwrite(&folder.join(name), &sources))?;

    let outputs = arguments.timeout.bound(|| session.run(&feed))?;
    write_together(folder, &names, |index, file| npy::write(file, &outputs[index]))?;
    for ((file, info), tensor) in names.iter().zip(session.outputs()).zip(&outputs) {
        let (name, dtype, shape) = (terminal::escape(&info.name), tensor.dtype(), tensor.shape());
        terminal::summary(format!("wrote {}: {name}, {dtype}{shape:?}", folder.join(file).display()));
    }
    Ok(())
}
