//! Shuffles, rolls, upsamplings and concatenations leave no copies, and give the evaluator's numbers.

use rayon::prelude::*;
use umiak_cuda::{planned_kernels, plans_needed};
use umiak_gpu::{Properties, nvrtc};
use umiak_ir::*;
use umiak_passes::{OptimizeOptions, optimize};

use crate::graphs::{Example, Sketch, window};
use crate::on_gpu::{FP16_TOLERANCE, FP32_TOLERANCE, assert_agrees, check_all_variants};
use crate::runners::runner;

/// An input whose first `dynamic` axes are.
fn input(s: &mut Sketch, shape: &[usize], dynamic: usize) -> Result<Value> {
    let tensor = s.numbers(shape, 1.0);
    s.inputs.push(tensor);
    let shape =
        Vec::from_iter(shape.iter().zip(0..).map(|(&extent, axis)| (axis >= dynamic).then_some(extent)));
    s.b.input(&format!("input{}", s.inputs.len()), DType::F32, &shape)
}

/// An image of any size, stored with its channels last.
fn image(s: &mut Sketch, [n, c, h, w]: [usize; 4]) -> Result<Value> {
    let stored = input(s, &[n, h, w, c], 3)?;
    s.b.transpose(stored, &[0, 3, 1, 2])
}

fn conv(s: &mut Sketch, x: Value, filters: usize, kernel: usize) -> Result<Value> {
    s.conv(x, filters, window(kernel, 1, 1, kernel / 2), 1)
}

fn upsampled(s: &mut Sketch, x: Value, factor: f32) -> Result<Value> {
    let scales = s.b.tensor(Tensor::vector(&[factor; 2]));
    let (interpolation, coordinates) = (Interpolation::NearestFloor, Coordinates::Asymmetric);
    s.b.op(Op::Resize { interpolation, coordinates }, &[x, scales])
}

fn shuffle_units() -> Example {
    Example::new(|s| {
        let x = image(s, [3, 16, 9, 7])?;
        let mut y = conv(s, x, 116, 1)?;
        for _ in 0..3 {
            let mut halves = s.b.split(y, 1, &[58, 58])?;
            let z = conv(s, halves[1], 58, 3)?;
            halves[1] = s.b.relu(z)?;
            let (joined, plane) = (s.b.concat(&halves, 1)?, s.b.extents(x, 2..4)?);
            let images = s.b.extent(x, 0)?;
            let groups = s.b.reshape(joined, &operands![images, 2, 58, plane])?;
            let swapped = s.b.transpose(groups, &[0, 2, 1, 3, 4])?;
            y = s.b.reshape_like(swapped, joined)?;
        }
        let y = conv(s, y, 24, 1)?;
        s.output("y", y);
        Ok(())
    })
}

fn cross_stage_block() -> Example {
    Example::new(|s| {
        let x = image(s, [2, 32, 9, 7])?;
        let (kept, y) = (conv(s, x, 36, 1)?, conv(s, x, 36, 1)?);
        let z = conv(s, y, 36, 3)?;
        let z = s.b.add(y, z)?;
        let joined = s.b.concat(&[kept, z], 1)?;
        let y = conv(s, joined, 24, 1)?;
        s.output("y", y);
        Ok(())
    })
}

fn feature_pyramid() -> Example {
    Example::new(|s| {
        let [coarse, middle, fine] = [1, 2, 4].map(|factor| image(s, [2, 16, 3 * factor, 5 * factor]));
        let (coarse, beside) = (coarse?, middle?);
        let (top, lateral) = (upsampled(s, coarse, 2.0)?, conv(s, beside, 16, 1)?);
        let middle = s.b.add(lateral, top)?;
        let parts = [upsampled(s, middle, 2.0)?, fine?];
        let (lateral, top) = (conv(s, parts[1], 16, 1)?, upsampled(s, coarse, 4.0)?);
        let twice = upsampled(s, beside, 2.0)?;
        let sum = s.b.add(lateral, top)?;
        let sum = s.b.add(sum, twice)?;
        s.output("sum of levels", sum);
        let joined = s.b.concat(&parts, 1)?;
        for (filters, kernel) in [(24, 1), (8, 3)] {
            let y = conv(s, joined, filters, kernel)?;
            s.output(&format!("through {kernel} taps"), y);
        }
        Ok(())
    })
}

fn upsampling_head() -> Example {
    Example::new(|s| {
        let (x, map) = (image(s, [2, 16, 5, 6])?, image(s, [2, 1, 10, 12])?);
        let features = conv(s, x, 64, 3)?;
        let parts = [map, upsampled(s, features, 2.0)?];
        let joined = s.b.concat(&parts, 1)?;
        let y = conv(s, joined, 32, 3)?;
        let y = s.b.relu(y)?;
        let y = conv(s, y, 1, 1)?;
        s.output("y", y);
        let gates = s.b.reduce(Reduction::Mean, x, &[2, 3], true)?;
        let gated = s.b.mul(x, gates)?;
        let large = upsampled(s, gated, 4.0)?;
        s.image_output("large", large)
    })
}

fn rolled(s: &mut Sketch, x: Value, shift: i64) -> Result<Value> {
    let mut image = s.b.reshape(x, &[-1, 8, 12, 32])?;
    for axis in [1, 2].into_iter().filter(|_| shift != 0) {
        let parts = [s.b.slice(image, axis, shift, i64::MAX)?, s.b.slice(image, axis, 0, shift)?];
        image = s.b.concat(&parts, axis)?;
    }
    s.b.reshape(image, &[-1, 96, 32])
}

fn swapped(s: &mut Sketch, x: Value, split: &[i64], perm: &[usize], merged: &[i64]) -> Result<Value> {
    let split = s.b.reshape(x, split)?;
    let swapped = s.b.transpose(split, perm)?;
    s.b.reshape(swapped, merged)
}

fn window_attention(s: &mut Sketch, x: Value, is_shifted: bool) -> Result<Value> {
    let mut heads = Vec::new();
    for _ in 0..3 {
        let projected = s.linear(x, 32)?;
        heads.push(swapped(s, projected, &[-1, 16, 2, 16], &[0, 2, 1, 3], &[-1, 2, 16, 16])?);
    }
    let (key, bias) = (s.b.transpose_matrix(heads[1])?, s.weight(&[2, 16, 16], 1));
    let scores = s.b.matmul(heads[0], key)?;
    let scores = s.b.mul(scores, 0.25)?;
    let mut logits = s.b.add(scores, bias)?;
    if is_shifted {
        let (by_window, mask) = (s.b.reshape(logits, &[-1, 6, 2, 16, 16])?, s.weight(&[6, 1, 16, 16], 1));
        let masked = s.b.add(by_window, mask)?;
        logits = s.b.reshape(masked, &[-1, 2, 16, 16])?;
    }
    let weights = s.b.op(Op::Softmax { axis: 3 }, &[logits])?;
    let attended = s.b.matmul(weights, heads[2])?;
    let joined = swapped(s, attended, &[-1, 2, 16, 16], &[0, 2, 1, 3], &[-1, 16, 32])?;
    s.linear(joined, 32)
}

fn optimized(example: Example) -> Example {
    Example { graph: optimize(&example.graph, &OptimizeOptions::default()).unwrap(), ..example }
}

fn shifted_windows() -> Example {
    optimized(Example::new(|s| {
        let x = input(s, &[3, 96, 16], 1)?;
        let mut x = s.linear(x, 32)?;
        for shift in [0, 2] {
            let operands = [x, s.weight(&[32], 3), s.weight(&[32], 30)];
            let y = s.b.op(Op::LayerNorm { axis: 2, epsilon: 1e-5 }, &operands)?;
            let y = rolled(s, y, shift)?;
            let y = swapped(s, y, &[-1, 2, 4, 3, 4, 32], &[0, 1, 3, 2, 4, 5], &[-1, 16, 32])?;
            let y = window_attention(s, y, shift != 0)?;
            let y = swapped(s, y, &[-1, 2, 3, 4, 4, 32], &[0, 1, 3, 2, 4, 5], &[-1, 96, 32])?;
            let y = rolled(s, y, -shift)?;
            x = s.b.add(x, y)?;
        }
        let means = s.b.reduce(Reduction::Max, x, &[2], false)?;
        s.output("y", means);
        Ok(())
    }))
}

fn grouped_heads() -> Example {
    Example::new(|s| {
        let mut operands = vec![input(s, &[2, 6, 9, 16], 1)?];
        for _ in 0..2 {
            let (distinct, copies) = (input(s, &[2, 9, 2, 1, 16], 1)?, s.b.ints(&[1, 1, 1, 3, 1]));
            let tiled = s.b.op(Op::Tile, &[distinct, copies])?;
            let by_head = s.b.reshape(tiled, &[-1, 9, 6, 16])?;
            operands.push(s.b.transpose(by_head, &[0, 2, 1, 3])?);
        }
        let y = s.b.op(Op::Attention { scale: 0.25 }, &operands)?;
        s.output("y", y);
        Ok(())
    })
}

/// Levels of pixels are joined into one sequence, whose heads are then sampled level by level.
fn deformable_attention(keeps_samples: bool) -> Example {
    Example::new(|s| {
        let mut levels = Vec::new();
        for side in [6, 3] {
            let stored = input(s, &[3, side, side, 16], 1)?;
            let x = s.b.transpose(stored, &[0, 3, 1, 2])?;
            let y = conv(s, x, 32, 1)?;
            let pixels = s.b.reshape(y, &[-1, 32, (side * side) as i64])?;
            levels.push(s.b.transpose(pixels, &[0, 2, 1])?);
        }
        let memory = s.b.concat(&levels, 1)?;
        let values = s.linear(memory, 32)?;
        let (grids, weights) = (input(s, &[6, 2, 5, 4, 2], 1)?, input(s, &[6, 1, 5, 8], 1)?);
        let mut samples = Vec::new();
        for (level, (part, side)) in (0i64..).zip(s.b.split(values, 1, &[36, 9])?.into_iter().zip([6, 3])) {
            let by_channel = s.b.transpose(part, &[0, 2, 1])?;
            let operands = [s.b.reshape(by_channel, &[-1, 16, side, side])?, s.b.gather(grids, level, 1)?];
            let settings = GridSample { nearest: false, border: Border::Zeros, align_corners: false };
            samples.push(s.b.op(Op::GridSample(settings), &operands)?);
        }
        let stacked = s.b.stack(&samples, 3)?;
        let points = s.b.reshape(stacked, &[-1, 16, 5, 8])?;
        let terms = s.b.mul(points, weights)?;
        let sums = s.b.reduce(Reduction::Sum, terms, &[3], false)?;
        let by_query = swapped(s, sums, &[-1, 32, 5], &[0, 2, 1], &[-1, 5, 32])?;
        let y = s.linear(by_query, 8)?;
        s.output("y", y);
        if keeps_samples {
            s.output("samples", samples[0]);
        }
        Ok(())
    })
}

fn box_distributions() -> Example {
    Example::new(|s| {
        let x = input(s, &[2, 30, 4, 17], 2)?;
        let by_bin = s.b.transpose(x, &[0, 3, 1, 2])?;
        let bins = s.b.op(Op::Softmax { axis: 1 }, &[by_bin])?;
        let means = conv(s, bins, 1, 1)?;
        s.output("through a convolution", means);
        let bins = s.b.op(Op::Softmax { axis: 3 }, &[x])?;
        let means = s.linear(bins, 1)?;
        s.output("through a product", means);
        Ok(())
    })
}

const EXAMPLES: [fn() -> Example; 9] = [
    box_distributions,
    shuffle_units,
    cross_stage_block,
    feature_pyramid,
    upsampling_head,
    shifted_windows,
    grouped_heads,
    || deformable_attention(false),
    || deformable_attention(true),
];

/// The kernels that only move elements, or compute pointwise.
fn copies(example: Example) -> usize {
    let planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
    let kinds = ["pointwise", "concat", "gather", "resize", "stage"];
    planned.iter().filter(|kernel| kinds.contains(&kernel.name)).count()
}

#[test]
fn shuffles_and_cross_stage_blocks_copy_nothing() {
    for example in [shuffle_units, cross_stage_block] {
        assert_eq!(copies(example()), 0);
        // In FP16 the input is converted first.
        let half = example().in_half();
        let planned = planned_kernels(&half.graph, &half.shapes(), Properties::H100).unwrap();
        assert_eq!((planned[0].name, copies(half)), ("pointwise", 1));
    }
}

#[test]
fn a_pyramid_loads_its_upsamplings() {
    assert_eq!(copies(feature_pyramid()), 0);
    let levels = |[images, height, width]: [usize; 3]| {
        Vec::from([1, 2, 4].map(|factor| vec![images, height * factor, width * factor, 16]))
    };
    let sizes = [[2, 3, 5], [1, 30, 30], [8, 7, 12]].map(levels);
    assert_eq!(plans_needed(&feature_pyramid().graph, &sizes, Properties::H100).unwrap(), 1);
}

#[test]
fn shifted_windows_copy_no_rows() {
    // The input is converted.
    assert_eq!(copies(shifted_windows().in_half()), 1);
}

#[test]
fn deformable_attention_is_one_kernel() {
    let example = deformable_attention(false);
    let planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
    let others = planned.iter().map(|kernel| kernel.name).filter(|name| !name.starts_with("gemm"));
    assert_eq!(Vec::from_iter(others), ["sampled_sum"]);
}

#[test]
fn the_mean_of_a_distribution_is_one_kernel() {
    let example = box_distributions();
    let planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
    assert_eq!(Vec::from_iter(planned.iter().map(|kernel| kernel.name)), ["expectation"; 2]);
}

#[test]
#[ignore = "needs NVRTC"]
fn compile_with_nvrtc() {
    for example in EXAMPLES.map(|example| example().in_half()) {
        for kernel in planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap() {
            nvrtc::compile(&kernel.sources[0], Properties::H100).unwrap();
        }
    }
}

fn check(example: Example, tolerance: f64) {
    assert_agrees(&runner(&example.graph), &example.graph, &example.inputs, tolerance);
}

#[test]
#[ignore = "needs a GPU"]
fn agree_on_gpu_in_fp32() {
    EXAMPLES.par_iter().for_each(|example| check(example(), FP32_TOLERANCE));
}

#[test]
#[ignore = "needs a GPU"]
fn agree_on_gpu_in_fp16() {
    EXAMPLES.par_iter().for_each(|example| check(example().in_half(), FP16_TOLERANCE));
}

#[test]
#[ignore = "needs a GPU"]
fn every_variant_displaces_and_loads_upsamplings_on_gpu() {
    let example = Example::new(|s| {
        let (x, coarse) = (image(s, [2, 32, 10, 6])?, image(s, [2, 48, 5, 3])?);
        let (y, top) = (conv(s, x, 48, 3)?, upsampled(s, coarse, 2.0)?);
        let y = s.b.add(y, top)?;
        let pieces = s.b.split(y, 1, &[16, 32])?;
        let joined = s.b.concat(&[pieces[1], x, pieces[0]], 1)?;
        let y = s.b.reduce(Reduction::Max, joined, &[3], false)?;
        s.output("y", y);
        Ok(())
    });
    check_all_variants(example.in_half(), FP16_TOLERANCE);
}
