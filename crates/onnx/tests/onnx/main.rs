//! Tests of the ONNX writer. Those that need ONNX Runtime run with `--include-ignored`.

mod draft;
mod files;
mod opsets;
mod random_graphs;
mod steps;
