pub use umiak_cuda::Cuda;
