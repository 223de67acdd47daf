//! Dense tensors and their CPU kernels.
