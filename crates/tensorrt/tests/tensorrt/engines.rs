//! Real engines. Building one also checks each layer's type against the library's inference.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use umiak_ir::*;
use umiak_passes::{HalfFormat, HalfOptions, to_half};
use umiak_runtime::{Runner, Settings};
use umiak_tensorrt::{Bounds, BuildOptions, Engine, Plan, Profile, TensorRt, build};

use crate::plans::assert_matches_evaluator;
use crate::samples::{self, Sample, sample};

/// Each dynamic axis may be up to `factor` times as long as in the sample.
fn profile(sample: &Sample, factor: i64) -> Profile {
    let range = |(port, tensor): (&Port, &Tensor)| {
        let mut bounds = Bounds::exactly(tensor.shape().iter().map(|&extent| extent as i64).collect());
        let axes = bounds.max.iter_mut().zip(sample.graph.shape(port.value));
        axes.filter(|(_, dim)| dim.known().is_none()).for_each(|(max, _)| *max *= factor);
        (port.name.clone(), bounds)
    };
    Profile {
        shapes: sample.graph.inputs().iter().zip(&sample.inputs).map(range).collect(),
        ..Profile::default()
    }
}

fn built(graph: &Graph, profiles: Vec<Profile>) -> Result<Engine> {
    build(&Plan::new(graph)?, &BuildOptions { profiles, ..BuildOptions::default() }, &|_, _, _| ())
}

fn assert_is_engine(engine: &Engine) {
    assert_eq!(&engine.bytes[1..4], b"trt");
    assert_eq!(engine.bytes[16..24], (engine.bytes.len() as u64).to_le_bytes());
}

#[test]
#[ignore = "needs TensorRT"]
fn every_layer_kind_builds_in_each_precision() {
    let mut failures = Vec::new();
    for sample in samples::all().into_iter().chain(crate::padding::samples()) {
        let lowered = |format| to_half(&sample.graph, &HalfOptions { format, ..Default::default() }).unwrap();
        for graph in [sample.graph.clone(), lowered(HalfFormat::Fp16), lowered(HalfFormat::Bf16)] {
            match built(&graph, vec![profile(&sample, 2)]) {
                Ok(engine) => assert_is_engine(&engine),
                Err(error) => failures.push(format!("{}: {error}", sample.name)),
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
#[ignore = "needs TensorRT"]
fn a_shape_tensor_needs_the_range_of_its_values() {
    let sample = sample("expand", |m| {
        let (x, size) = (m.input(&[1, 1], &[])?, m.given(Tensor::vector(&[3i64, 4]), &[])?);
        Ok(vec![m.b.expand(x, &[size])?])
    });
    let message = built(&sample.graph, Vec::new()).err().unwrap().to_string();
    assert!(message.contains("--values x1=1,1:4,4:16,16"), "{message}");
    let values = [("x1".into(), Bounds { min: vec![1, 1], opt: vec![3, 4], max: vec![9, 9] })].into();
    assert_is_engine(&built(&sample.graph, vec![Profile { values, ..Profile::default() }]).unwrap());
}

#[test]
#[ignore = "needs TensorRT"]
fn options_reach_the_builder() {
    let sample = sample("while", samples::early_exit);
    let (plan, one) = (Plan::new(&sample.graph).unwrap(), vec![profile(&sample, 2)]);
    let size = |options: BuildOptions| build(&plan, &options, &|_, _, _| ()).map(|engine| engine.bytes.len());
    let plain = BuildOptions { profiles: one.clone(), workspace: Some(1 << 28), ..BuildOptions::default() };
    let two_profiles =
        BuildOptions { profiles: vec![profile(&sample, 2), profile(&sample, 9)], ..plain.clone() };
    assert!(size(two_profiles).unwrap() > size(plain.clone()).unwrap());

    let for_gpu = |capability| size(BuildOptions { compute_capabilities: vec![capability], ..plain.clone() });
    assert_eq!(for_gpu(89).is_ok(), !cfg!(feature = "tensorrt-enterprise"));
    assert!(for_gpu(52).is_err());
}

#[test]
#[ignore = "needs TensorRT"]
fn a_build_reports_progress_and_can_be_interrupted() {
    let sample = sample("nms", samples::detector);
    let (plan, options) = (
        Plan::new(&sample.graph).unwrap(),
        BuildOptions { profiles: vec![profile(&sample, 2)], ..Default::default() },
    );
    let (stop, reports) = (Arc::new(AtomicBool::new(false)), AtomicUsize::new(0));
    let result = interrupt::watching(stop.clone(), || {
        build(&plan, &options, &|_, _, _| {
            stop.store(reports.fetch_add(1, Ordering::Relaxed) > 1, Ordering::Relaxed)
        })
    });
    assert_eq!(result.err().map(|error| error.kind()), Some(ErrorKind::Interrupted));
}

#[test]
#[ignore = "needs a GPU that TensorRT supports"]
fn engines_compute_what_their_graphs_do_on_gpu() {
    for sample in samples::all().into_iter().chain(crate::padding::samples()) {
        let runner = Runner::new(&TensorRt::Engine, sample.graph.clone(), &Settings::default());
        assert_matches_evaluator(&runner.expect(sample.name), &sample);
    }
}
