//! What needs no library.

use umiak_ir::*;
use umiak_tensorrt::{Bounds, InputShape, Network, Plan, Profile, Scalars, plan_executor, unsupported};

use crate::samples::{self, Sample, sample};

pub fn assert_matches_evaluator(executor: &dyn Executor, Sample { name, graph, inputs }: &Sample) {
    let (expected, actual) =
        (Evaluator::new(graph.clone()).run(inputs).unwrap(), executor.run(inputs).expect(name));
    assert_eq!(actual.len(), expected.len(), "{name}");
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_eq!(Type::of(actual), Type::of(expected), "{name}, output {index}");
        for (a, e) in actual.to_f64s().into_iter().zip(expected.to_f64s()) {
            let tolerance = if expected.dtype().is_float() { 1e-4 * (1.0 + e.abs()) } else { 0.0 };
            assert!((a - e).abs() <= tolerance, "{name}, output {index}: {a}, not {e}");
        }
    }
}

#[test]
fn plans_compute_what_their_graphs_do() {
    for sample in samples::all() {
        assert_matches_evaluator(&*plan_executor(&sample.graph).expect(sample.name), &sample);
    }
}

#[test]
fn no_round_of_a_long_sort_takes_zero_elements() {
    let Sample { graph, inputs, .. } = sample("sort", samples::short_sort);
    let mut counts = Vec::new();
    let mut count = |node: &Node, results: &mut [Tensor]| {
        counts.extend(matches!(node.op, Op::TopK { .. }).then(|| results[0].len()));
        Ok(())
    };
    Evaluator::new(Plan::new(&graph).unwrap().graph().unwrap()).run_observed(&inputs, &mut count).unwrap();
    counts.dedup();
    assert_eq!(counts, [100, 1]);
}

#[test]
fn ties_keep_their_order_whatever_the_layer_does_with_them() {
    for (k, largest) in [(1, true), (5, true), (5, false), (12, false)] {
        let sample = sample("topk", |m| {
            let x = m.input(&[3, 12], &[0])?;
            let tied = m.b.round(x)?;
            Ok(vec![m.b.top_k(tied, k, 1, largest)?.1])
        });
        assert_matches_evaluator(&*plan_executor(&sample.graph).unwrap(), &sample);
    }
}

#[test]
fn the_range_of_an_axis_decides_how_many_layers_sort_it() {
    let sample = sample("argsort", |m| {
        let x = m.input(&[5000], &[0])?;
        let length = m.b.extent(x, 0)?;
        Ok(vec![m.b.top_k(x, length, 0, false)?.0])
    });
    let network = Network::new(&sample.graph, Scalars::default()).unwrap();
    let up_to = |most: i64| {
        let shapes = [("x0".into(), Bounds { min: vec![1], opt: vec![1], max: vec![most] })].into();
        network
            .within(&[Profile { shapes, ..Profile::default() }])
            .map(|network| network.plan().unwrap().to_string())
    };
    assert_eq!(up_to(3840).unwrap().matches("= TopK").count(), 1);
    assert!(up_to(3841).unwrap().matches("= TopK").count() > 1);
    assert!(up_to(1 << 20).unwrap_err().to_string().contains("it sorts more than"));
    assert_matches_evaluator(&*plan_executor(&sample.graph).unwrap(), &sample);
}

#[test]
fn scalars_and_counts_can_have_one_axis() {
    let sample = sample("nonzero", |m| {
        let (x, threshold) = (m.input(&[70], &[0])?, m.input(&[], &[])?);
        let is_high = m.b.less(threshold, x)?;
        Ok(vec![m.b.op(Op::NonZero, &[is_high])?, m.b.reduce_all(Reduction::Sum, x)?])
    });
    let network = Network::new(&sample.graph, Scalars::WithOneAxis).unwrap();
    let graph = network.graph();
    let ports =
        graph.inputs().iter().chain(graph.outputs()).map(|port| (port.name.as_str(), graph.rank(port.value)));
    assert_eq!(Vec::from_iter(ports), [("x0", 1), ("x1", 1), ("y0", 2), ("y0.count", 1), ("y1", 1)]);
}

#[test]
fn turing_is_told_what_to_choose_instead() {
    let Sample { graph, .. } = sample("matmul", |m| {
        let (x, weight) = (m.input(&[4, 64], &[])?, m.weight(&[64, 64]));
        Ok(vec![m.b.matmul(x, weight)?])
    });
    let check = |graph: &Graph, gpu| Network::new(graph, Scalars::default()).unwrap().check_rtx_gpus(&[gpu]);
    assert!(check(&graph, 75).unwrap_err().to_string().contains("use --precision fp16"));
    check(&graph, 86).unwrap();
    check(&umiak_passes::to_half(&graph, &Default::default()).unwrap(), 75).unwrap();
}

#[test]
fn a_name_in_a_suggested_flag_is_quoted_for_the_shell() {
    let mut b = Builder::new();
    let x = b.input("$(reboot) x", DType::F32, &[None]).unwrap();
    b.output("y", x);
    let message = Profile::default().check(&InputShape::all(&b.finish())).unwrap_err().to_string();
    assert!(message.ends_with("--shape '$(reboot) x'=1:1:8"), "{message}");
}

#[test]
fn whole_operators_get_their_own_layers() {
    let text: String =
        samples::all().iter().map(|sample| Plan::new(&sample.graph).unwrap().to_string()).collect();
    for layer in
        ["Scale", "OneHot", "Quantize", "Dequantize", "Attention", "Normalization", "Resize", "GridSample"]
    {
        assert!(text.contains(&format!("= {layer}(")), "{layer}");
    }
}

#[test]
fn data_dependent_outputs_are_padded_and_counted() {
    for (sample, output) in
        [(sample("nms", samples::detector), "y0"), (sample("while", samples::early_exit), "y1")]
    {
        let text = Plan::new(&sample.graph).unwrap().to_string();
        assert!(text.contains(&format!("output \"{output}.count\"")), "{text}");
    }
    assert!(!Plan::new(&sample("while", samples::early_exit).graph).unwrap().to_string().contains("Slice"));
}

#[test]
fn the_unused_rows_of_a_padded_output_read_as_nothing() {
    for (sample, output) in [(sample("nms", samples::detector), 0), (sample("while", samples::early_exit), 1)]
    {
        let results =
            Evaluator::new(Plan::new(&sample.graph).unwrap().graph().unwrap()).run(&sample.inputs).unwrap();
        let (rows, count) = (&results[output], results[output + 1].to_i64s()[0] as usize);
        let padding = &rows.to_f64s()[count * rows.len() / rows.shape()[0]..];
        assert!(!padding.is_empty() && padding.iter().all(|&number| number == -1.0), "{padding:?}");
    }
}

#[test]
fn a_placeholder_for_no_rows_stays_outside_the_engine() {
    for threshold in [0.0, 9.0] {
        let sample = sample("multiclass_nms", |m| {
            let x = m.input(&[4, 6], &[0])?;
            let is_high = m.b.less(threshold, x)?;
            let any = m.b.reduce_all(Reduction::Max, is_high)?;
            let count = m.b.select(any, 2, 0)?;
            let (rows, has_rows) = (m.b.trim(x, count)?, m.b.greater(count, 0)?);
            let placeholder = m.b.tensor(Tensor::new(&[1, 1], vec![-1.0f32]));
            m.b.branch(has_rows, |_, has_rows| Ok(vec![if has_rows { rows } else { placeholder }]))
        });
        assert!(!Plan::new(&sample.graph).unwrap().to_string().contains("Condition"));
        assert_matches_evaluator(&*plan_executor(&sample.graph).unwrap(), &sample);
    }
}

#[test]
fn refusals_are_listed_together_with_a_cut_that_builds() {
    let origin = |operator: &str| Origin {
        operator: operator.into(),
        output: format!("{operator}_0"),
        place: "block 0".into(),
    };
    let Sample { graph, .. } = sample("relu", |m| {
        let x = m.input(&[2, 3], &[0])?;
        let features = m.b.relu(x)?;
        m.b.set_name(features, "features");
        m.b.set_origin(origin("while"));
        let always = m.b.scalar(DType::Bool, 1);
        let grown = m.b.repeat(None, always, &[features], |b, _, carried| {
            Ok(LoopStep {
                condition: always,
                carried: vec![b.concat(&[carried[0], features], 0)?],
                scanned: vec![],
            })
        })?;
        m.b.set_origin(origin("unsqueeze"));
        Ok(vec![m.b.with_rank(grown[0], 9)?])
    });
    let operators: Vec<_> = unsupported(&graph).iter().map(|item| item.origin.operator.clone()).collect();
    assert_eq!(operators, ["while", "unsqueeze"]);
    let error = Plan::new(&graph).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    for part in ["changes its shape", "rank 9", "--outputs features"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[test]
fn mistakes_in_ranges_name_their_cause() {
    let inputs = InputShape::all(&sample("relu", |m| Ok(vec![m.input(&[2, 3], &[0])?])).graph);
    let check = |name: &str, [min, opt, max]: [&[i64]; 3]| {
        let bounds = Bounds { min: min.into(), opt: opt.into(), max: max.into() };
        Profile { shapes: [(name.into(), bounds)].into(), ..Profile::default() }.check(&inputs)
    };
    check("x0", [&[1, 3], &[2, 3], &[8, 3]]).unwrap();
    for (result, cause) in [
        (Profile::default().check(&inputs), "--shape x0=1x3:1x3:8x3"),
        (check("image", [&[1, 3]; 3]), "inputs are: x0"),
        (check("x0", [&[9, 3], &[9, 3], &[8, 3]]), "MIN is above MAX on axis 0"),
        (check("x0", [&[1, 3], &[8, 3], &[2, 3]]), "the order is MIN:OPT:MAX"),
        (check("x0", [&[1]; 3]), "the input has 2"),
        (check("x0", [&[1, 3], &[1, 3], &[1, 4]]), "fixes axis 1 at 3"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
