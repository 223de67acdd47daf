//! Reading and importing. What each operator computes is tested by the corpus in `tests/operators`.

mod attention;
mod control;
mod files;
mod hostile;
mod indices;
mod mistakes;
mod models;
mod options;
mod quantization;
mod releases;
