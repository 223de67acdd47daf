//! The GPU agrees with the CPU evaluator.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rayon::prelude::*;
use umiak_cuda::{Options, Session, Target, Tuning, planned_kernels};
use umiak_ir::*;

use crate::graphs::{self, Example, window};

/// How far a float may be from the CPU's, as a share of its tensor's largest magnitude.
const FP32_TOLERANCE: f64 = 2e-5;
const FP16_TOLERANCE: f64 = 4e-3;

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

fn assert_agrees(session: &Session, graph: &Graph, inputs: &[Tensor], tolerance: f64) {
    let expected = Evaluator::new(graph.clone()).run(inputs).unwrap();
    assert_eq!(differences(graph, &session.run(inputs).unwrap(), &expected, tolerance), [""; 0]);
}

/// Runs every variant of every step twice: launched one by one, then replayed as a graph.
fn check_all_variants(example: Example, tolerance: f64) {
    let expected = Evaluator::new(example.graph.clone()).run(&example.inputs).unwrap();
    let planned = planned_kernels(&example.graph, &example.shapes(), Target::H100).unwrap();
    let ranks: Vec<_> = (0..planned.iter().map(|kernel| kernel.sources.len()).max().unwrap()).collect();
    let check = |&rank: &usize| {
        let session =
            Session::new(&example.graph, &Options { tuning: Tuning::Nth(rank), ..Options::default() })
                .unwrap();
        let outputs = [(); 2].map(|()| session.run(&example.inputs).unwrap());
        let found =
            outputs.iter().flat_map(|outputs| differences(&example.graph, outputs, &expected, tolerance));
        found.map(|difference| format!("variant {rank}, {difference}")).collect::<Vec<_>>()
    };
    let failures: Vec<_> = ranks.par_iter().flat_map(check).collect();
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
fn threads_share_a_session_whose_plans_keep_being_evicted() {
    let graph = any_size_network();
    let options = Options { plan_cache_bytes: 100 << 10, tuning: Tuning::Timed, ..Options::default() };
    let session = Session::new(&graph, &options).unwrap();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (session, graph, mut random) = (&session, &graph, fastrand::Rng::with_seed(seed / 2));
            scope.spawn(move || {
                for _ in 0..20 {
                    let inputs = random_image(&mut random);
                    (0..3).for_each(|_| assert_agrees(session, graph, &inputs, FP16_TOLERANCE));
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn tensors_can_stay_on_the_device() {
    let session = Session::new(&any_size_network(), &Options::default()).unwrap();
    let inputs = random_image(&mut fastrand::Rng::with_seed(1));
    let outputs = session.run_on_device(&[session.upload(&inputs[0]).unwrap()]).unwrap();
    assert_eq!(session.download(&outputs[0]).unwrap(), session.run(&inputs).unwrap()[0]);
}

#[test]
#[ignore = "needs a GPU"]
fn copies_of_any_length_arrive_whole() {
    let session = Session::new(&any_size_network(), &Options::default()).unwrap();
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
    let options = Options { cache_folder: Some(folder.path().into()), ..Options::default() };
    let inputs = random_image(&mut fastrand::Rng::with_seed(2));
    let entries = || Vec::from_iter(folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert_agrees(&Session::new(&graph, &options).unwrap(), &graph, &inputs, FP16_TOLERANCE);
    entries().iter().for_each(|path| std::fs::write(path, [7; 100]).unwrap());
    assert_agrees(&Session::new(&graph, &options).unwrap(), &graph, &inputs, FP16_TOLERANCE);
    assert!(entries().len() >= 3 && entries().iter().all(|path| path.metadata().unwrap().len() > 100));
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
    let session = Session::new(&example.graph, &Options::default()).unwrap();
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
    let session = Session::new(&example.graph, &Options::default()).unwrap();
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
    let session = Session::new(&example.graph, &Options::default()).unwrap();
    assert_agrees(&session, &example.graph, &example.inputs, FP32_TOLERANCE);
    assert_eq!(session.profile(&example.inputs).unwrap().iter().filter(|step| step.products > 0).count(), 5);

    let endless = [example.inputs[0].clone(), Tensor::scalar(i64::MAX)];
    let error = interrupt::watching(Arc::new(AtomicBool::new(true)), || session.run(&endless)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Interrupted);
}
