//! Options and tensors, from the plain data that the Python package hands over.

use std::num::NonZeroUsize;

use clap::ValueEnum;
use pyo3::prelude::*;
use umiak::{Feed, Uint8Input};

use crate::arrays;
use crate::host::bad_input;

/// An input's name, and anything that NumPy can make an array of.
pub type NamedArray = (String, Py<PyAny>);

/// Copies, because a session or a report may keep them.
pub fn feed(arrays: Vec<NamedArray>) -> PyResult<Feed> {
    let copy = |(name, array): NamedArray| {
        let tensor = Python::attach(|py| arrays::copy(&name, array.bind(py)))?;
        Ok((name, tensor))
    };
    arrays.into_iter().map(copy).collect()
}

/// A value of an enum, spelled as on the command line.
pub fn choice<T: ValueEnum>(option: &str, text: &str) -> PyResult<T> {
    T::from_str(text, false).map_err(|_| {
        let names =
            T::value_variants().iter().filter_map(|x| Some(x.to_possible_value()?.get_name().to_owned()));
        bad_input(format!("{option} must be one of {}, not {text:?}", names.collect::<Vec<_>>().join(", ")))
    })
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    input_shapes: Vec<(String, Vec<Option<usize>>)>,
    outputs: Vec<String>,
    custom_ops: Vec<(String, String)>,
    precision: String,
    keep_fp32: Vec<String>,
    samples: Vec<Vec<NamedArray>>,
    optimize: bool,
    device: usize,
    tune: bool,
    threads: Option<i64>,
    /// The name, mean and std, and whether the channels are last.
    uint8_inputs: Vec<(String, Vec<f32>, Vec<f32>, bool)>,
}

impl Options {
    pub fn parse(self) -> PyResult<umiak::Options> {
        let mut options = umiak::Options::default();
        options.input_shapes = self.input_shapes;
        options.outputs = self.outputs;
        options.custom_ops = self.custom_ops;
        options.precision = choice("precision", &self.precision)?;
        options.keep_fp32 = self.keep_fp32;
        options.samples = self.samples.into_iter().map(feed).collect::<PyResult<_>>()?;
        options.optimize = self.optimize;
        options.device = self.device;
        options.tune = self.tune;
        options.threads = self.threads.map(thread_count).transpose()?;
        for (name, mean, std, channels_last) in self.uint8_inputs {
            let mut input = Uint8Input::new(&name, &mean, &std);
            input.channels_last = channels_last;
            options.uint8_inputs.push(input);
        }
        Ok(options)
    }
}

pub fn thread_count(count: i64) -> PyResult<NonZeroUsize> {
    let positive = usize::try_from(count).ok().and_then(NonZeroUsize::new);
    positive.ok_or_else(|| bad_input(format!("threads must be 1 or more, not {count}")))
}
