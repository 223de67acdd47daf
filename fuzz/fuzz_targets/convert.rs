//! The whole path from the files to ONNX, as `umiak convert` takes it.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use umiak_ir::Result;
use umiak_onnx::Opset;
use umiak_paddle::ImportOptions;
use umiak_passes::OptimizeOptions;
use umiak_quant::PlaceOptions;

fn convert(input: &[u8]) -> Result<()> {
    let graph = umiak_paddle::import(&umiak_fuzz::open(input)?, &ImportOptions::default())?;
    let graph =
        umiak_passes::optimize(&graph, &OptimizeOptions { target: umiak_passes::Target::OnnxRuntime })?;
    let placing = PlaceOptions { target: umiak_quant::Target::OnnxRuntime, before_opset_13: false };
    let graph = umiak_quant::place(graph, placing)?;
    // The lowest opset takes the most decompositions.
    for opset in [Opset::default(), Opset::AtLeast(0)] {
        umiak_onnx::export(&graph, opset, umiak_onnx::Target::OnnxRuntime)?.to_bytes()?;
    }
    Ok(())
}

fuzz_target!(|input: &[u8]| {
    let _ = convert(input);
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    umiak_fuzz::mutate_graph(data, size, max_size, seed)
});
