//! Plans and kernel sources are tested everywhere. Tests that need NVRTC or a GPU run with `--ignored`.

mod attention;
mod fused;
mod gates;
mod graphs;
mod layouts;
mod loop_graphs;
mod loops;
mod on_gpu;
mod planning;
mod precisions;
mod random_graphs;
mod resnets;
mod runners;
mod selection;
mod with_nvrtc;
