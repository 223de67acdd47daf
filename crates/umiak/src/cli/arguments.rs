//! The arguments that several commands share.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use umiak_ir::Result;
use umiak_pipelines::is_image;

use super::feeds::FeedReader;
use super::shapes::{bounds, decimals, named, named_shape};
use crate::{Feed, Model, Options, Precision, Uint8Input, npy};

// These structs have plain comments, because clap would show a doc comment as a command's help.

// Which model, and which part of it.
#[derive(Args)]
pub struct ModelArguments {
    /// A graph file, a path prefix, a folder, or a .tar, .tar.gz or .zip archive
    #[arg(value_name = "MODEL")]
    pub model: PathBuf,
    /// The weights file, if it is not named like the graph file
    #[arg(long, value_name = "FILE", help_heading = "Model")]
    pub weights: Option<PathBuf>,
    /// Fix or free the axes of an input, as in x=1x3x48x? (repeatable)
    #[arg(long, value_name = "NAME=SHAPE", value_parser = named_shape, help_heading = "Model")]
    pub input_shape: Vec<(String, Vec<Option<usize>>)>,
    /// Have a float input take uint8 and see (byte - MEAN) / STD, as in x=127.5:127.5 or
    /// x=124,116,104:58,57,57:channels-last (repeatable)
    #[arg(long, value_name = "NAME=MEAN:STD[:channels-last]", value_parser = uint8_input, help_heading = "Model")]
    pub uint8_input: Vec<Uint8Input>,
    /// Cut the graph at these values
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = "Model")]
    pub outputs: Vec<String>,
    /// Pass a Paddle operator through to ONNX (repeatable)
    #[arg(long, value_name = "PADDLE=DOMAIN.OP", value_parser = custom_op, help_heading = "Model")]
    pub custom_op: Vec<(String, String)>,
    #[arg(from_global)]
    threads: Option<NonZeroUsize>,
}

fn uint8_input(text: &str) -> Result<Uint8Input, String> {
    const FORM: &str = "NAME=MEAN:STD[:channels-last], as in x=127.5:127.5";
    let (name, settings) = named(text, FORM)?;
    let (mean, std, channels_last) = match bounds(&settings)[..] {
        [mean, std] => (mean, std, false),
        [mean, std, "channels-last"] => (mean, std, true),
        _ => return Err(format!("expected {FORM}")),
    };
    Ok(Uint8Input { name, mean: decimals(mean)?, std: decimals(std)?, channels_last })
}

fn custom_op(text: &str) -> Result<(String, String), String> {
    named(text, "PADDLE=DOMAIN.OP, as in my_op=com.example.MyOp")
}

pub fn open_model(model: &Path, weights: Option<&Path>) -> Result<Model> {
    if weights.is_some() { Model::from_files(model, weights) } else { Model::open(model) }
}

impl ModelArguments {
    pub fn open(&self) -> Result<Model> {
        open_model(&self.model, self.weights.as_deref())
    }

    pub fn options(&self) -> Options {
        Options {
            input_shapes: self.input_shape.clone(),
            outputs: self.outputs.iter().map(|name| name.trim().to_owned()).collect(),
            uint8_inputs: self.uint8_input.clone(),
            threads: self.threads,
            custom_ops: self.custom_op.clone(),
            ..Options::default()
        }
    }
}

// A model and how to compile it.
#[derive(Args)]
pub struct CompileArguments {
    #[command(flatten)]
    pub model: ModelArguments,
    /// The type to compute in; inputs and outputs keep theirs
    #[arg(long, value_enum, default_value_t, help_heading = "Compiling")]
    pub precision: Precision,
    /// With fp16 or bf16, keep the operator types or output names that match in FP32 (repeatable)
    #[arg(long, value_name = "PATTERN", help_heading = "Compiling")]
    pub keep_fp32: Vec<String>,
    /// With fp16, inputs on which to find layers that overflow: an image, a .npz, or a .npy if there is one
    /// input (repeatable)
    #[arg(long, value_name = "FILE", help_heading = "Compiling")]
    pub sample: Vec<PathBuf>,
    /// Apply no rewrite rules
    #[arg(long, help_heading = "Compiling")]
    pub no_optimize: bool,
}

impl CompileArguments {
    pub fn open(&self) -> Result<(Model, Options)> {
        self.with_options(self.model.open()?)
    }

    /// For a command that reads the weights once, and so need not copy them.
    pub fn open_mapped(&self) -> Result<(Model, Options)> {
        self.with_options(Model::open_mapped(&self.model.model, self.model.weights.as_deref())?)
    }

    fn with_options(&self, model: Model) -> Result<(Model, Options)> {
        let reader = FeedReader::new(&model);
        let options = Options {
            precision: self.precision,
            keep_fp32: self.keep_fp32.clone(),
            samples: self.sample.iter().map(|path| reader.all(path)).collect::<Result<Vec<_>>>()?.concat(),
            optimize: !self.no_optimize,
            ..self.model.options()
        };
        Ok((model, options))
    }

    /// The files that [`Self::open`] read.
    pub fn files(&self, model: &Model) -> Vec<PathBuf> {
        [model.files(), &self.sample].concat()
    }
}

// The tensors to run a model on.
#[derive(Args)]
pub struct InputArguments {
    /// An input as NAME=FILE.npy, all of them as FILE.npz, the only one as FILE.npy, or an image for the model's own
    /// steps (repeatable)
    #[arg(short, long, value_name = "NAME=FILE")]
    pub input: Vec<String>,
}

impl InputArguments {
    /// Reads the files, which leaves checking the tensors to the session.
    pub fn read(&self, model: &Model) -> Result<Feed> {
        let names = model.input_names();
        let (reader, mut feed) = (FeedReader::new(model), Feed::new());
        for (name, path) in self.input.iter().map(|text| split_input(text, &names)) {
            match name {
                Some(name) if !is_image(&path) => feed.push((name.to_owned(), npy::read_named(&path, name)?)),
                _ => feed.extend(reader.one(&path)?),
            }
        }
        Ok(feed)
    }

    pub fn files(&self, model: &Model) -> Vec<PathBuf> {
        let names = model.input_names();
        self.input.iter().map(|text| split_input(text, &names).1).collect()
    }
}

/// Names and paths may both hold a `=`, so the model's own names and existing files decide first.
fn split_input<'a>(text: &'a str, names: &[String]) -> (Option<&'a str>, PathBuf) {
    let mut splits = text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    let known = splits.find(|(name, _)| names.iter().any(|known| known == name));
    match known.or_else(|| text.split_once('=').filter(|_| !PathBuf::from(text).exists())) {
        Some((name, path)) => (Some(name), path.into()),
        None => (None, text.into()),
    }
}
