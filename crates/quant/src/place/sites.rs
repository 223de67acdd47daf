//! Choosing which further tensors to quantize, and with what step.

use rustc_hash::FxHashMap;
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
            steps: FxHashMap::default(),
        };
        let nodes = graph.all_nodes();
        nodes.iter().rev().for_each(|node| sites.note_later_step(node));
        for node in nodes {
            if commutes_with_rounding(&node.op) {
                sites.pass_step_on(node);
            } else if target == Target::TensorRt {
                sites.around_fused_residual(node);
            } else {
                sites.after_integer_kernel(node);
            }
            if target == Target::Rknn {
                sites.wherever_known(node);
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

    /// Pooling, reshaping and joining then work on levels.
    fn pass_step_on(&mut self, node: &Node) {
        let steps: Option<Vec<_>> =
            node.operands(Role::Data).map(|source| self.current_step(source)).collect();
        let Some(steps) = steps else { return };
        let shared = steps.iter().all(|&step| step == steps[0]).then_some(steps[0]);
        let later = self.later_steps.get(&node.output()).copied();
        self.add(node.output(), if steps.len() > 1 { later.or(shared) } else { shared });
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

    fn wherever_known(&mut self, node: &Node) {
        let Some(&result) = node.outputs.first() else { return };
        let is_fused_on = self.after(result, |op| rectifier_bound(op).is_some()) != result;
        if !is_fused_on && !matches!(node.op, Op::Dequantize { .. }) {
            self.add(result, self.best_step(result));
        }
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
        let rectifier = self
            .graph
            .producer(value)
            .and_then(|node| Some((node.inputs.first()?, rectifier_bound(&node.op)?)));
        let recorded = self.graph.range(value).or_else(|| self.graph.range(*rectifier?.0));
        let saturation = self.sole_reader(value).and_then(|reader| match reader.op {
            Op::Activation(Activation::HardSigmoid { slope, offset }) => {
                Some(offset.max(1.0 - offset) / slope.abs())
            }
            _ => None,
        });
        let ranges = [recorded, saturation, rectifier.map(|(_, bound)| bound)];
        let narrowest = ranges.into_iter().flatten().filter_map(step_for).min_by(f32::total_cmp);
        self.later_steps.get(&value).copied().or(narrowest)
    }

    /// A block's results keep their precision.
    fn add(&mut self, value: Value, step: Option<f32>) {
        let is_made_here =
            self.graph.producer(value).is_some_and(|node| node.blocks.is_empty() && node.output() == value);
        if let Some(step) = step.filter(|_| is_made_here && self.graph.dtype(value) == DType::F32)
            && !self.uses.is_result(value)
        {
            self.steps.entry(value).or_insert(step);
        }
    }
}
