//! Which kernels a graph becomes.

use umiak_cuda::{Cuda, PlannedKernel, planned_kernels, plans_needed};
use umiak_gpu::Properties;
use umiak_ir::*;
use umiak_random_graphs::{Case, Style, seeds};
use umiak_runtime::{Backend, Settings};

use crate::graphs::{self, Example, window};

pub const TURING: Properties = Properties { capability: 75, multiprocessors: 40, shared_bytes: 64 << 10 };

/// The kind of each kernel, with one name for those between which a GEMM chooses.
pub fn kernels(example: &Example) -> Vec<&'static str> {
    let planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
    let is_gemm = |name| ["gemm_warp", "gemm_hopper", "gemm_patches"].contains(&name);
    planned.iter().map(|kernel| if is_gemm(kernel.name) { "gemm" } else { kernel.name }).collect()
}

#[test]
fn bias_residual_and_activation_join_their_convolution() {
    let example = Example::new(|s| {
        let x = s.image([2, 64, 14, 14])?;
        let y = s.residual_block(x)?;
        s.image_output("y", y)
    });
    assert_eq!(kernels(&example), ["gemm", "gemm"]);
}

#[test]
fn a_first_layer_converts_its_input_while_it_pads_it() {
    let example = Example::new(|s| {
        let x = s.input(&[1, 3, 32, 32])?;
        let y = s.conv(x, 16, window(7, 2, 1, 3), 1)?;
        s.output("y", y);
        Ok(())
    });
    assert_eq!(kernels(&example.in_half()), ["stage", "gemm"]);
}

#[test]
fn concatenating_and_splitting_copy_nothing() {
    let example = Example::new(|s| {
        let x = s.image([2, 32, 8, 8])?;
        let halves = s.b.split(x, 1, &[16, 16])?;
        let branches =
            [s.conv(halves[0], 32, window(3, 1, 1, 1), 1)?, s.conv(halves[1], 16, window(3, 1, 1, 1), 16)?];
        let joined = s.b.concat(&branches, 1)?;
        let y = s.conv(joined, 8, window(1, 1, 1, 0), 1)?;
        s.output("y", y);
        Ok(())
    });
    assert_eq!(kernels(&example), ["gemm", "depthwise", "gemm"]);
}

#[test]
fn an_attention_layer_is_two_products_around_one_kernel() {
    let example = Example::new(|s| {
        let x = s.input(&[2, 32, 128])?;
        let attended = s.self_attention(x, 2, None)?;
        let y = s.linear(attended, 128)?;
        s.output("y", y);
        Ok(())
    });
    assert_eq!(kernels(&example.in_half()), ["pointwise", "gemm", "attention_hopper", "gemm"]);
}

#[test]
fn a_residual_joins_its_layer_norm() {
    let example = Example::new(|s| {
        let (x, residual) = (s.input(&[4, 64])?, s.input(&[4, 64])?);
        let (sum, scale) = (s.b.add(x, residual)?, s.weight(&[64], 3));
        let y = s.b.op(Op::LayerNorm { axis: 1, epsilon: 1e-5 }, &[sum, scale, scale])?;
        s.output("y", y);
        Ok(())
    });
    assert_eq!(kernels(&example), ["rows"]);
}

#[test]
fn quantized_layers_multiply_and_store_int8() {
    let example = Example::new(|s| {
        let x = s.image([8, 64, 14, 14])?;
        let x = s.quantized(x, 0.01)?;
        let y = s.int8_conv(x, 64, window(3, 1, 1, 1), 1)?;
        let y = s.quantized(y, 0.02)?;
        let y = s.int8_conv(y, 64, window(3, 1, 1, 1), 1)?;
        let sum = s.b.add(y, x)?;
        s.output("y", sum);
        Ok(())
    });
    assert_eq!(kernels(&example), ["pointwise", "gemm", "gemm"]);
    let planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
    assert!(planned[1..].iter().all(|kernel| kernel.sources[0].contains("typedef i8 Element;")));
    assert!(planned[1].sources[0].contains("pack.set_quantized"));
}

#[test]
fn of_two_summed_layers_the_quantized_one_is_stored() {
    let example = Example::new(|s| {
        let x = s.image([8, 64, 14, 14])?;
        let x = s.quantized(x, 0.01)?;
        let main = s.int8_conv(x, 64, window(3, 1, 1, 1), 1)?;
        let shortcut = s.int8_conv(x, 64, window(1, 1, 1, 0), 1)?;
        let shortcut = s.quantized(shortcut, 0.02)?;
        let sum = s.b.add(main, shortcut)?;
        s.image_output("y", sum)
    });
    let planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
    assert_eq!(planned.len(), 3);
    assert!(planned[1].sources[0].contains("pack.set_quantized"));
}

/// The kinds of layer that an OCR model has.
fn any_size_network() -> Graph {
    let example = Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None, Some(3), None, None])?;
        let y = s.conv(x, 32, window(3, 2, 1, 1), 1)?;
        let y = s.conv(y, 32, window(3, 1, 1, 1), 32)?;
        let mean = s.b.reduce(Reduction::Mean, y, &[2, 3], true)?;
        let squeezed = s.conv(mean, 6, window(1, 1, 1, 0), 1)?;
        let gate = s.conv(squeezed, 32, window(1, 1, 1, 0), 1)?;
        let y = s.b.mul(y, gate)?;
        let y = s.residual_block(y)?;
        s.image_output("y", y)
    });
    example.in_half().graph
}

#[test]
fn one_plan_serves_every_batch_and_image_size() {
    let mut random = fastrand::Rng::with_seed(5);
    let shapes = |_| vec![vec![random.usize(1..9), 3, random.usize(8..700), random.usize(8..700)]];
    assert_eq!(
        plans_needed(&any_size_network(), &Vec::from_iter((0..200).map(shapes)), Properties::H100).unwrap(),
        1
    );
}

#[test]
fn the_schedule_shows_which_operators_share_a_kernel() {
    let example = Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None, Some(8), None, None])?;
        s.b.set_origin(Origin { operator: "conv2d".into(), output: "a".into(), ..Origin::default() });
        let y = s.conv(x, 8, window(3, 1, 1, 1), 1)?;
        s.b.set_origin(Origin { operator: "relu".into(), output: "b".into(), ..Origin::default() });
        let y = s.b.activation(Activation::Relu, y)?;
        s.output("y", y);
        Ok(())
    });
    let text = Cuda::DEFAULT.schedule(&example.graph, &Settings::default()).unwrap();
    assert!(text.contains("2. GEMM 3x3, channels-last: conv2d a + relu b\n"), "{text}");
}

#[test]
fn another_input_size_needs_no_other_source() {
    let graph = any_size_network();
    let plan = |shape: [usize; 4]| planned_kernels(&graph, &[shape.to_vec()], Properties::H100).unwrap();
    let first = plan([1, 3, 48, 320]);
    for shape in [[1, 3, 47, 101], [6, 3, 640, 480]] {
        for (before, now) in first.iter().zip(plan(shape)) {
            assert!(
                now.sources.iter().any(|source| before.sources.contains(source)),
                "{} at {shape:?}",
                now.name
            );
        }
    }
}

#[test]
fn names_from_the_model_stay_out_of_the_kernels() {
    let example = Example::new(|s| {
        let x = s.b.input("injected*/", DType::F32, &[Some(8)])?;
        s.b.set_origin(Origin {
            operator: "injected".into(),
            output: "injected".into(),
            place: "injected".into(),
        });
        let y = s.b.activation(Activation::Relu, x)?;
        s.output("injected", y);
        Ok(())
    });
    let planned = planned_kernels(&example.graph, &[vec![8]], Properties::H100).unwrap();
    assert!(!planned[0].sources[0].contains("injected"));
}

#[test]
fn a_tensor_past_the_limit_is_refused() {
    let example = Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None])?;
        let y = s.b.add(x, x)?;
        s.output("y", y);
        Ok(())
    });
    let refusal = planned_kernels(&example.graph, &[vec![1 << 31]], Properties::H100).err().unwrap();
    assert!(refusal.to_string().contains("limit of 2^31 elements"), "{refusal}");
}

#[test]
fn embeddings_of_positions_and_of_one_segment_are_views() {
    let example = Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None, None, Some(8)])?;
        let (rows, cols, zero, one) = (s.b.extent(x, 0)?, s.b.extent(x, 1)?, s.b.int(0), s.b.int(1));
        let (table, positions) = (s.weight(&[64, 8], 8), s.b.op(Op::Range, &[zero, cols, one])?);
        let shape = [s.b.unsqueeze(rows, &[0])?, s.b.unsqueeze(cols, &[0])?];
        let shape = s.b.concat(&shape, 0)?;
        let segments = s.b.op(Op::Expand, &[one, shape])?;
        let mut sum = x;
        for indices in [positions, segments] {
            let rows = s.b.op(Op::Gather { axis: 0 }, &[table, indices])?;
            sum = s.b.add(sum, rows)?;
        }
        s.output("y", sum);
        Ok(())
    });
    let planned = planned_kernels(&example.graph, &[vec![2, 9, 8]], Properties::H100).unwrap();
    assert_eq!(Vec::from_iter(planned.iter().map(|kernel| kernel.name)), ["pointwise"]);
}

#[test]
fn every_variant_of_a_random_graph_has_a_source() {
    let mut planned = 0;
    for seed in seeds(300) {
        let case = Case::new(if seed % 10 == 0 { Style::Layers } else { Style::Mixed }, seed);
        let shapes: Vec<_> = case.feed.iter().map(|input| input.shape().to_vec()).collect();
        match planned_kernels(&case.graph, &shapes, Properties::H100) {
            Ok(_) => planned += 1,
            Err(error) => assert!(error.to_string().starts_with("the graph "), "seed {seed}: {error}"),
        }
    }
    assert!(planned > 150, "{planned}");
}

#[test]
fn only_a_layer_whose_overflow_a_reader_could_hide_looks_for_it() {
    let planned =
        planned_kernels(&graphs::hidden_overflow().graph, &[vec![64, 72]], Properties::H100).unwrap();
    let looks = |kernel: &PlannedKernel| kernel.sources[0].contains("return pack.non_finite_bits()");
    assert_eq!(Vec::from_iter(planned[1..].iter().map(looks)), [false, true, false]);
}
