//! The GPU agrees with the CPU evaluator.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rayon::prelude::*;
use umiak_cuda::{Cuda, Tuning, planned_kernels};
use umiak_gpu::Properties;
use umiak_ir::*;
use umiak_runtime::{Buffer, Datum, DeviceBuffer, DeviceTensor, Place, Runner, Settings};

use crate::graphs::{self, Example, window};
use crate::runners::{runner, runner_of_rank, runner_with};

/// How far a float may be from the CPU's, as a share of its tensor's largest magnitude.
pub const FP32_TOLERANCE: f64 = 2e-5;
pub const FP16_TOLERANCE: f64 = 4e-3;

/// The outputs that differ: floats by more than `tolerance`, int8 levels by more than one, and others at all.
fn differences(graph: &Graph, found: &[Tensor], expected: &[Tensor], tolerance: f64) -> Vec<String> {
    let difference = |((port, found), expected): ((&Port, &Tensor), &Tensor)| {
        assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()), "{}", port.name);
        let numbers = expected.to_f64s();
        let allowed = match expected.dtype() {
            DType::I8 => 1.0,
            dtype if dtype.is_float() => {
                tolerance * numbers.iter().fold(0.0, |largest, x| x.abs().max(largest))
            }
            _ => 0.0,
        };
        let is_close = |a: f64, b: f64| (a - b).abs() <= allowed;
        let (at, (a, b)) =
            found.to_f64s().into_iter().zip(numbers).enumerate().find(|&(_, (a, b))| !is_close(a, b))?;
        Some(format!("{}: element {at} is {a}, not {b}", port.name))
    };
    graph.outputs().iter().zip(found).zip(expected).filter_map(difference).collect()
}

pub fn assert_agrees(session: &Runner, graph: &Graph, inputs: &[Tensor], tolerance: f64) {
    let expected = Evaluator::new(graph.clone()).run(inputs).unwrap();
    assert_eq!(differences(graph, &session.run(inputs).unwrap(), &expected, tolerance), [""; 0]);
}

/// Runs every variant of every step three times: launched one by one, and at last as a CUDA graph.
///
/// With `UMIAK_SANITIZE=NAME`, only those of the kernels with that in their name count, and each runs once and alone:
/// `racecheck` is slow, and loses track of launches from several threads.
pub fn check_all_variants(example: Example, tolerance: f64) {
    let expected = Evaluator::new(example.graph.clone()).run(&example.inputs).unwrap();
    let mut planned = planned_kernels(&example.graph, &example.shapes(), Properties::H100).unwrap();
    let sanitized = std::env::var("UMIAK_SANITIZE").ok();
    planned.retain(|kernel| sanitized.as_ref().is_none_or(|name| kernel.name.contains(name)));
    let ranks: Vec<_> = (0..planned.iter().map(|kernel| kernel.sources.len()).max().unwrap()).collect();
    let check = |&rank: &usize| {
        let session = runner_of_rank(rank, &example.graph);
        let runs = if sanitized.is_some() { 1 } else { 3 };
        let outputs = Vec::from_iter((0..runs).map(|_| session.run(&example.inputs).unwrap()));
        let found =
            outputs.iter().flat_map(|outputs| differences(&example.graph, outputs, &expected, tolerance));
        found.map(|difference| format!("variant {rank}, {difference}")).collect::<Vec<_>>()
    };
    let failures: Vec<_> = if sanitized.is_some() {
        ranks.iter().flat_map(check).collect()
    } else {
        ranks.par_iter().flat_map(check).collect()
    };
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_in_fp32() {
    check_all_variants(graphs::convolutions(), FP32_TOLERANCE);
}

#[test]
#[ignore = "needs a GPU"]
fn convolutions_in_fp16() {
    check_all_variants(graphs::convolutions().in_half(), FP16_TOLERANCE);
}

#[test]
#[ignore = "needs a GPU"]
fn int8_convolutions_are_within_one_step() {
    check_all_variants(graphs::int8_convolutions(), 0.0);
}

#[test]
#[ignore = "needs a GPU"]
fn an_input_is_quantized_exactly_even_beside_a_tie() {
    let example = Example::new(|s| {
        for _ in 0..64 {
            let step = s.numbers(&[], 12.0).to_f32s()[0].exp2();
            let beside_tie = |index: i32| {
                let tie = ((index / 5 - 130) as f32 + 0.5) * step;
                f32::from_bits(tie.to_bits().wrapping_add_signed(index % 5 - 2))
            };
            let extremes = [f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN_POSITIVE];
            let x = s.given(Tensor::vector(&Vec::from_iter((0..1300).map(beside_tie).chain(extremes))))?;
            let step = s.b.scalar(DType::F32, step);
            let levels = s.b.op(Op::Quantize { axis: None }, &[x, step])?;
            s.output("levels", levels);
        }
        Ok(())
    });
    let expected = Evaluator::new(example.graph.clone()).run(&example.inputs).unwrap();
    assert!(runner(&example.graph).run(&example.inputs).unwrap() == expected);
}

#[test]
#[ignore = "needs a GPU"]
fn transformers() {
    check_all_variants(graphs::transformers(), FP32_TOLERANCE);
    check_all_variants(graphs::transformers().in_half(), FP16_TOLERANCE);
}

#[test]
#[ignore = "needs a GPU"]
fn reductions() {
    check_all_variants(graphs::reductions(), FP32_TOLERANCE);
}

#[test]
#[ignore = "needs a GPU"]
fn sampling_and_indexing() {
    check_all_variants(graphs::sampling_and_indexing(), FP32_TOLERANCE);
}

#[test]
#[ignore = "needs a GPU"]
fn extents_as_data_follow_the_input() {
    let mut example = graphs::shapes_as_data();
    let session = runner(&example.graph);
    for (rows, cols) in [(5, 12), (1, 64), (7, 3), (5, 12)] {
        example.inputs[0] = Tensor::new(&[rows, cols], (0..rows * cols).map(|x| x as f32).collect());
        assert_agrees(&session, &example.graph, &example.inputs, FP32_TOLERANCE);
    }
    example.inputs[0] = Tensor::zeros(DType::F32, &[2, 65]);
    assert!(session.run(&example.inputs).unwrap_err().to_string().contains("index 64"));
}

fn any_size_network() -> Graph {
    let example = Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None, Some(3), None, None])?;
        let y = s.conv(x, 32, window(3, 2, 1, 1), 1)?;
        let y = s.residual_block(y)?;
        s.output("y", y);
        Ok(())
    });
    example.in_half().graph
}

fn random_image(random: &mut fastrand::Rng) -> [Tensor; 1] {
    let shape = [random.usize(1..4), 3, random.usize(8..60), random.usize(8..60)];
    [Tensor::new(&shape, (0..shape.iter().product()).map(|_| random.f32()).collect())]
}

#[test]
#[ignore = "needs a GPU"]
fn threads_share_a_session_whose_sizes_keep_being_evicted() {
    let graph = any_size_network();
    let session = runner_with(
        &Cuda { most_instance_bytes: 100 << 10, tuning: Some(Tuning::Timed), ..Cuda::DEFAULT },
        &graph,
    );
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (session, graph, mut random) = (&session, &graph, fastrand::Rng::with_seed(seed / 2));
            scope.spawn(move || {
                for _ in 0..20 {
                    let inputs = random_image(&mut random);
                    (0..4).for_each(|_| assert_agrees(session, graph, &inputs, FP16_TOLERANCE));
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_can_stay_on_the_device() {
    let session = runner(&any_size_network());
    let inputs = random_image(&mut fastrand::Rng::with_seed(1));
    let outputs = session.run_to(&[session.upload(&inputs[0]).unwrap()], Place::Device).unwrap();
    assert!(matches!(outputs[0], Datum::Device(_)));
    assert_eq!(session.download(&outputs[0]).unwrap(), session.run(&inputs).unwrap()[0]);
}

#[test]
#[ignore = "needs a GPU"]
fn copies_of_any_length_arrive_whole() {
    let session = runner(&any_size_network());
    let mut random = fastrand::Rng::with_seed(3);
    for length in (0..26).flat_map(|power| [(1 << power) + 1, 1 << power, (1 << power) - 1]) {
        let mut bytes = vec![0u8; length];
        random.fill(&mut bytes);
        let tensor = Tensor::vector(&bytes);
        assert!(session.download(&session.upload(&tensor).unwrap()).unwrap() == tensor, "{length} bytes");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_damaged_cache_is_rebuilt() {
    let (graph, folder) = (any_size_network(), tempfile::tempdir().unwrap());
    let cuda = Cuda { cache_folder: Some(folder.path().into()), ..Cuda::DEFAULT };
    let inputs = random_image(&mut fastrand::Rng::with_seed(2));
    let entries = || Vec::from_iter(folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert_agrees(&runner_with(&cuda, &graph), &graph, &inputs, FP16_TOLERANCE);
    entries().iter().for_each(|path| std::fs::write(path, [7; 100]).unwrap());
    assert_agrees(&runner_with(&cuda, &graph), &graph, &inputs, FP16_TOLERANCE);
    assert!(entries().iter().filter(|path| path.metadata().unwrap().len() > 100).count() >= 3);
}

#[test]
#[ignore = "needs a GPU"]
fn an_index_out_of_range_is_an_error_that_leaves_the_session_usable() {
    let example = Example::new(|s| {
        let (table, indices) = (s.input(&[10, 8])?, s.indices(&[2], 10)?);
        s.b.set_origin(Origin { operator: "embedding".into(), ..Origin::default() });
        let rows = s.b.op(Op::Gather { axis: 0 }, &[table, indices])?;
        s.output("rows", rows);
        Ok(())
    });
    let session = runner(&example.graph);
    let error = session.run(&[example.inputs[0].clone(), Tensor::vector(&[3i64, -11])]).unwrap_err();
    assert!(error.to_string().starts_with("embedding") && error.to_string().contains("index -11"), "{error}");
    assert_agrees(&session, &example.graph, &example.inputs, 0.0);
}

#[test]
#[ignore = "needs a GPU"]
fn running_out_of_memory_is_an_error_that_leaves_the_session_usable() {
    // Forty outputs of 8 GB each, at the larger size.
    let example = Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None])?;
        let column = s.b.unsqueeze(x, &[1])?;
        for shift in 0..40 {
            let shifted = s.b.add(x, f64::from(shift))?;
            let table = s.b.mul(column, shifted)?;
            s.output("table", table);
        }
        Ok(())
    });
    let session = runner(&example.graph);
    let small = [Tensor::vector(&[1.5f32; 8])];
    assert_agrees(&session, &example.graph, &small, 0.0);
    let error = session.run(&[Tensor::zeros(DType::F32, &[45_000])]).unwrap_err();
    assert!(error.to_string().contains("out of memory"), "{error}");
    assert_agrees(&session, &example.graph, &small, 0.0);
}

#[test]
#[ignore = "needs a GPU"]
fn a_loop_runs_its_body_on_the_gpu_and_can_be_interrupted() {
    let example = Example::new(|s| {
        let (x, limit) = (s.input(&[4, 16])?, s.given(Tensor::scalar(5i64))?);
        let (weight, go) = (s.weight(&[16, 16], 16), s.b.scalar(DType::Bool, 1));
        let results = s.b.repeat(Some(limit), go, &[x], |b, _, carried| {
            let next = b.op(Op::MatMul, &[carried[0], weight])?;
            Ok(LoopStep { condition: go, carried: vec![next], scanned: vec![next] })
        })?;
        results.into_iter().for_each(|result| s.output("result", result));
        Ok(())
    });
    let session = runner(&example.graph);
    assert_agrees(&session, &example.graph, &example.inputs, FP32_TOLERANCE);
    let profile = session.with_context(|context| context.profile(&example.inputs)).unwrap();
    assert_eq!(profile.iter().filter(|step| step.kernel.as_deref() == Some("loop")).count(), 1);

    let endless = [example.inputs[0].clone(), Tensor::scalar(i64::MAX)];
    let error = interrupt::watching(Arc::new(AtomicBool::new(true)), || session.run(&endless)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
}

#[test]
#[ignore = "needs a GPU"]
fn equal_calls_give_equal_bits_whatever_has_been_compiled() {
    let example = Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None, Some(3), None, None])?;
        let y = s.conv(x, 96, window(3, 2, 1, 1), 1)?;
        let y = s.conv(y, 96, window(5, 1, 1, 2), 96)?;
        let y = s.b.activation(Activation::HardSwish, y)?;
        let y = s.conv(y, 256, window(1, 1, 1, 0), 1)?;
        let y = s.residual_block(y)?;
        s.output("y", y);
        Ok(())
    });
    let mut random = fastrand::Rng::with_seed(4);
    let feeds = [8, 400, 24, 160, 64, 250]
        .map(|side| [Tensor::new(&[1, 3, side, side], (0..3 * side * side).map(|_| random.f32()).collect())]);
    for graph in [example.graph.clone(), example.in_half().graph] {
        // With an empty cache, all sizes but the first start on stand-ins.
        let folder = tempfile::tempdir().unwrap();
        let cuda = Cuda { cache_folder: Some(folder.path().into()), ..Cuda::DEFAULT };
        let session = runner_with(&cuda, &graph);
        let early = feeds.each_ref().map(|feed| session.run(feed).unwrap());
        feeds.par_iter().zip(&early).for_each(|(feed, early)| {
            assert!(runner_with(&cuda, &graph).run(feed).unwrap() == *early, "{:?}", feed[0].shape());
            assert!((0..3).all(|_| session.run(feed).unwrap() == *early), "{:?}", feed[0].shape());
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_replayed_graph_follows_its_inputs_and_outputs_to_any_address() {
    let graph = any_size_network();
    let (session, image) = (runner(&graph), random_image(&mut fastrand::Rng::with_seed(6)));
    let expected = session.run(&image).unwrap().remove(0);
    let size = expected.bytes().len();
    for offset in [0, 0, 0, 16, 4, 256] {
        let upload = |bytes: Vec<u8>| match session.upload(&Tensor::vector(&bytes)).unwrap() {
            Datum::Device(tensor) => tensor,
            Datum::Host(_) => panic!("an upload stayed on the host"),
        };
        let (from, to) =
            (upload([&vec![0; offset], &image[0].bytes()[..]].concat()), upload(vec![7; offset + size + 8]));
        let [from_address, to_address] = [&from, &to].map(|tensor| tensor.address() + offset as u64);
        // SAFETY: both lie within tensors that outlive the run.
        let (input, buffer) = unsafe {
            let input =
                DeviceTensor::new(DType::F32, image[0].shape(), from_address, 0, from.owner().clone());
            (input, DeviceBuffer::new(to_address, size, 0))
        };
        assert_eq!(
            session.run_into(&[input.into()], &mut [Buffer::Device(buffer)]).unwrap(),
            [expected.shape()]
        );
        let written = session.download(&to.into()).unwrap();
        assert!(
            written.bytes()[..] == [&vec![7; offset], &expected.bytes()[..], &[7; 8]].concat(),
            "at {offset}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_overflow_that_a_later_layer_hides_is_reported() {
    let session = runner(&graphs::hidden_overflow().graph);
    // These overflow in the second layer, in the first, and as they are rounded for it.
    for (value, operator) in [(20f32, "second"), (2e3, "second"), (1e5, "")] {
        let error = session.run(&[Tensor::new(&[64, 72], vec![value; 64 * 72])]).unwrap_err();
        assert!(error.kind() == ErrorKind::Overflow && error.to_string().starts_with(operator), "{error}");
        assert_eq!(
            session.run(&[Tensor::zeros(DType::F32, &[64, 72])]).unwrap()[0].uniform_value(),
            Some(0.5)
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_sequence_that_is_longer_than_its_tensor_is_an_error() {
    let example = Example::new(|s| {
        let operands = [
            s.input(&[6, 2, 8])?,
            s.weight(&[1, 8, 8], 8),
            s.weight(&[1, 8, 8], 8),
            s.weight(&[1, 16], 8),
            s.weight(&[1, 2, 8], 8),
            s.given(Tensor::vector(&[6i64, 7]))?,
        ];
        let y = s.b.op(Op::Rnn { cell: Cell::Relu, direction: Direction::Forward }, &operands)?;
        s.output("y", y);
        Ok(())
    });
    assert!(runner(&example.graph).run(&example.inputs).unwrap_err().to_string().contains("index 7"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_batch_invariant_row_has_the_same_bits_in_any_batch() {
    let example = Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None, Some(3), Some(48), Some(96)])?;
        let y = s.conv(x, 24, window(3, 1, 1, 1), 1)?;
        let mean = s.b.reduce(Reduction::Mean, y, &[2, 3], true)?;
        let y = s.b.mul(y, mean)?;
        let y = s.conv(y, 256, window(3, 8, 1, 1), 1)?;
        let y = s.residual_block(y)?;
        s.output("y", y);
        Ok(())
    });
    let mut random = fastrand::Rng::with_seed(8);
    let pixels: Vec<f32> = (0..3 * 48 * 96).map(|_| random.f32()).collect();
    let settings = Settings { prefers_batch_invariance: true, ..Settings::default() };
    for graph in [example.graph.clone(), example.in_half().graph] {
        let session = Runner::new(&Cuda::DEFAULT, graph, &settings).unwrap();
        let run =
            |rows| session.run(&[Tensor::new(&[rows, 3, 48, 96], pixels.repeat(rows))]).unwrap()[0].to_f32s();
        let alone = run(1);
        assert!([2, 7, 200].into_iter().all(|rows| run(rows) == alone.repeat(rows)));
    }
}
