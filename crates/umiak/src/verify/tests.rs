use umiak_ir::{Activation, Builder, Origin, rebuild};

use super::difference::measure;
use super::*;

fn network() -> Graph {
    let mut b = Builder::new();
    let mut x = b.input("x", DType::F32, &[None, Some(8)]).unwrap();
    let layers = [("tanh", Activation::Tanh), ("gelu", Activation::Gelu), ("softsign", Activation::Softsign)];
    for (position, (operator, kind)) in layers.into_iter().enumerate() {
        let output = format!("{operator}_0.tmp_0");
        b.set_origin(Origin {
            operator: operator.into(),
            output: output.clone(),
            place: format!("operator {position}"),
        });
        x = b.activation(kind, x).unwrap();
        b.set_name(x, output);
    }
    b.output("y", x);
    b.finish()
}

/// A back end that computes SiLU where it is asked for GELU.
fn faulty(graph: Graph) -> Result<Box<dyn Executor>> {
    let planted = rebuild(&graph, |r, node| {
        let x = r.mapped(node.inputs[0])?;
        let is_gelu = node.op == Op::Activation(Activation::Gelu);
        is_gelu.then(|| r.apply(Op::Activation(Activation::Silu), &[x])).transpose()
    });
    sound(planted?)
}

fn sound(graph: Graph) -> Result<Box<dyn Executor>> {
    Ok(Box::new(Evaluator::new(graph)))
}

fn comparison(start: &dyn Fn(Graph) -> Result<Box<dyn Executor>>, expected: Named) -> Comparison<'_> {
    Comparison { reference: network(), compiled: network(), expected, tolerance: FP32_TOLERANCE, start }
}

#[test]
fn a_planted_fault_is_located() {
    let input_sets = samples::two_sizes(&network()).unwrap();
    assert!(comparison(&sound, Named::new()).run(&input_sets).unwrap().passed);

    let outcome = comparison(&faulty, Named::new()).run(&input_sets).unwrap();
    assert!(!outcome.passed);
    assert_eq!(outcome.trials.len(), 2);
    for trial in &outcome.trials {
        assert_eq!(Vec::from_iter(trial.layers.iter().map(|layer| layer.passed)), [true, false, false]);
        assert_eq!(trial.first_divergence().unwrap().operator, "gelu (output gelu_0.tmp_0, operator 1)");
    }
}

#[test]
fn expected_inner_values_take_the_place_of_the_evaluator() {
    let ones = Tensor::new(&[1, 8], vec![1.0f32; 8]);
    let expected = Named::from(["y", "softsign_0.tmp_0"].map(|name| (name.to_owned(), ones.clone())));
    let outcome = comparison(&sound, expected).run(&[vec![ones]]).unwrap();
    assert_eq!(outcome.trials[0].first_divergence().unwrap().name, "softsign_0.tmp_0");
}

#[test]
fn overflow_and_wrong_shapes_never_pass() {
    let (finite, infinite) = (Tensor::vector(&[1.0f32, 7e4]), Tensor::vector(&[1.0, f32::INFINITY]));
    assert_eq!(measure(&infinite, &finite).unwrap_err(), "inf where 70000 is expected");
    assert_eq!(measure(&finite, &Tensor::scalar(1.0f32)).unwrap_err(), "shape [2], expected []");
    assert_eq!(measure(&infinite, &infinite), Ok((0.0, 0.0)));
}

/// Gives its three boxes as rows of a label, a score and coordinates, best first, and their positions.
fn detector() -> Result<Graph> {
    let mut b = Builder::new();
    let (scores, boxes) =
        (b.input("scores", DType::F32, &[Some(3)])?, b.input("boxes", DType::F32, &[Some(3), Some(4)])?);
    let parts = [b.tensor(Tensor::new(&[3, 1], vec![1.0f32, 2.0, 3.0])), b.unsqueeze(scores, &[1])?, boxes];
    let (table, count) = (b.concat(&parts, 1)?, b.scalar(DType::I64, 3));
    let (_, order) = b.top_k(scores, count, 0, true)?;
    let rows = b.op(Op::Gather { axis: 0 }, &[table, order])?;
    b.output("rows", rows);
    b.output("order", order);
    Ok(b.finish())
}

/// Whether the detector passes against its own results, after `edit` has changed their rows.
fn passes_with(tolerance: f64, edit: impl FnOnce(&mut [(Vec<f32>, i64)])) -> bool {
    let graph = detector().unwrap();
    let boxes = Tensor::new(&[3, 4], (1..=12).map(|corner| 100.0 * corner as f32).collect());
    let inputs = vec![Tensor::vector(&[0.02f32, 0.03, 0.01]), boxes];
    let results = Evaluator::new(graph.clone()).run(&inputs).unwrap();
    let mut rows: Vec<_> = results[0].to_f32s().chunks(6).map(Vec::from).zip(results[1].to_i64s()).collect();
    edit(&mut rows);
    let (rows, order): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let expected = [("rows", Tensor::new(&[3, 6], rows.concat())), ("order", Tensor::vector(&order))];
    let expected = expected.map(|(name, tensor)| (name.to_owned(), tensor)).into();
    let comparison =
        Comparison { reference: graph.clone(), compiled: graph, expected, tolerance, start: &sound };
    comparison.run(&[inputs]).unwrap().passed
}

#[test]
fn coordinates_hide_neither_scores_nor_labels() {
    for tolerance in [FP32_TOLERANCE, FP16_TOLERANCE, INT8_TOLERANCE] {
        assert!(passes_with(tolerance, |_| ()));
        assert!(!passes_with(tolerance, |rows| rows.iter_mut().for_each(|(row, _)| row[1] = 0.0)));
        assert!(!passes_with(tolerance, |rows| rows[0].0[0] += 1.0));
    }
}

#[test]
fn boxes_match_in_any_order_but_each_only_once() {
    assert!(passes_with(FP32_TOLERANCE, |rows| rows.rotate_left(1)));
    assert!(!passes_with(FP32_TOLERANCE, |rows| rows[1] = rows[0].clone()));
    // What belongs to a box moves with it.
    assert!(!passes_with(FP32_TOLERANCE, |rows| (rows[0].1, rows[1].1) = (rows[1].1, rows[0].1)));
}
