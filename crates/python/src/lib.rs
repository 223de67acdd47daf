//! The module `umiak._native`. The Python package around it holds the documented interface, so
//! everything here takes and gives plain data.

mod arrays;
mod dlpack;
mod host;
mod images;
mod inference;
mod model;
mod options;
mod pipelines;
mod products;
mod session;

#[pyo3::pymodule(name = "_native")]
mod native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::dlpack::GpuTensor;
    #[pymodule_export]
    use crate::images::{Document, image_files};
    #[pymodule_export]
    use crate::inference::{Handle, PaddlePredictor, usable_gpus};
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::pipelines::{ImageSteps, Ocr, Predictor};
    #[pymodule_export]
    use crate::products::{Onnx, Quantized};
    #[pymodule_export]
    use crate::session::Session;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const PADDLE_VERSION: &str = umiak_inference::PADDLE_VERSION;

    /// Runs the `umiak` command, and gives its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, words: Vec<OsString>) -> u8 {
        py.detach(|| umiak::cli::main(words))
    }

    /// Also looks for the makers' libraries in this `site-packages` folder.
    #[pyfunction]
    fn add_package_folder(folder: PathBuf) {
        umiak_ir::libraries::add_package_folder(folder);
    }
}
