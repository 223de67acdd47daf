//! Several layers in one kernel.

use umiak_cuda::planned_kernels;
use umiak_gpu::Properties;
use umiak_ir::*;

use crate::graphs::{Example, Sketch, window};
use crate::on_gpu::{FP16_TOLERANCE, check_all_variants};
use crate::planning::kernels;

pub const RELU6: Activation = Activation::Clip { min: 0.0, max: 6.0 };

pub fn activated(
    s: &mut Sketch,
    x: Value,
    filters: usize,
    window: Window,
    groups: usize,
    kind: Activation,
) -> Result<Value> {
    let y = s.conv(x, filters, window, groups)?;
    s.b.activation(kind, y)
}

pub fn pointwise(s: &mut Sketch, x: Value, filters: usize, kind: Activation) -> Result<Value> {
    activated(s, x, filters, window(1, 1, 1, 0), 1, kind)
}

pub fn depthwise(s: &mut Sketch, x: Value, [kernel, stride]: [usize; 2], kind: Activation) -> Result<Value> {
    let channels = s.b.known_extent(x, 1).unwrap();
    activated(s, x, channels, window(kernel, stride, 1, kernel / 2), channels, kind)
}

pub fn max_pooled(s: &mut Sketch, x: Value) -> Result<Value> {
    s.b.op(Op::Pool { kind: PoolKind::Max, window: window(3, 2, 1, 1), ceil: false }, &[x])
}

/// Keeps `x` in FP16, which an output is not, and shows a fault in any of its elements.
pub fn averaged(s: &mut Sketch, x: Value) -> Result<Value> {
    let kind = PoolKind::Average { count_padding: true };
    s.b.op(Op::Pool { kind, window: window(2, 1, 1, 0), ceil: false }, &[x])
}

pub fn separable_blocks() -> Example {
    Example::new(|s| {
        let x = s.input(&[2, 3, 45, 67])?;
        let y = activated(s, x, 16, window(3, 2, 1, 1), 1, Activation::HardSwish)?;
        let y = depthwise(s, y, [3, 1], Activation::Relu)?;
        let first = pointwise(s, y, 24, Activation::HardSwish)?;

        let y = pointwise(s, first, 136, RELU6)?;
        let y = depthwise(s, y, [3, 1], RELU6)?;
        let y = s.conv(y, 24, window(1, 1, 1, 0), 1)?;
        let residual = s.b.add(y, first)?;

        let y = pointwise(s, residual, 72, Activation::Silu)?;
        let expanded = depthwise(s, y, [5, 2], Activation::Silu)?;

        let y = depthwise(s, residual, [3, 2], Activation::HardSwish)?;
        let y = pointwise(s, y, 200, Activation::HardSwish)?;
        let y = depthwise(s, y, [5, 1], Activation::Relu)?;
        let y = pointwise(s, y, 42, Activation::Tanh)?;
        s.output("projected", y);
        s.image_output("expanded", expanded)
    })
}

/// Depthwise layers whose results have two readers, and a gate before a projection.
pub fn lone_layers() -> Example {
    Example::new(|s| {
        let (x, gate) = (s.input(&[3, 3, 41, 38])?, s.input(&[3, 40, 1, 1])?);
        let mut y = activated(s, x, 40, window(3, 1, 1, 1), 1, Activation::Relu)?;
        for shape in [[7, 1], [2, 1], [4, 2]] {
            s.image_output("y", y)?;
            y = depthwise(s, y, shape, Activation::HardSwish)?;
        }
        s.image_output("y", y)?;
        let gated = s.b.mul(y, gate)?;
        let y = pointwise(s, gated, 56, Activation::Relu)?;
        s.image_output("gated", y)
    })
}

/// A feed-forward layer, bottlenecks whose wide result is also a residual, and a head with very few filters.
pub fn back_to_back_products() -> Example {
    Example::new(|s| {
        let x = s.input(&[3, 9001, 96])?;
        let y = s.linear(x, 384)?;
        let y = s.b.activation(Activation::Gelu, y)?;
        let y = s.linear(y, 96)?;
        let y = s.b.add(y, x)?;
        s.output("feed-forward", y);

        let (x, residual) = (s.image([2, 64, 115, 113])?, s.image([2, 256, 115, 113])?);
        let residual = depthwise(s, residual, [3, 1], RELU6)?;
        let y = s.conv(x, 256, window(1, 1, 1, 0), 1)?;
        let y = s.b.add(y, residual)?;
        let wide = s.b.activation(Activation::Relu, y)?;
        let y = pointwise(s, wide, 64, Activation::Relu)?;
        s.image_output("narrow", y)?;
        let pooled = averaged(s, wide)?;
        s.image_output("wide", pooled)?;

        let x = s.image([2, 64, 15, 13])?;
        let y = activated(s, x, 64, window(3, 2, 1, 1), 1, Activation::Relu)?;
        let y = pointwise(s, y, 3, Activation::Sigmoid)?;
        let mean = s.b.reduce(Reduction::Mean, y, &[0], true)?;
        s.output("head", mean);
        Ok(())
    })
}

/// Layers whose results and residuals are all FP16, so that TMA can move them. Their tiles are ragged both ways.
pub fn tma_epilogues() -> Example {
    Example::new(|s| {
        for (shape, kernel) in [([5, 200, 99, 121], 1), ([1, 72, 25, 17], 3)] {
            let x = s.image(shape)?;
            let x = depthwise(s, x, [3, 2], RELU6)?;
            let y = activated(s, x, 264, window(kernel, 1, 1, kernel / 2), 1, Activation::HardSwish)?;
            let y = s.conv(y, shape[1], window(kernel, 1, 1, kernel / 2), 1)?;
            let y = s.b.add(y, x)?;
            let y = averaged(s, y)?;
            s.image_output("y", y)?;
        }
        Ok(())
    })
}

/// Its output is int8 levels.
pub fn int8_back_to_back_products() -> Example {
    Example::new(|s| {
        let x = s.image([4, 64, 101, 99])?;
        let x = s.quantized(x, 1.0 / 128.0)?;
        let y = s.int8_conv(x, 256, window(1, 1, 1, 0), 1)?;
        let y = s.quantized(y, 0.02)?;
        let y = s.int8_conv(y, 64, window(1, 1, 1, 0), 1)?;
        let step = s.b.scalar(DType::F32, 0.02);
        let levels = s.b.op(Op::Quantize { axis: None }, &[y, step])?;
        s.image_output("y", levels)
    })
}

pub fn count(example: &Example, kernel: &str) -> usize {
    kernels(example).into_iter().filter(|&name| name == kernel).count()
}

#[test]
fn tma_can_do_an_epilogue_with_and_without_a_residual() {
    let example = tma_epilogues().in_half();
    let planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
    for has_residual in [false, true] {
        let wanted = ["HAS_TMA_EPILOGUE = true".into(), format!("HAS_RESIDUAL = {has_residual}")];
        let is_such = |source: &String| wanted.iter().all(|flag| source.contains(flag));
        assert_eq!(planned.iter().filter(|kernel| kernel.sources.iter().any(is_such)).count(), 2);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn tma_epilogues_on_gpu() {
    check_all_variants(tma_epilogues().in_half(), FP16_TOLERANCE);
}

#[test]
fn a_pointwise_product_shares_the_kernel_of_the_one_before() {
    assert_eq!(count(&back_to_back_products().in_half(), "back_to_back"), 3);
    assert_eq!(count(&int8_back_to_back_products(), "back_to_back"), 1);
}

#[test]
#[ignore = "needs a GPU"]
fn back_to_back_products_on_gpu() {
    check_all_variants(back_to_back_products().in_half(), FP16_TOLERANCE);
    check_all_variants(int8_back_to_back_products(), 0.0);
}

#[test]
fn a_depthwise_convolution_shares_its_kernel_with_its_neighbours() {
    let planned = kernels(&separable_blocks().in_half());
    let layers = Vec::from_iter(planned.into_iter().filter(|&name| name != "pointwise"));
    assert_eq!(
        layers,
        [
            "first_depthwise_project",
            "expand_depthwise_project",
            "expand_depthwise",
            "depthwise_project",
            "depthwise_project"
        ]
    );
}

#[test]
fn a_result_with_another_reader_is_stored() {
    let planned = kernels(&lone_layers().in_half());
    assert!(!planned.iter().any(|name| name.contains("expand") || name.contains("project")), "{planned:?}");
    assert!(planned.contains(&"first_layer") && planned.contains(&"gemm_direct"), "{planned:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn separable_blocks_on_gpu() {
    check_all_variants(separable_blocks().in_half(), FP16_TOLERANCE);
}

#[test]
#[ignore = "needs a GPU"]
fn lone_layers_on_gpu() {
    check_all_variants(lone_layers().in_half(), FP16_TOLERANCE);
}

/// The tanh at the end would hide it.
#[test]
#[ignore = "needs a GPU"]
fn an_overflow_between_fused_layers_is_reported_on_gpu() {
    let example = Example::new(|s| {
        let x = s.image([1, 16, 12, 20])?;
        let weight = s.b.tensor(Tensor::new(&[32, 16, 1, 1], vec![100f32; 32 * 16]));
        let y = s.b.op(Op::Conv { window: window(1, 1, 1, 0), groups: 1 }, &[x, weight])?;
        let y = depthwise(s, y, [3, 1], RELU6)?;
        let y = pointwise(s, y, 16, Activation::Tanh)?;
        s.output("y", y);
        Ok(())
    });
    let runner = crate::runners::runner(&example.in_half().graph);
    let filled = |value: f32| [Tensor::new(&[1, 12, 20, 16], vec![value; 12 * 20 * 16])];
    assert!(runner.run(&filled(1.0)).is_ok());
    assert!(runner.run(&filled(100.0)).unwrap_err().to_string().contains("FP16"));
}

/// The tanh would hide it here too.
#[test]
#[ignore = "needs a GPU"]
fn an_overflow_between_chained_products_is_reported_on_gpu() {
    for (kernel, name) in [(1, "back_to_back"), (3, "bottleneck")] {
        let example = Example::new(|s| {
            let x = s.image([1, 32, 12, 20])?;
            let x = max_pooled(s, x)?;
            let weight =
                s.b.tensor(Tensor::new(&[32, 32, kernel, kernel], vec![100f32; 32 * 32 * kernel * kernel]));
            let y = s.b.op(Op::Conv { window: window(kernel, 1, 1, 0), groups: 1 }, &[x, weight])?;
            let y = pointwise(s, y, 64, Activation::Tanh)?;
            let y = max_pooled(s, y)?;
            s.image_output("y", y)
        });
        let example = example.in_half();
        assert_eq!(count(&example, name), 1);
        let runner = crate::runners::runner(&example.graph);
        let filled = |value: f32| [Tensor::new(&[1, 12, 20, 32], vec![value; 12 * 20 * 32])];
        assert!(runner.run(&filled(1.0)).is_ok());
        assert!(runner.run(&filled(100.0)).unwrap_err().to_string().contains("FP16"));
    }
}
