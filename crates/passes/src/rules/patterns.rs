//! Matchers that several families of rules use.

use umiak_ir::{Activation, Binary, Builder, DType, Graph, Node, Op, Result, Tensor, Value};

use crate::rewriter::{Matched, OrDecline, Rewriter, matches, require};

/// How far a matcher follows a chain, which keeps a sweep linear.
pub const MAX_CHAIN: usize = 8;

/// Whether a constant of the model is `exact`, written to about six digits.
pub fn is_close(number: f64, exact: f64) -> bool {
    (number - exact).abs() <= 1e-5 * exact.abs()
}

/// The operands of the `kind` node that makes `value`.
pub fn binary(g: &Graph, value: Value, kind: Binary) -> Option<[Value; 2]> {
    let node = g.producer(value).filter(|node| node.op == Op::Binary(kind))?;
    Some([node.inputs[0], node.inputs[1]])
}

/// The first operand of the `op` node that makes `value`.
pub fn operand_of(g: &Graph, value: Value, op: &Op) -> Option<Value> {
    g.producer(value).filter(|node| node.op == *op).map(|node| node.inputs[0])
}

/// The activation that makes `value`, and its operand.
pub fn activation(g: &Graph, value: Value) -> Option<(Activation, Value)> {
    let node = g.producer(value)?;
    let Op::Activation(kind) = node.op else { return None };
    Some((kind, node.inputs[0]))
}

/// Tries a pattern on the operands of a commutative node, in both orders.
pub fn either_order<T>(node: &Node, mut pattern: impl FnMut(Value, Value) -> Matched<T>) -> Matched<T> {
    let [a, b] = node.inputs[..] else { return None.matched() };
    pattern(a, b).or_else(|_| pattern(b, a))
}

/// `input * scale + bias` on float32, with finite constants that vary along one axis at most.
#[derive(Clone, Debug)]
pub struct Affine {
    pub input: Value,
    /// `None` when scale and bias have one element each; otherwise both have the extent of this axis.
    pub axis: Option<usize>,
    pub scale: Vec<f64>,
    pub bias: Vec<f64>,
    /// How many nodes compute it.
    pub steps: usize,
}

impl Affine {
    pub fn identity(input: Value) -> Self {
        Self::uniform(input, 1.0, 0.0)
    }

    pub fn uniform(input: Value, scale: f64, bias: f64) -> Self {
        Self { input, axis: None, scale: vec![scale], bias: vec![bias], steps: 0 }
    }

    /// The affine that one node computes.
    pub fn of_node(g: &Graph, node: &Node) -> Option<Self> {
        let output = node.output();
        (g.dtype(output) == DType::F32).then_some(())?;
        let affine = match (&node.op, &node.inputs[..]) {
            (&Op::ChannelAffine { axis }, &[input, scale, bias]) => {
                let (scale, bias) = (g.constant(scale)?.to_f64s(), g.constant(bias)?.to_f64s());
                Self { input, axis: Some(axis), scale, bias, steps: 1 }
            }
            (&Op::Binary(kind), &[a, b]) => Self::of_binary(g, kind, a, b)?,
            _ => return None,
        };
        (g.ty(affine.input) == g.ty(output) && affine.is_finite()).then(|| affine.compacted())
    }

    fn of_binary(g: &Graph, kind: Binary, a: Value, b: Value) -> Option<Self> {
        let is_reversed = g.constant(a).is_some();
        let (input, constant) = if is_reversed { (b, a) } else { (a, b) };
        let (axis, numbers) = along_one_axis(g.constant(constant)?, g.rank(input))?;
        let each = |f: fn(f64) -> f64| numbers.iter().map(|&k| f(k)).collect();
        let (scale, bias) = match kind {
            Binary::Add => (each(|_| 1.0), each(|k| k)),
            Binary::Sub if is_reversed => (each(|_| -1.0), each(|k| k)),
            Binary::Sub => (each(|_| 1.0), each(|k| -k)),
            Binary::Mul => (each(|k| k), each(|_| 0.0)),
            Binary::Div if !is_reversed => (each(f64::recip), each(|_| 0.0)),
            _ => return None,
        };
        Some(Self { input, axis, scale, bias, steps: 1 })
    }

    /// The affine of `node`, joined with those before it that nothing else reads.
    pub fn ending_at(r: &Rewriter, node: &Node) -> Matched<Self> {
        let last = Self::of_node(r, node).matched()?;
        Ok(last.extended(|value| Self::of_node(r, r.sole_producer(value).ok()?)))
    }

    /// The chain of affines that makes `value` and that nothing else reads, which may be empty.
    pub fn behind(r: &Rewriter, value: Value) -> Self {
        Self::identity(value).extended(|value| Self::of_node(r, r.sole_producer(value).ok()?))
    }

    /// `value` as `(input, scale, bias)` with plain numbers, whoever else reads the steps.
    pub fn scalar_behind(g: &Graph, value: Value) -> (Value, f64, f64) {
        let step = |value| Self::of_node(g, g.producer(value)?).filter(|affine| affine.axis.is_none());
        let chain = Self::identity(value).extended(step);
        (chain.input, chain.scale[0], chain.bias[0])
    }

    fn extended(mut self, step_making: impl Fn(Value) -> Option<Self>) -> Self {
        while self.steps < MAX_CHAIN
            && let Some(longer) = step_making(self.input).and_then(|first| self.after(&first))
        {
            self = longer;
        }
        self
    }

    /// `self(first(x))`, unless the two vary along different axes.
    fn after(&self, first: &Self) -> Option<Self> {
        let axis = self.axis.or(first.axis);
        (first.axis.is_none_or(|_| first.axis == axis)).then_some(())?;
        let count = self.scale.len().max(first.scale.len());
        let (outer, inner) = (self.spread(count), first.spread(count));
        let (scale, bias) = outer.zip(inner).map(|((s, b), (s0, b0))| (s * s0, s * b0 + b)).unzip();
        Some(Self { input: first.input, axis, scale, bias, steps: self.steps + first.steps })
            .filter(Self::is_finite)
    }

    /// Scale and bias for each of `count` channels.
    pub fn spread(&self, count: usize) -> impl Iterator<Item = (f64, f64)> {
        self.scale.iter().copied().zip(self.bias.iter().copied()).cycle().take(count)
    }

    fn compacted(self) -> Self {
        let is_uniform = |numbers: &[f64]| numbers.iter().all(|&number| number == numbers[0]);
        match is_uniform(&self.scale) && is_uniform(&self.bias) {
            true => Self { steps: self.steps, ..Self::uniform(self.input, self.scale[0], self.bias[0]) },
            false => self,
        }
    }

    fn is_finite(&self) -> bool {
        !self.scale.is_empty()
            && self.scale.iter().chain(&self.bias).all(|&number| (number as f32).is_finite())
    }

    pub fn has_scale(&self) -> bool {
        self.scale.iter().any(|&scale| scale as f32 != 1.0)
    }

    pub fn has_bias(&self) -> bool {
        self.bias.iter().any(|&bias| bias != 0.0)
    }

    /// Whether the constants vary along no other axis than this.
    pub fn is_along(&self, axis: usize) -> bool {
        self.axis.is_none_or(|own| own == axis)
    }

    /// Scale and bias as constant vectors of `count` elements.
    pub fn vectors(&self, b: &mut Builder, count: usize) -> (Value, Value) {
        let (scale, bias): (Vec<_>, Vec<_>) = self.spread(count).map(|(s, b)| (s as f32, b as f32)).unzip();
        (b.tensor(Tensor::vector(&scale)), b.tensor(Tensor::vector(&bias)))
    }

    /// Applies the affine to `x` with a multiplication and an addition, each only if it is needed.
    pub fn apply(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (scale, bias) = self.vectors(b, self.scale.len());
        let mut align = |vector| match self.axis {
            Some(axis) => b.align_to_axis(vector, x, axis),
            None => b.squeeze(vector, &[0]),
        };
        let (scale, bias) = (align(scale)?, align(bias)?);
        let scaled = b.mul(x, scale)?;
        b.add(scaled, bias)
    }
}

/// The axis of a rank-`rank` operand along which a broadcast constant varies, and its numbers.
fn along_one_axis(constant: &Tensor, rank: usize) -> Option<(Option<usize>, Vec<f64>)> {
    let offset = rank.checked_sub(constant.rank())?;
    let mut long_axes = (0..constant.rank()).filter(|&axis| constant.shape()[axis] != 1);
    match (long_axes.next(), long_axes.next()) {
        (axis, None) => Some((axis.map(|axis| offset + axis), constant.to_f64s())),
        _ => Some((None, vec![constant.uniform_value()?])),
    }
}

/// Beside a product with a larger matrix, the steps that rules could save cost next to nothing, and
/// rewriting the matrix would take it from the mapped file to the heap.
const MAX_MATRIX: usize = 1 << 22;

/// The rows and columns of a constant matrix that is worth rewriting.
pub fn matrix_shape(g: &Graph, weight: Value) -> Matched<[usize; 2]> {
    matches(g.constant(weight).is_some())?;
    let [rows, columns] = weight_shape(g, weight)?[..] else { return None.matched() };
    require(rows * columns <= MAX_MATRIX, "the matrix is too large to be worth rewriting")?;
    Ok([rows, columns])
}

/// Whether to apply the product of `[outer, middle]` and `[middle, inner]` in place of the two.
pub fn require_cheaper_product(outer: usize, middle: usize, inner: usize) -> Matched<()> {
    const MAX_WORK: usize = 1 << 30;
    let size = outer.saturating_mul(inner);
    require(size < middle * (outer + inner), "the two factors are cheaper than their product")?;
    require(size.saturating_mul(middle) <= MAX_WORK, "the product would take too long to compute")
}

/// The shape of a float32 constant that is not empty.
pub fn weight_shape(g: &Graph, weight: Value) -> Matched<Vec<usize>> {
    let tensor = g.constant(weight).or_decline("the weight is computed or quantized")?;
    matches(tensor.dtype() == DType::F32 && !tensor.is_empty())?;
    Ok(tensor.shape().to_vec())
}
