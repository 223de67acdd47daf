//! Tests of the ONNX writer. Those that need ONNX Runtime run with `--include-ignored`.

mod empty_operands;
mod files;
mod opsets;
mod random_graphs;
