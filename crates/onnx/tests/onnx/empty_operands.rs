//! Empty tensors give the evaluator's result in ONNX Runtime, or an error, where they used to end the process.

use umiak_ir::{Builder, DType, Evaluator, Executor, Graph, Op, Reduction, Result, RoiAlign, Tensor, Value};
use umiak_onnx::{Opset, Runtime, Target, export};

fn graph_of(step: fn(&mut Builder, Value) -> Result<Value>) -> Result<Graph> {
    let mut b = Builder::new();
    let x = b.input("x", DType::F32, &[None, Some(2), None, None])?;
    let y = step(&mut b, x)?;
    b.output("y", y);
    Ok(b.finish())
}

fn norm(b: &mut Builder, x: Value, groups: usize) -> Result<Value> {
    let scale = b.tensor(Tensor::vector(&[2f32, 3.0]));
    b.op(Op::GroupNorm { groups, epsilon: 1e-5 }, &[x, scale, scale])
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn norms_means_and_unique_agree_with_the_evaluator() -> Result<()> {
    let graphs = [
        graph_of(|b, x| norm(b, x, 2))?,
        graph_of(|b, x| b.reduce_all(Reduction::Mean, x))?,
        graph_of(|b, x| b.reduce(Reduction::Mean, x, &[0, 3], true))?,
        graph_of(|b, x| Ok(b.apply(Op::Unique { axis: 1 }, &[x])?[0]))?,
    ];
    for graph in graphs {
        let runtime = Runtime::load(&export(&graph, Opset::default(), Target::OnnxRuntime)?, &graph)?;
        for shape in [[0, 2, 2, 3], [1, 2, 0, 3], [2, 2, 3, 0], [2, 2, 1, 3]] {
            let x = [Tensor::new(&shape, (0..shape.iter().product::<usize>()).map(|i| i as f32).collect())];
            let (found, expected) = (&runtime.run(&x)?[0], &Evaluator::new(graph.clone()).run(&x)?[0]);
            let agree = |(a, b): (f32, f32)| (a - b).abs() < 1e-4 || a.is_nan() && b.is_nan();
            assert_eq!(found.shape(), expected.shape(), "{graph}");
            assert!(found.to_f32s().into_iter().zip(expected.to_f32s()).all(agree), "{shape:?}: {graph}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn groups_and_boxes_without_pixels_are_refused() -> Result<()> {
    let boxes = graph_of(|b, x| {
        let (corners, images) = (b.tensor(Tensor::new(&[1, 4], vec![0f32, 0.0, 1.0, 1.0])), b.ints(&[0]));
        let settings = RoiAlign { size: [2, 2], spatial_scale: 1.0, samples: 2, aligned: false };
        b.op(Op::RoiAlign(settings), &[x, corners, images])
    })?;
    for graph in [graph_of(|b, x| norm(b, x, 1))?, boxes] {
        let runtime = Runtime::load(&export(&graph, Opset::default(), Target::OnnxRuntime)?, &graph)?;
        runtime.run(&[Tensor::zeros(DType::F32, &[1, 2, 3, 3])])?;
        assert!(runtime.run(&[Tensor::zeros(DType::F32, &[1, 2, 3, 0])]).is_err(), "{graph}");
    }
    Ok(())
}
