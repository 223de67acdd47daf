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
