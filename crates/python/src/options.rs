//! Options and tensors, from the plain data that the Python package hands over.

use clap::ValueEnum;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use umiak::{DType, Feed, Tensor};

use crate::host::{bad_input, exception};

/// An input's name, type name, shape and row-major bytes.
pub type NamedArray = (String, String, Vec<usize>, PyBackedBytes);

pub fn feed(arrays: Vec<NamedArray>) -> PyResult<Feed> {
    let convert = |(name, type_name, shape, bytes): NamedArray| {
        let tensor = Tensor::from_bytes(dtype(&name, &type_name)?, &shape, bytes).map_err(exception)?;
        Ok((name, tensor))
    };
    arrays.into_iter().map(convert).collect()
}

fn dtype(input: &str, type_name: &str) -> PyResult<DType> {
    DType::from_name(type_name)
        .ok_or_else(|| bad_input(format!("input `{input}` is {type_name}, which Umiak lacks")))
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
        Ok(options)
    }
}
