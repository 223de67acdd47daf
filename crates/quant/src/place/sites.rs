//! Choosing which further tensors to quantize, and with what step.
//!
//! Rounding a tensor is free of consequence only if it is on that grid already, or if all its readers
//! would round it alike. Anything else needs a range from Umiak's own calibration, which has measured
//! what the rounding costs. The ranges that Paddle's tools record are often those of another tensor.

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{
    Activation, Binary, DType, Graph, Interpolation, Node, Op, PoolKind, Reduction, Role, Uses, Value,
};

use super::Target;
use crate::layer::{dequantized_step, is_quantized_layer, quantize_step};
use crate::weight::step_for;

/// The values to quantize where they are made.
pub(super) struct Sites<'a> {
    graph: &'a Graph,
    uses: Uses,
    /// The step with which the model itself quantizes a value, at once or after only moving its elements.
    later_steps: FxHashMap<Value, f32>,
    /// The values for which that step is the one that every reader rounds with.
    always_rounded: FxHashSet<Value>,
    steps: FxHashMap<Value, f32>,
}

/// Whether rounding the operands to a grid is the same as rounding the result to it.
pub(super) fn commutes_with_rounding(op: &Op) -> bool {
    op.is_view()
        || matches!(
            op,
            Op::Transpose { .. }
                | Op::Concat { .. }
                | Op::Pool { kind: PoolKind::Max, .. }
                | Op::Resize {
                    interpolation: Interpolation::NearestFloor | Interpolation::NearestHalfUp,
                    ..
                }
        )
}

pub(super) fn is_average(op: &Op) -> bool {
    matches!(op, Op::Pool { kind: PoolKind::Average { .. }, .. } | Op::Reduce { kind: Reduction::Mean, .. })
}

/// The upper bound of an activation that unsigned levels apply by themselves.
pub(super) fn rectifier_bound(op: &Op) -> Option<f32> {
    match *op {
        Op::Activation(Activation::Relu) => Some(f32::INFINITY),
        Op::Activation(Activation::Clip { min: 0.0, max }) if max > 0.0 => Some(max),
        _ => None,
    }
}

impl<'a> Sites<'a> {
    pub fn find(graph: &'a Graph, target: Target) -> Self {
        let mut sites = Self {
            graph,
            uses: graph.uses(),
            later_steps: FxHashMap::default(),
            always_rounded: FxHashSet::default(),
            steps: FxHashMap::default(),
        };
        let nodes = graph.all_nodes();
        nodes.iter().rev().for_each(|node| sites.note_later_step(node));
        nodes.iter().rev().for_each(|node| sites.note_if_always_rounded(node));
        for node in nodes {
            if commutes_with_rounding(&node.op) {
                sites.pass_step_on(node);
            } else if target == Target::TensorRt {
                sites.around_fused_residual(node);
            } else {
                sites.after_integer_kernel(node);
            }
        }
        sites
    }

    pub fn step(&self, value: Value) -> Option<f32> {
        self.steps.get(&value).copied()
    }

    fn note_later_step(&mut self, node: &Node) {
        if let Some(step) = quantize_step(self.graph, node) {
            let noted = self.later_steps.entry(node.inputs[0]).or_default();
            *noted = noted.max(step);
        } else if commutes_with_rounding(&node.op)
            && let Some(&step) = self.later_steps.get(&node.output())
        {
            // Another reader might need a wider range than this result has.
            let sources = node.operands(Role::Data).filter(|&source| self.uses.count(source) == 1);
            self.later_steps.extend(sources.map(|source| (source, step)));
        }
    }

    fn note_if_always_rounded(&mut self, node: &Node) {
        let Some((&value, step)) =
            node.outputs.first().and_then(|out| Some((out, *self.later_steps.get(out)?)))
        else {
            return;
        };
        let rounds_alike = |reader: &Node| {
            let passes_on = commutes_with_rounding(&reader.op)
                && self.always_rounded.contains(&reader.output())
                && self.later_steps[&reader.output()] == step;
            let is_data = reader.operands(Role::Data).any(|operand| operand == value);
            is_data
                && (passes_on || reader.op == Op::Shape || quantize_step(self.graph, reader) == Some(step))
        };
        let mut readers = self.uses.readers(value).iter().map(|&reader| self.graph.node(reader));
        if !self.uses.is_result(value) && readers.all(rounds_alike) {
            self.always_rounded.insert(value);
        }
    }

    /// Pooling, reshaping and joining then work on levels.
    fn pass_step_on(&mut self, node: &Node) {
        let steps: Option<Vec<_>> =
            node.operands(Role::Data).map(|source| self.current_step(source)).collect();
        let Some(steps) = steps else { return };
        let shared = steps.iter().all(|&step| step == steps[0]).then_some(steps[0]);
        let later = self.later_steps.get(&node.output()).copied();
        if steps.len() > 1 {
            self.add(node.output(), later);
        }
        self.add_unchecked(node.output(), shared);
    }

    /// For runtimes whose integer kernels give levels.
    fn after_integer_kernel(&mut self, node: &Node) {
        let are_all_quantized = || node.inputs.iter().all(|&input| self.current_step(input).is_some());
        let is_kernel = match node.op {
            Op::Conv { .. } => is_quantized_layer(self.graph, node),
            Op::Binary(Binary::Add) => are_all_quantized() && self.graph.rank(node.output()) > 3,
            _ => false,
        };
        if is_kernel {
            let result = self.after(node.output(), |op| rectifier_bound(op).is_some());
            self.add(result, self.best_step(result));
        } else if is_average(&node.op) && are_all_quantized() {
            self.add(node.output(), self.later_steps.get(&node.output()).copied());
        }
    }

    /// For runtimes whose kernels are a convolution, an optional residual, and an activation.
    fn around_fused_residual(&mut self, node: &Node) {
        let is_fused_conv = |value: Value| {
            let conv = self.graph.producer(value).filter(|conv| matches!(conv.op, Op::Conv { .. }));
            conv.is_some_and(|conv| is_quantized_layer(self.graph, conv)) && self.uses.count(value) == 1
        };
        let residual = match (&node.op, &node.inputs[..]) {
            (Op::Conv { .. }, _) if is_quantized_layer(self.graph, node) => None,
            (Op::Binary(Binary::Add), &[a, b]) if self.graph.shape(a).len() == self.graph.shape(b).len() => {
                let Some((_, other)) = [(a, b), (b, a)].into_iter().find(|&(main, _)| is_fused_conv(main))
                else {
                    return;
                };
                Some(other)
            }
            _ => return,
        };
        if let Some(residual) = residual.filter(|&residual| self.current_step(residual).is_none()) {
            let own_step = self.later_steps.get(&residual).copied();
            let step = if is_fused_conv(residual) { self.best_step(residual) } else { own_step };
            self.add(residual, step);
        }
        let result = self.after(node.output(), |op| matches!(op, Op::Activation(_)));
        self.add(result, self.later_steps.get(&result).copied());
    }

    /// The result of the only reader of `value` if that `is_fused`, else `value`.
    fn after(&self, value: Value, is_fused: impl Fn(&Op) -> bool) -> Value {
        self.sole_reader(value).filter(|reader| is_fused(&reader.op)).map_or(value, Node::output)
    }

    fn sole_reader(&self, value: Value) -> Option<&'a Node> {
        self.uses.sole_reader(value).map(|reader| self.graph.node(reader))
    }

    fn current_step(&self, value: Value) -> Option<f32> {
        self.step(value).or_else(|| dequantized_step(self.graph, value))
    }

    /// The model's own step, or else one from the narrowest range that is known to be enough.
    fn best_step(&self, value: Value) -> Option<f32> {
        let bound = self.graph.producer(value).and_then(|node| rectifier_bound(&node.op));
        let saturation = self.sole_reader(value).and_then(|reader| match reader.op {
            Op::Activation(Activation::HardSigmoid { slope, offset }) => {
                Some(offset.max(1.0 - offset) / slope.abs())
            }
            _ => None,
        });
        let ranges = [self.calibrated_range(value), saturation, bound];
        let narrowest = ranges.into_iter().flatten().filter_map(step_for).min_by(f32::total_cmp);
        self.later_steps.get(&value).copied().or(narrowest)
    }

    fn calibrated_range(&self, value: Value) -> Option<f32> {
        let rectifier = self.graph.producer(value).filter(|node| rectifier_bound(&node.op).is_some());
        self.graph.range(value).or_else(|| self.graph.range(rectifier?.inputs[0]))
    }

    /// Declines a step that would change the model's results, unless calibration has allowed for it.
    fn add(&mut self, value: Value, step: Option<f32>) {
        let is_exact = self.always_rounded.contains(&value) && self.later_steps.get(&value) == step.as_ref();
        if is_exact || self.calibrated_range(value).is_some() {
            self.add_unchecked(value, step);
        }
    }

    /// A block's results keep their precision.
    fn add_unchecked(&mut self, value: Value, step: Option<f32>) {
        let is_made_here =
            self.graph.producer(value).is_some_and(|node| node.blocks.is_empty() && node.output() == value);
        if let Some(step) = step.filter(|_| is_made_here && self.graph.dtype(value) == DType::F32)
            && !self.uses.is_result(value)
        {
            self.steps.entry(value).or_insert(step);
        }
    }
}
