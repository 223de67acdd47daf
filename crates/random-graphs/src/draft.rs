//! A random graph in the making, which knows the tensor that each of its values will have.

use fastrand::Rng;
use umiak_ir::{Builder, DType, Graph, Op, Tensor, Value, evaluate_op};

use crate::Style;

/// Around the widths of vectors, warps and tiles.
const LAYER_EXTENTS: &[usize] = &[1, 2, 3, 4, 7, 8, 8, 16, 16, 17, 24, 32, 32, 64, 72];
const MAX_MAGNITUDE: f64 = 1000.0;

#[derive(Clone)]
pub struct Sample {
    pub value: Value,
    pub tensor: Tensor,
}

impl Sample {
    pub fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    pub fn rank(&self) -> usize {
        self.tensor.rank()
    }

    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }
}

pub struct Draft {
    pub style: Style,
    pub rng: Rng,
    pub builder: Builder,
    pub feed: Vec<Tensor>,
    /// Each result so far, and whether every back end computes exactly the same bits for it.
    results: Vec<(Sample, bool)>,
}

impl Draft {
    pub fn new(style: Style, seed: u64) -> Self {
        Self {
            style,
            rng: Rng::with_seed(seed),
            builder: Builder::new(),
            feed: Vec::new(),
            results: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    fn max_elements(&self) -> usize {
        if self.style == Style::Mixed { 1 << 12 } else { 1 << 17 }
    }

    /// The extent of a new axis: of an input, or of a layer's filters.
    pub fn extent(&mut self) -> usize {
        if self.style == Style::Mixed { self.rng.usize(1..=6) } else { self.pick(LAYER_EXTENTS) }
    }

    fn input_shape(&mut self, rank: usize) -> Vec<usize> {
        loop {
            let shape = Vec::from_iter((0..rank).map(|_| self.extent()));
            if shape.iter().product::<usize>() <= self.max_elements() / 2 {
                return shape;
            }
        }
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    pub fn extents(&mut self, rank: usize, range: std::ops::RangeInclusive<usize>) -> Vec<usize> {
        (0..rank).map(|_| self.rng.usize(range.clone())).collect()
    }

    /// Small whole numbers, or for floats quarters, so that ties are common.
    pub fn random(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let (range, unit) = match dtype {
            DType::Bool => (0..=1, 1.0),
            DType::U8 => (0..=9, 1.0),
            _ => (-9..=9, if dtype.is_float() { 0.25 } else { 1.0 }),
        };
        let count = shape.iter().product();
        Tensor::new(shape, (0..count).map(|_| f64::from(self.rng.i32(range.clone())) * unit).collect())
            .cast(dtype)
    }

    pub fn constant(&mut self, tensor: Tensor) -> Sample {
        Sample { value: self.builder.tensor(tensor.clone()), tensor }
    }

    pub fn ints(&mut self, values: impl IntoIterator<Item = i64>) -> Sample {
        self.constant(Tensor::vector(&Vec::from_iter(values)))
    }

    pub fn weight(&mut self, dtype: DType, shape: &[usize]) -> Sample {
        let tensor = self.random(dtype, shape);
        self.constant(tensor)
    }

    /// Weights for sums of `depth` products, small enough that a long network keeps its magnitude.
    pub fn layer_weight(&mut self, dtype: DType, shape: &[usize], depth: usize) -> Sample {
        let factor = if dtype.is_float() { 1.0 / depth.isqrt().next_power_of_two() as f64 } else { 1.0 };
        let values = self.random(dtype, shape).to_f64s().iter().map(|x| x * factor).collect();
        let weight = Tensor::new(shape, values).cast(dtype);
        if self.rng.bool() { self.constant(weight) } else { self.given(weight) }
    }

    /// Another earlier result of the same type and shape, or else `x` itself.
    pub fn twin(&mut self, x: &Sample) -> Sample {
        let is_twin = |other: &&Sample| {
            other.value != x.value && other.tensor.dtype() == x.dtype() && other.shape() == x.shape()
        };
        let twins: Vec<_> = self.results.iter().map(|(sample, _)| sample).filter(is_twin).collect();
        self.rng.choice(twins).unwrap_or(x).clone()
    }

    /// A new input, of which some of the `dynamic` axes are left free.
    pub fn input(&mut self, tensor: Tensor, dynamic: impl Fn(usize) -> bool) -> Sample {
        let declare = |(axis, &extent)| (!dynamic(axis) || self.rng.bool()).then_some(extent);
        let shape: Vec<_> = tensor.shape().iter().enumerate().map(declare).collect();
        let value = self.builder.input(&format!("x{}", self.feed.len()), tensor.dtype(), &shape).unwrap();
        self.feed.push(tensor.clone());
        Sample { value, tensor }
    }

    /// The tensor as a constant or as an input of fixed shape.
    pub fn given(&mut self, tensor: Tensor) -> Sample {
        if self.rng.bool() { self.constant(tensor) } else { self.input(tensor, |_| false) }
    }

    /// An earlier result of one of these types and ranks if there is one, or else a new input. Operators
    /// that jump, such as comparisons, need an `exact` operand, since rounding could decide their result.
    pub fn operand(
        &mut self,
        dtypes: &[DType],
        ranks: std::ops::RangeInclusive<usize>,
        exact: bool,
    ) -> Sample {
        let suits = |(sample, is_exact): &&(Sample, bool)| {
            dtypes.contains(&sample.dtype()) && ranks.contains(&sample.rank()) && (*is_exact || !exact)
        };
        // Passing over the latest now and then makes branches.
        let passed_over = usize::from(self.rng.u8(..4) == 0);
        if let Some((sample, _)) = self.results.iter().rev().filter(suits).take(1 + passed_over).last() {
            return sample.clone();
        }
        let (dtype, rank) = match self.style {
            Style::Mixed => (self.pick(dtypes), self.rng.usize(ranks)),
            Style::Layers => (dtypes[0], self.pick(&[4, 4, 4, 3]).clamp(*ranks.start(), *ranks.end())),
        };
        let shape = self.input_shape(rank);
        let tensor = self.random(dtype, &shape);
        self.input(tensor, |axis| axis != 1)
    }

    /// Adds the operator, unless it is invalid here or gives numbers that are unfit for comparing.
    pub fn apply(&mut self, op: Op, operands: &[&Sample]) -> Option<Sample> {
        let values: Vec<_> = operands.iter().map(|operand| operand.value).collect();
        let values = self.builder.apply(op.clone(), &values).ok()?;
        let tensors =
            evaluate_op(&op, &Vec::from_iter(operands.iter().map(|operand| &operand.tensor))).ok()?;
        let is_tame = |x: &Tensor| {
            (1..=self.max_elements()).contains(&x.len())
                && x.to_f64s().iter().all(|x| x.abs() <= MAX_MAGNITUDE)
        };
        tensors.iter().all(is_tame).then_some(())?;

        let is_rounded =
            |operand: &&Sample| self.results.iter().any(|(x, exact)| x.value == operand.value && !exact);
        let exact_operands = !operands.iter().any(is_rounded);
        let first = self.results.len();
        for (value, tensor) in values.into_iter().zip(tensors) {
            let exact = !tensor.dtype().is_float() || (exact_operands && moves_or_selects(&op));
            self.results.push((Sample { value, tensor }, exact));
        }
        Some(self.results[first].0.clone())
    }

    /// Adds a result that was made with the builder directly.
    pub fn record(&mut self, value: Value, tensor: Tensor) {
        self.results.push((Sample { value, tensor }, false));
    }

    /// The last results become outputs, and a few earlier ones, which leaves chains for rules to rewrite.
    pub fn finish(mut self) -> (Graph, Vec<Tensor>) {
        for (position, (sample, _)) in self.results.iter().rev().enumerate() {
            if position < 2 || self.rng.bool() {
                self.builder.output(&format!("y{position}"), sample.value);
            }
        }
        (self.builder.finish(), self.feed)
    }
}

fn moves_or_selects(op: &Op) -> bool {
    op.moves_elements() || *op == Op::Where
}
