//! Activations that a model spells out in arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use umiak_ir::{Activation, Binary, DType, Graph, Node, Op, Unary, Value};

use super::patterns::{Affine, activation, either_order, is_close, operand_of};
use crate::rewriter::{Matched, OrDecline, Rewriter, matches};

/// `x * gate(x)`, with constant factors anywhere, becomes swish, hard swish, Mish or either GELU.
pub fn recognize_gated_activation(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    matches(r.dtype(node.output()) == DType::F32 && !r.feeds_decision)?;
    let (x, kind, factor) = either_order(node, |linear, gate| {
        let (source, scale, bias) = Affine::scalar_behind(r, linear);
        let unscaled = (bias == 0.0).then_some((source, scale));
        let with_gate = |(x, scale)| gate_of(r, gate, x).map(|(kind, factor)| (x, kind, scale * factor));
        [(linear, 1.0)].into_iter().chain(unscaled).find_map(with_gate).matched()
    })?;
    let activated = r.activation(kind, x)?;
    Ok(r.mul(activated, factor)?)
}

/// The activation and the factor for which `x * gate = factor * activation(x)`.
fn gate_of(g: &Graph, gate: Value, x: Value) -> Option<(Activation, f64)> {
    let (core, scale, bias) = Affine::scalar_behind(g, gate);
    let node = g.producer(core)?;
    let argument = node.inputs[0];
    let argument_is = |exact: Polynomial| {
        polynomial(g, argument, x, MAX_DEPTH)
            .is_some_and(|found| (0..4).all(|n| is_close(found[n], exact[n])))
    };
    let tanh_slope = FRAC_2_PI.sqrt();
    let (kind, factor) = match node.op {
        Op::Activation(Activation::Sigmoid) if bias == 0.0 && argument == x => (Activation::Silu, scale),
        Op::Activation(Activation::Tanh) if bias == 0.0 => {
            (activation(g, argument)? == (Activation::Softplus, x)).then_some((Activation::Mish, scale))?
        }
        Op::Activation(Activation::Tanh)
            if is_close(bias, scale) && argument_is([0.0, tanh_slope, 0.0, 0.044715 * tanh_slope]) =>
        {
            (Activation::GeluTanh, 2.0 * scale)
        }
        Op::Unary(Unary::Erf) if is_close(bias, scale) && argument_is([0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => {
            (Activation::Gelu, 2.0 * scale)
        }
        Op::Activation(Activation::HardSigmoid { slope, offset }) if bias == 0.0 && slope != 0.0 => {
            let (slope, offset) = (f64::from(slope), f64::from(offset));
            let [constant, linear, 0.0, 0.0] = polynomial(g, argument, x, MAX_DEPTH)? else { return None };
            let is_standard = is_close(slope * linear, 1.0 / 6.0) && is_close(slope * constant + offset, 0.5);
            is_standard.then_some((Activation::HardSwish, scale))?
        }
        Op::Activation(Activation::Clip { min: 0.0, max }) if bias == 0.0 => {
            let max = f64::from(max);
            argument_is([max / 2.0, max / 6.0, 0.0, 0.0]).then_some((Activation::HardSwish, scale * max))?
        }
        _ => return None,
    };
    Some((kind, factor))
}

/// The coefficients of 1, x, x^2 and x^3.
type Polynomial = [f64; 4];

const MAX_DEPTH: usize = 6;

/// `value` as a polynomial in `x`, if sums and products of `x` and plain numbers make it.
fn polynomial(g: &Graph, value: Value, x: Value, depth: usize) -> Option<Polynomial> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(constant) = g.constant(value) {
        return Some([constant.uniform_value()?, 0.0, 0.0, 0.0]);
    }
    let (node, depth) = (g.producer(value)?, depth.checked_sub(1)?);
    let operand = |position: usize| polynomial(g, node.inputs[position], x, depth);
    let (kind, a, b) = match node.op {
        Op::Binary(kind) => (kind, operand(0)?, operand(1)?),
        Op::ChannelAffine { .. } => (Binary::Add, product(operand(0)?, operand(1)?)?, operand(2)?),
        _ => return None,
    };
    match (kind, b) {
        (Binary::Add, _) => Some(std::array::from_fn(|n| a[n] + b[n])),
        (Binary::Sub, _) => Some(std::array::from_fn(|n| a[n] - b[n])),
        (Binary::Mul, _) => product(a, b),
        (Binary::Div, [divisor, 0.0, 0.0, 0.0]) => Some(a.map(|coefficient| coefficient / divisor)),
        (Binary::Pow, [2.0, 0.0, 0.0, 0.0]) => product(a, a),
        (Binary::Pow, [3.0, 0.0, 0.0, 0.0]) => product(product(a, a)?, a),
        _ => None,
    }
}

fn product(a: Polynomial, b: Polynomial) -> Option<Polynomial> {
    let mut terms = [0.0; 7];
    for (i, j) in (0..4).flat_map(|i| (0..4).map(move |j| (i, j))) {
        terms[i + j] += a[i] * b[j];
    }
    let [low @ .., 0.0, 0.0, 0.0] = terms else { return None };
    Some(low)
}

/// `clip(a * x + b, 0, m) / m` becomes a hard sigmoid.
pub fn recognize_hard_sigmoid(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    let outer =
        Affine::of_node(r, node).filter(|outer| outer.axis.is_none() && !outer.has_bias()).matched()?;
    let Some((Activation::Clip { min: 0.0, max }, argument)) = activation(r, outer.input) else {
        return None.matched();
    };
    matches(
        is_close(outer.scale[0] * f64::from(max), 1.0) && !r.is_shared(outer.input) && !r.feeds_decision,
    )?;
    let (x, scale, bias) = Affine::scalar_behind(r, argument);
    let (slope, offset) = (scale as f32 / max, bias as f32 / max);
    Ok(r.activation(Activation::HardSigmoid { slope, offset }, x)?)
}

/// `max(x, 0)` becomes ReLU, and `min(max(x, low), high)` one clip.
pub fn recognize_clip(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    matches(r.dtype(node.output()) == DType::F32)?;
    let (x, bound) = either_order(node, |x, bound| {
        matches(r.ty(x) == r.ty(node.output()))?;
        Ok((x, r.uniform_value(bound).filter(|bound| bound.is_finite()).matched()? as f32))
    })?;
    if node.op == Op::Binary(Binary::Max) {
        matches(bound == 0.0)?;
        return Ok(r.relu(x)?);
    }
    let (x, min) = match operand_of(r, x, &Op::Activation(Activation::Relu)) {
        Some(x) => (x, 0.0),
        None => {
            let raise = r.sole_producer(x)?;
            matches(raise.op == Op::Binary(Binary::Max))?;
            either_order(raise, |x, low| Ok((x, r.uniform_value(low).matched()? as f32)))?
        }
    };
    matches(min <= bound)?;
    Ok(r.activation(Activation::Clip { min, max: bound }, x)?)
}

/// PReLU with one slope for all elements becomes leaky ReLU, which convolutions fuse.
pub fn recognize_leaky_relu(r: &mut Rewriter, node: &Node) -> Matched<Value> {
    matches(r.dtype(node.output()) == DType::F32)?;
    let slope = r.uniform_value(node.inputs[1]).matched()? as f32;
    Ok(r.activation(Activation::LeakyRelu { slope }, node.inputs[0])?)
}

#[cfg(test)]
mod tests {
    use umiak_ir::{Builder, Result};

    use super::*;
    use crate::testing::*;

    const GATED: &str = "recognize_gated_activation";

    /// Spreads the input over the range in which the activations bend.
    fn assert_becomes(rule: &str, name: &str, formula: impl Fn(&mut Builder, Value) -> Result<Value>) {
        let graph = graph_of(&[ANY, 3, 4, 5], |b, x| {
            let x = b.unary(Unary::Tan, x)?;
            let x = b.unary(Unary::Sinh, x)?;
            formula(b, x)
        });
        assert_rewrites(&graph, rule, &["Tan", "Sinh", name]);
    }

    fn relu6_of_x_plus(b: &mut Builder, x: Value, shift: f64) -> Result<Value> {
        let shifted = b.add(x, shift)?;
        b.activation(Activation::Clip { min: 0.0, max: 6.0 }, shifted)
    }

    #[test]
    fn swish_and_mish() {
        assert_becomes(GATED, "Silu", |b, x| {
            let gate = b.sigmoid(x)?;
            b.mul(gate, x)
        });
        assert_becomes(GATED, "Mish", |b, x| {
            let soft = b.activation(Activation::Softplus, x)?;
            let gate = b.tanh(soft)?;
            b.mul(x, gate)
        });
    }

    #[test]
    fn hard_swish_divided_before_or_after_the_product() {
        assert_becomes(GATED, "HardSwish", |b, x| {
            let gate = relu6_of_x_plus(b, x, 3.0)?;
            let product = b.mul(x, gate)?;
            b.div(product, 6.0)
        });
        assert_becomes(GATED, "HardSwish", |b, x| {
            let gate = relu6_of_x_plus(b, x, 3.0)?;
            let gate = b.mul(gate, 1.0 / 6.0)?;
            b.mul(x, gate)
        });
    }

    #[test]
    fn another_shift_is_not_hard_swish() {
        let graph = graph_of(&[8], |b, x| {
            let gate = relu6_of_x_plus(b, x, 2.0)?;
            b.mul(x, gate)
        });
        assert_declines(&graph, GATED);
    }

    #[test]
    fn gelu_by_erf() {
        assert_becomes(GATED, "Gelu", |b, x| {
            let (half, scaled) = (b.mul(x, 0.5)?, b.div(x, 2f64.sqrt())?);
            let erf = b.unary(Unary::Erf, scaled)?;
            let gate = b.add(1.0, erf)?;
            b.mul(half, gate)
        });
    }

    #[test]
    fn gelu_by_tanh() {
        assert_becomes(GATED, "GeluTanh", |b, x| {
            let cube = b.pow(x, 3.0)?;
            let cube = b.mul(cube, 0.044715)?;
            let sum = b.add(x, cube)?;
            let sum = b.mul(sum, 0.797_884_6)?;
            let tanh = b.tanh(sum)?;
            let gate = b.add(tanh, 1.0)?;
            let gate = b.mul(gate, 0.5)?;
            b.mul(x, gate)
        });
    }

    #[test]
    fn hard_sigmoid() {
        assert_becomes("recognize_hard_sigmoid", "HardSigmoid", |b, x| {
            let gate = relu6_of_x_plus(b, x, 2.0)?;
            b.div(gate, 6.0)
        });
    }

    #[test]
    fn relu_and_clip() {
        assert_becomes("recognize_clip", "Relu", |b, x| b.max(0.0, x));
        assert_becomes("recognize_clip", "Clip", |b, x| b.clamp(x, 0.0, 2.0));
        assert_becomes("recognize_clip", "Clip", |b, x| b.clamp(x, -1.0, 0.5));
    }

    #[test]
    fn leaky_relu() {
        assert_becomes("recognize_leaky_relu", "LeakyRelu", |b, x| b.binary(Binary::PRelu, x, 0.25));
    }
}
