//! Decides which nodes compute in 16 bits.
//!
//! Layers (convolutions, products, attention, RNNs) are what that speeds up, so they use it unless
//! there is a reason not to. Every other node follows its operands, which keeps casts rare.
//!
//! BF16 cannot overflow, but what would overflow FP16 is large, and so has no digits to spare: positions, counts and
//! long sums. So both formats keep the same operators in float32. With only 8 bits, BF16 also leaves alone the
//! layers that give coordinates, the angles of position codes, and all arithmetic after the last layer.

use umiak_ir::{Activation, Binary, Class, DType, Dim, Graph, Node, Op, Reduction, Role, Unary, Value};

use super::HalfFormat;
use super::ranges::{Peaks, peak};

/// Sums of more terms than this stay in float32.
const SHORT_SUM: usize = 64;

/// How a float32 value of the source is held.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Storage {
    Half,
    /// In float32, but a reader may round it.
    Single,
    /// In float32, and perhaps too large to be rounded.
    Unbounded,
}

pub struct Plan {
    half_nodes: Vec<bool>,
    storage: Vec<Storage>,
}

impl Plan {
    pub fn new(graph: &Graph, format: HalfFormat, keep_fp32: &[String], peaks: &Peaks) -> Self {
        let nodes = graph.all_nodes();
        for pattern in
            keep_fp32.iter().filter(|pattern| !nodes.iter().any(|node| is_named(graph, node, pattern)))
        {
            log::warn!("the keep-fp32 pattern {pattern:?} matches no operator");
        }
        let is_coordinate = coordinate_values(graph, &nodes, format);
        let mut layers = vec![false; graph.node_count()];
        for node in nodes.iter().filter(|node| is_layer(graph, node)) {
            layers[node.id.index()] = format == HalfFormat::Fp16 || !is_geometry(graph, node, &is_coordinate);
        }
        let mut planner = Planner {
            graph,
            format,
            keep_fp32,
            peaks,
            reaches_layer: values_that_reach_a_layer(graph, &nodes, &layers),
            layers,
            is_coordinate,
            plan: Self {
                half_nodes: vec![false; graph.node_count()],
                storage: vec![Storage::Single; graph.value_count()],
            },
        };
        nodes.iter().for_each(|node| planner.decide(node));
        planner.plan
    }

    pub fn is_half(&self, node: &Node) -> bool {
        self.half_nodes[node.id.index()]
    }

    /// The mask of a 16-bit attention layer, if it may be out of range.
    pub fn unbounded_mask(&self, node: &Node) -> Option<Value> {
        let mask = *node.inputs.get(3).filter(|_| takes_mask(&node.op, 3) && self.is_half(node))?;
        self.is_unbounded(mask).then_some(mask)
    }

    fn is_unbounded(&self, value: Value) -> bool {
        self.storage[value.index()] == Storage::Unbounded
    }
}

/// Whether an operand holds positions, which stay float32 even beside 16-bit data.
pub fn takes_coordinates(op: &Op, position: usize) -> bool {
    matches!(op.role(position), Role::Coordinate | Role::Size)
}

/// Whether an operand is an additive mask, which can be clamped into range.
pub fn takes_mask(op: &Op, position: usize) -> bool {
    op.role(position) == Role::Mask
}

struct Planner<'a> {
    graph: &'a Graph,
    format: HalfFormat,
    keep_fp32: &'a [String],
    peaks: &'a Peaks,
    /// By node, whether it is a layer that the format suits.
    layers: Vec<bool>,
    reaches_layer: Vec<bool>,
    is_coordinate: Vec<bool>,
    plan: Plan,
}

impl Planner<'_> {
    fn decide(&mut self, node: &Node) {
        let g = self.graph;
        // A loop may accumulate in what it carries.
        for param in node.blocks.iter().flat_map(|block| &block.params) {
            self.plan.storage[param.index()] = Storage::Unbounded;
        }
        let mut has_extreme_constant = false;
        for (position, &input) in node.inputs.iter().enumerate() {
            if is_extreme_constant(g, node, position, self.format) {
                self.plan.storage[input.index()] = Storage::Unbounded;
                has_extreme_constant |= !takes_mask(&node.op, position);
            }
        }
        let data = self.data_operands(node);
        let computed: Vec<_> = data.iter().copied().filter(|&value| g.constant(value).is_none()).collect();
        let hazard =
            self.hazard(node, &data).or(has_extreme_constant.then_some("a constant is out of range"));
        let has_unbounded_operand = computed.iter().any(|&value| self.plan.is_unbounded(value));
        if let Some(reason) = hazard {
            log::info!("{} stays in FP32: {reason}", node.origin);
        }

        let is_half = hazard.is_none()
            && !self.needs_single(node)
            && (self.layers[node.id.index()]
                || !has_unbounded_operand && self.follows_into_half(node, &data, &computed));
        self.plan.half_nodes[node.id.index()] = is_half;
        let may_be_extreme = (hazard.is_some() || has_unbounded_operand || is_integer_cast(g, node))
            && !restores_range(g, node, self.format);
        for &output in &node.outputs {
            self.plan.storage[output.index()] = match self.peaks.fits(output).unwrap_or(!may_be_extreme) {
                _ if is_half => Storage::Half,
                true => Storage::Single,
                false => Storage::Unbounded,
            };
        }
    }

    /// The float32 operands that are converted with the node.
    fn data_operands(&self, node: &Node) -> Vec<Value> {
        let is_data = |&(position, &value): &(usize, &Value)| {
            self.graph.dtype(value) == DType::F32
                && !takes_coordinates(&node.op, position)
                && !takes_mask(&node.op, position)
        };
        node.inputs.iter().enumerate().filter(is_data).map(|(_, &value)| value).collect()
    }

    /// Why the node's numbers may not fit the format.
    fn hazard(&self, node: &Node, data: &[Value]) -> Option<&'static str> {
        let g = self.graph;
        if data.is_empty() && node.outputs.iter().all(|&output| g.dtype(output) != DType::F32) {
            return None;
        }
        if self.keep_fp32.iter().any(|pattern| is_named(g, node, pattern)) {
            return Some("a keep-fp32 pattern matches it");
        }
        if data.iter().chain(&node.outputs).any(|&value| self.peaks.fits(value) == Some(false)) {
            return Some("its values leave FP16's range on the sample inputs");
        }
        let format = self.format;
        let danger = if format.can_overflow() { "it can overflow" } else { "its result can be large" };
        match &node.op {
            Op::Unary(
                Unary::Exp | Unary::Expm1 | Unary::Sinh | Unary::Cosh | Unary::Tan | Unary::Reciprocal,
            )
            | Op::Binary(Binary::Pow)
            | Op::Reduce { kind: Reduction::Prod, .. }
            | Op::Range => Some(danger),
            Op::Binary(Binary::Mul) if node.inputs[0] == node.inputs[1] => Some("it is a square"),
            Op::Reduce { kind: Reduction::Sum, axes, .. } if is_long_sum(g, node, axes) => {
                Some("it is a long sum")
            }
            Op::CumSum { .. } => Some("it is a running sum"),
            &Op::Activation(Activation::Clip { min, max })
                if format.is_tiny(min.abs()) || format.is_tiny(max.abs()) =>
            {
                Some("a bound is too small")
            }
            &Op::Attention { scale } if self.score_bound(node, scale) > Some(format.largest()) => {
                Some("its scores can overflow on the sample inputs")
            }
            _ => None,
        }
    }

    fn score_bound(&self, attention: &Node, scale: f32) -> Option<f32> {
        let (query, key) = (attention.inputs[0], attention.inputs[1]);
        Some(self.peaks.of(query)? * self.peaks.of(key)? * scale * self.graph.known_extent(query, 3)? as f32)
    }

    /// Whether the node needs float32's digits, or a fixed type, although its range is harmless.
    fn needs_single(&self, node: &Node) -> bool {
        let g = self.graph;
        let is_dequantized =
            |&value: &Value| g.producer(value).is_some_and(|n| matches!(n.op, Op::Dequantize { .. }));
        let is_geometry = is_layer(g, node) && !self.layers[node.id.index()];
        let is_layer = self.layers[node.id.index()];
        is_geometry
            || node.op.is_quantization()
            || !node.op.is_pure()
            || !node.blocks.is_empty()
            || is_rounding(&node.op)
            || is_layer && node.inputs.iter().any(is_dequantized)
            || !is_layer && node.outputs.iter().any(|output| self.is_coordinate[output.index()])
    }

    fn follows_into_half(&self, node: &Node, data: &[Value], computed: &[Value]) -> bool {
        let g = self.graph;
        let is_half = |value: &Value| self.plan.storage[value.index()] == Storage::Half;
        let reaches_layer = node.outputs.iter().any(|output| self.reaches_layer[output.index()]);
        if computed.is_empty() {
            // Embeddings, one-hot codes and masks start in 16 bits if layers are what they are for.
            let is_exact = !matches!(node.op, Op::Cast(_))
                || g.dtype(node.inputs[0]) == DType::Bool
                || self.format == HalfFormat::Bf16 && g.dtype(node.inputs[0]) == DType::BF16;
            return reaches_layer && is_exact;
        }
        if reaches_layer || is_bias(g, node) {
            return computed.iter().any(is_half);
        }
        // After the last layer, arithmetic with constants and other inputs is how boxes are decoded.
        let only_moves = matches!(node.op.class(), Class::View | Class::Movement);
        match node.op {
            // Scores that BF16 has rounded tie too often.
            _ if self.format == HalfFormat::Bf16 && !only_moves => false,
            Op::Binary(_) | Op::Where => data.iter().all(is_half),
            _ => computed.iter().all(is_half),
        }
    }
}

/// A product over so few terms is geometry, such as an affine grid, rather than a layer.
const MAX_GEOMETRIC_DEPTH: usize = 4;

fn is_layer(g: &Graph, node: &Node) -> bool {
    let is_single = g.dtype(node.output()) == DType::F32;
    match node.op {
        Op::MatMul => {
            let depth = g.known_extent(node.inputs[0], g.rank(node.inputs[0]) - 1);
            let has_weight = g.constant(node.inputs[1]).is_some();
            is_single && (has_weight || depth.is_none_or(|depth| depth > MAX_GEOMETRIC_DEPTH))
        }
        _ => is_single && node.op.class() == Class::Contraction,
    }
}

/// Whether a layer gives coordinates, or transforms them, or weighs bins by their probabilities, which is how many
/// detectors find the distance to a box's side.
fn is_geometry(g: &Graph, layer: &Node, is_coordinate: &[bool]) -> bool {
    let (x, weight) = (layer.inputs[0], layer.inputs[1]);
    let (depth, width) = match layer.op {
        Op::MatMul => (g.known_extent(x, g.rank(x) - 1), g.known_extent(weight, g.rank(weight) - 1)),
        Op::Conv { .. } => (None, g.known_extent(weight, 0)),
        _ => return false,
    };
    let mut source = g.producer(x);
    while let Some(node) = source.filter(|node| node.op.is_view_or_transpose()) {
        source = g.producer(node.inputs[0]);
    }
    is_coordinate[layer.output().index()]
        || depth.is_some_and(|depth| depth <= MAX_GEOMETRIC_DEPTH)
        || width == Some(1) && source.is_some_and(|node| matches!(node.op, Op::Softmax { .. }))
}

fn is_bias(g: &Graph, node: &Node) -> bool {
    let is_product = |&value: &Value| g.producer(value).is_some_and(|producer| producer.op == Op::MatMul);
    node.op == Op::Binary(Binary::Add)
        && node.inputs.iter().any(is_product)
        && node.inputs.iter().any(|&value| g.constant(value).is_some())
}

fn is_rounding(op: &Op) -> bool {
    matches!(
        op,
        Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round) | Op::Binary(Binary::FloorDiv | Binary::Mod)
    )
}

fn is_integer_cast(g: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Cast(_)) && matches!(g.dtype(node.inputs[0]), DType::I32 | DType::I64)
}

/// Whether the result has an ordinary size, however large the operands are.
fn restores_range(g: &Graph, node: &Node, format: HalfFormat) -> bool {
    use Activation::{Clip, HardSigmoid, Sigmoid, Softsign, Tanh};
    match node.op {
        Op::Softmax { .. } | Op::LayerNorm { .. } | Op::RmsNorm { .. } | Op::GroupNorm { .. } => true,
        Op::Unary(Unary::Log | Unary::Log1p | Unary::Sin | Unary::Cos | Unary::Erf | Unary::Sign) => true,
        Op::Activation(Sigmoid | Tanh | HardSigmoid { .. } | Softsign) => true,
        Op::Activation(Clip { min, max }) => {
            [min, max].iter().all(|end| end.abs() <= format.largest() && !format.is_tiny(end.abs()))
        }
        // Dividing by a statistic is how a value is normalised.
        Op::Binary(Binary::Div) => g.constant(node.inputs[1]).is_none(),
        _ => false,
    }
}

fn is_long_sum(g: &Graph, node: &Node, axes: &[usize]) -> bool {
    let extents: Vec<_> = axes.iter().map(|&axis| g.shape(node.inputs[0])[axis].clone()).collect();
    Dim::product(&extents).extent().is_none_or(|terms| terms > SHORT_SUM)
}

/// A tiny bias may vanish, but a tiny weight, factor or epsilon may not.
fn is_extreme_constant(g: &Graph, node: &Node, position: usize, format: HalfFormat) -> bool {
    let Some(constant) = g.constant(node.inputs[position]).filter(|constant| constant.dtype() == DType::F32)
    else {
        return false;
    };
    let is_addend = match node.op {
        Op::Binary(Binary::Add | Binary::Sub) => constant.len() > 1,
        Op::Binary(_) => false,
        _ => position > 1,
    };
    let peak = peak(constant);
    !node.op.is_quantization() && (peak > format.largest() || format.is_tiny(peak) && !is_addend)
}

fn values_that_reach_a_layer(g: &Graph, nodes: &[&Node], layers: &[bool]) -> Vec<bool> {
    let mut reaches = vec![false; g.value_count()];
    for node in nodes.iter().rev() {
        let passes_on =
            g.dtype(node.output()).is_float() && node.outputs.iter().any(|out| reaches[out.index()]);
        if layers[node.id.index()] || passes_on && !is_layer(g, node) {
            let results = node.blocks.iter().flat_map(|block| &block.results);
            node.inputs.iter().chain(results).for_each(|value| reaches[value.index()] = true);
        }
    }
    reaches
}

/// Everything between the layers and a box, a sampling grid, a size or a rounding; in BF16, an angle too.
fn coordinate_values(g: &Graph, nodes: &[&Node], format: HalfFormat) -> Vec<bool> {
    let mut marked = vec![false; g.value_count()];
    for node in nodes.iter().rev() {
        let passes_on = !is_layer(g, node) && node.outputs.iter().any(|output| marked[output.index()]);
        let is_discrete = is_rounding(&node.op) || matches!(node.op, Op::Cast(dtype) if dtype.is_integer());
        let is_angle = format == HalfFormat::Bf16 && matches!(node.op, Op::Unary(Unary::Sin | Unary::Cos));
        for block in &node.blocks {
            // A loop's body gives its condition first.
            for (output, &result) in node.outputs.iter().rev().zip(block.results.iter().rev()) {
                marked[result.index()] |= marked[output.index()];
            }
        }
        for (position, &input) in node.inputs.iter().enumerate() {
            let is_position = passes_on || is_discrete || is_angle || takes_coordinates(&node.op, position);
            marked[input.index()] |= is_position && g.dtype(input) == DType::F32;
        }
    }
    marked
}

fn is_named(g: &Graph, node: &Node, pattern: &str) -> bool {
    let origin = [node.origin.operator.as_str(), node.origin.output.as_str()];
    let mut names = origin.into_iter().chain(node.outputs.iter().filter_map(|&output| g.name(output)));
    names.any(|name| pattern.split('*').try_fold(name, |rest, part| Some(rest.split_once(part)?.1)).is_some())
}
