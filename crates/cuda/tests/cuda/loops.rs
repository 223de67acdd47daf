//! Loops that run as one kernel, and loops that append in place.

use umiak_cuda::{Cuda, PlannedLoop, planned_loops};
use umiak_gpu::{Properties, nvrtc};
use umiak_ir::*;
use umiak_runtime::{Backend, Settings};

use crate::graphs::Example;
use crate::loop_graphs::{assorted, cached_decoder, reader, recurrence, table_decoder};
use crate::planning::TURING;

fn planned(example: &Example, batch: usize, gpu: Properties) -> Option<PlannedLoop> {
    planned_loops(&example.graph, batch, gpu).unwrap().remove(0)
}

#[test]
fn a_small_decoder_with_a_break_is_one_kernel() {
    let decoder = table_decoder(256).in_half();
    assert_eq!(planned(&decoder, 1, Properties::H100).unwrap().blocks, 8);
    assert_eq!(planned(&decoder, 1, TURING).unwrap().blocks, 1);
}

#[test]
fn a_loop_with_too_much_work_or_growing_values_is_interpreted() {
    assert!(planned(&table_decoder(256), 200, Properties::H100).is_none());
    assert!(planned(&cached_decoder(None), 1, Properties::H100).is_none());
}

#[test]
fn independent_products_share_a_round() {
    let description = planned(&table_decoder(256), 1, Properties::H100).unwrap().description;
    assert_eq!(
        description.lines().filter(|line| line.starts_with("1. Sum, spread")).count(),
        2,
        "{description}"
    );
}

#[test]
fn a_step_writes_only_the_new_rows_of_a_cache() {
    let schedule = Cuda::DEFAULT.schedule(&cached_decoder(Some(3)).graph, &Settings::default()).unwrap();
    let body = schedule
        .split("Segment ")
        .find(|segment| segment.contains("Softmax") || segment.contains("Attention"))
        .unwrap();
    let appends = body.lines().filter(|line| line.contains("writes") && line.ends_with("from ?"));
    assert_eq!(appends.count(), 3, "{body}");
    assert!(!body.contains("Concat") && !body.contains("then   t0\n"), "{body}");
}

#[test]
#[ignore = "needs NVRTC"]
fn with_nvrtc_loops_compile() {
    let examples = [(table_decoder(64).in_half(), 1), (recurrence(), 3), (assorted(), 2), (reader(), 2)];
    for ((example, batch), gpu) in
        examples.iter().flat_map(|example| [(example, Properties::H100), (example, TURING)])
    {
        let source = planned(example, *batch, gpu).unwrap().source;
        nvrtc::compile(&source, gpu).unwrap_or_else(|error| panic!("{error}"));
    }
}

mod on_gpu {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    use umiak_runtime::Runner;

    use super::*;
    use crate::on_gpu::{FP16_TOLERANCE, FP32_TOLERANCE, assert_agrees};
    use crate::runners::runner;

    fn numbers(shape: &[usize]) -> Tensor {
        let mut random = fastrand::Rng::with_seed(5);
        Tensor::new(shape, (0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0).collect())
    }

    fn is_one_kernel(session: &Runner, inputs: &[Tensor]) -> bool {
        let profile = session.with_context(|context| context.profile(inputs)).unwrap();
        profile.iter().any(|step| step.kernel.as_deref() == Some("loop"))
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_decoder_runs_to_its_end_or_its_limit_at_any_size() {
        let graph = table_decoder(128).graph;
        let session = runner(&graph);
        for (batch, places, limit) in [(1, 64, 45), (1, 37, 1), (3, 300, 9), (1, 64, 0), (150, 8, 3)] {
            let mut inputs = [numbers(&[batch, places, 24]), Tensor::scalar(-7i64), Tensor::scalar(limit)];
            (0..3).for_each(|_| assert_agrees(&session, &graph, &inputs, FP32_TOLERANCE));
            assert_eq!(is_one_kernel(&session, &inputs), batch < 150 && limit > 0i64);
            if limit == 45 {
                let tokens = session.run(&inputs).unwrap()[5].to_i64s();
                inputs[1] = Tensor::scalar(tokens[5]);
                assert_agrees(&session, &graph, &inputs, FP32_TOLERANCE);
                assert!(session.run(&inputs).unwrap()[5].shape()[0] <= 6);
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_long_loop_takes_several_launches() {
        for (graph, tolerance) in
            [(recurrence().graph, FP32_TOLERANCE), (recurrence().in_half().graph, FP16_TOLERANCE)]
        {
            let session = runner(&graph);
            for (batch, limit) in [(1, 9001i64), (5, 4)] {
                let inputs = [numbers(&[batch, 128]), Tensor::scalar(limit)];
                assert_agrees(&session, &graph, &inputs, tolerance);
                assert!(limit > 4 || is_one_kernel(&session, &inputs));
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn an_endless_loop_can_be_interrupted() {
        let (session, stop) = (runner(&recurrence().graph), Arc::new(AtomicBool::new(false)));
        session.run(&[numbers(&[1, 128]), Tensor::scalar(1i64)]).unwrap();
        let error = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(200));
                stop.store(true, Ordering::Relaxed);
            });
            interrupt::watching(stop.clone(), || session.run(&[numbers(&[1, 128]), Tensor::scalar(i64::MAX)]))
        });
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Interrupted);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn every_part_agrees_and_a_fault_names_its_operator() {
        let graph = assorted().graph;
        let session = runner(&graph);
        let error = session.run(&[numbers(&[1, 6, 70]), Tensor::scalar(13i64)]).unwrap_err().to_string();
        assert!(error.starts_with("embedding") && error.contains("index 12"), "{error}");
        for batch in [1, 3] {
            let inputs = [numbers(&[batch, 6, 70]), Tensor::scalar(4i64)];
            assert_agrees(&session, &graph, &inputs, FP32_TOLERANCE);
            assert!(is_one_kernel(&session, &inputs));
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn attention_to_a_fixed_memory_stays_in_the_kernel() {
        let (graph, inputs) = (reader().graph, [numbers(&[3, 2, 90, 32]), Tensor::scalar(3i64)]);
        let session = runner(&graph);
        assert_agrees(&session, &graph, &inputs, FP16_TOLERANCE);
        assert!(is_one_kernel(&session, &inputs));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn caches_grow_from_any_length() {
        for (graph, tolerance) in [
            (cached_decoder(None).graph, FP32_TOLERANCE),
            (cached_decoder(None).in_half().graph, FP16_TOLERANCE),
        ] {
            let session = runner(&graph);
            for (batch, length, limit) in [(1, 1, 20i64), (3, 5, 14), (2, 4, 0)] {
                let inputs = [numbers(&[batch, 2, length, 32]), Tensor::scalar(limit)];
                (0..4).for_each(|_| assert_agrees(&session, &graph, &inputs, tolerance));
            }
        }
    }
}
