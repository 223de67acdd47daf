//! Layers that apply a squeeze-and-excite gate to their input.

use umiak_cuda::planned_kernels;
use umiak_gpu::Properties;
use umiak_ir::*;

use crate::fused::{RELU6, averaged, depthwise, pointwise};
use crate::graphs::{Example, Sketch, window};
use crate::on_gpu::{FP16_TOLERANCE, check_all_variants};

fn squeezed(s: &mut Sketch, x: Value) -> Result<Value> {
    s.b.op(Op::AdaptivePool { kind: PoolKind::Average { count_padding: true }, size: vec![1, 1] }, &[x])
}

/// Squeeze-and-excite blocks before wide layers. A warp's rows span several images, and the last slab is partial.
pub fn gated_layers() -> Example {
    Example::new(|s| {
        for (shape, filters) in [([9, 120, 67, 59], 200), ([7, 328, 3, 5], 72)] {
            let x = s.image(shape)?;
            let x = depthwise(s, x, [3, 2], RELU6)?;
            let (means, differences) = (squeezed(s, x)?, s.input(&[shape[0], shape[1], 1, 1])?);
            let squeezed = s.b.add(means, differences)?;
            let gate = pointwise(s, squeezed, shape[1], Activation::Tanh)?;
            let gated = s.b.mul(x, gate)?;
            let y = pointwise(s, gated, filters, Activation::HardSwish)?;
            let y = averaged(s, y)?;
            s.image_output("y", y)?;
        }
        Ok(())
    })
}

#[test]
fn a_wide_layer_applies_its_gate() {
    for (example, count) in [(gated_layers().in_half(), 2), (hidden_gate().in_half(), 1)] {
        let planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
        assert_eq!(
            planned.iter().filter(|kernel| kernel.sources[0].contains("IS_GATED = true")).count(),
            count
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gated_layers_on_gpu() {
    check_all_variants(gated_layers().in_half(), FP16_TOLERANCE);
}

/// The tanh would hide an overflow of the gated input.
fn hidden_gate() -> Example {
    Example::new(|s| {
        let x = s.image([2, 32, 12, 20])?;
        let x = depthwise(s, x, [3, 2], Activation::Relu)?;
        let gate = squeezed(s, x)?;
        let gate = pointwise(s, gate, 32, Activation::Relu)?;
        let gated = s.b.mul(x, gate)?;
        let y = pointwise(s, gated, 96, Activation::Tanh)?;
        let y = s.conv(y, 96, window(3, 1, 1, 1), 1)?;
        s.image_output("y", y)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn an_overflow_at_a_gate_is_reported_on_gpu() {
    let graph = hidden_gate().in_half().graph;
    let filled = |value: f32| [Tensor::new(&[2, 12, 20, 32], vec![value; 2 * 12 * 20 * 32])];
    for runner in [crate::runners::runner(&graph), crate::runners::portable_runner(&graph)] {
        assert!(runner.run(&filled(1.0)).is_ok());
        assert!(runner.run(&filled(2000.0)).unwrap_err().to_string().contains("FP16"));
    }
}
