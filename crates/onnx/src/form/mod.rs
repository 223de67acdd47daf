//! How each node is spelled in ONNX. This is also the one place that knows what an opset lacks.

mod fused;
mod indexing;
mod layers;
mod layout;
mod parser;
mod pointwise;

use umiak_ir::{CustomAttribute, DType, Graph, Node, Op, Tensor, Type, Value};

pub use fused::Fusions;
pub use layers::whole_scales;

use crate::proto::{Attribute, AttributeValue};
use crate::{Target, kernels};

/// The kind of ONNX to write.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub opset: u32,
    pub target: Target,
    /// Whether a newer opset would be accepted too.
    pub may_raise: bool,
}

/// Why a node cannot be spelled as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// Its form came with this opset.
    Opset(u32),
    /// It has to work in this type.
    Type(DType),
    /// No opset has a form for it that the target runs well.
    Form,
}

pub type Spelling = Result<Form, Lack>;

/// An ONNX node, which gives the results of the IR node.
pub struct Form {
    pub operator: String,
    pub domain: String,
    pub operands: Vec<Operand>,
    pub attributes: Vec<Attribute>,
}

pub enum Operand {
    Value(Value),
    Constant(Tensor),
    /// An optional input that is left out.
    Absent,
    /// The one result of another node, which adapts an operand to what ONNX expects.
    Derived(Box<Form>, Type),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self::Constant(tensor)
    }
}

impl From<&[usize]> for Operand {
    fn from(axes: &[usize]) -> Self {
        Tensor::new(&[axes.len()], axes.iter().map(|&axis| axis as i64).collect()).into()
    }
}

impl Form {
    fn new(operator: &str, operands: &[Value]) -> Self {
        let operands = operands.iter().map(|&value| value.into()).collect();
        Self { operator: operator.into(), domain: String::new(), operands, attributes: Vec::new() }
    }

    fn operand(mut self, operand: impl Into<Operand>) -> Self {
        self.operands.push(operand.into());
        self
    }

    fn with(mut self, name: &str, value: impl AttributeValue) -> Self {
        self.attributes.push(Attribute::new(name, value));
        self
    }

    /// For attributes whose default would do otherwise, which older opsets may not have.
    fn with_if(self, condition: bool, name: &str, value: impl AttributeValue) -> Self {
        if condition { self.with(name, value) } else { self }
    }

    fn giving(self, ty: Type) -> Operand {
        Operand::Derived(Box::new(self), ty)
    }
}

/// A node that is being spelled.
struct Site<'a> {
    graph: &'a Graph,
    node: &'a Node,
    inputs: &'a [Value],
    opset: u32,
    target: Target,
}

impl Site<'_> {
    /// The operator on the node's own operands.
    fn plain(&self, operator: &str) -> Form {
        Form::new(operator, self.inputs)
    }

    /// The operator on the node's first operand.
    fn on_first(&self, operator: &str) -> Form {
        Form::new(operator, &self.inputs[..1])
    }

    fn since(&self, opset: u32) -> Result<(), Lack> {
        if self.opset >= opset { Ok(()) } else { Err(Lack::Opset(opset)) }
    }

    /// The type of the first operand.
    fn dtype(&self) -> DType {
        self.graph.dtype(self.inputs[0])
    }

    /// The rank of the first operand.
    fn rank(&self) -> usize {
        self.graph.rank(self.inputs[0])
    }

    fn result_type(&self) -> &Type {
        self.graph.ty(self.node.output())
    }

    fn is_unlimited_loop(&self) -> bool {
        self.graph.constant_ints(self.inputs[0]).is_some_and(|limit| limit == [i64::MAX])
    }

    /// Whether only its limit ends the loop.
    fn is_counted_loop(&self) -> bool {
        let conditions = [self.inputs[1], self.node.blocks[0].results[0]];
        !self.is_unlimited_loop()
            && conditions.iter().all(|&value| self.graph.uniform_value(value) == Some(1.0))
    }

    /// Gives the axes as an attribute, or as an input from the opset that made them one.
    fn with_axes(&self, form: Form, axes: &[usize], input_since: u32) -> Form {
        if self.opset >= input_since { form.operand(axes) } else { form.with("axes", axes) }
    }

    /// `value` in another type.
    fn cast(&self, value: Value, dtype: DType) -> Operand {
        match self.graph.constant(value) {
            _ if self.graph.dtype(value) == dtype => value.into(),
            Some(constant) => constant.cast(dtype).into(),
            None => {
                let ty = Type::new(dtype, self.graph.shape(value).to_vec());
                Form::new("Cast", &[value]).with("to", dtype).giving(ty)
            }
        }
    }
}

fn require(condition: bool) -> Result<(), Lack> {
    if condition { Ok(()) } else { Err(Lack::Form) }
}

/// The form of a node. The writer adds the blocks of an `If` or a `Loop`.
pub fn spell(graph: &Graph, node: &Node, Dialect { opset, target, .. }: Dialect) -> Spelling {
    let site = Site { graph, node, inputs: &node.inputs, opset, target };
    require(target != Target::TensorRt || !parser::refuses(&site))?;
    if node.inputs.iter().chain(&node.outputs).any(|&value| graph.dtype(value) == DType::BF16) {
        site.since(13)?;
    }
    let form = form_for_any_type(&site)?;
    let Some(&main) = node.inputs.get(main_operand(&node.op)) else { return Ok(form) };
    let dtype = graph.dtype(main);
    match kernels::working_type(&form.operator, opset, dtype) {
        _ if matches!(node.op, Op::Custom(_)) => Ok(form),
        Some(working) if working == dtype => Ok(form),
        Some(working) => Err(Lack::Type(working)),
        // Only `Equal` on floats at opset 10 has no substitute.
        None => Err(Lack::Opset(11)),
    }
}

/// The first operand that has the type the operator works in.
pub fn main_operand(op: &Op) -> usize {
    matches!(op, Op::Where | Op::Dequantize { .. }).into()
}

fn form_for_any_type(site: &Site) -> Spelling {
    match &site.node.op {
        &Op::Unary(kind) => pointwise::unary(site, kind),
        &Op::Activation(kind) => pointwise::activation(site, kind),
        &Op::Binary(kind) => pointwise::binary(site, kind),
        Op::Where => Ok(site.plain("Where")),
        &Op::Cast(dtype) => Ok(site.plain("Cast").with("to", dtype)),
        &Op::ChannelAffine { axis } => pointwise::channel_affine(site, axis),
        &Op::Quantize { axis } => pointwise::quantization(site, "QuantizeLinear", axis),
        &Op::Dequantize { axis } => pointwise::quantization(site, "DequantizeLinear", axis),

        Op::Shape => Ok(site.plain("Shape")),
        &Op::Reshape { zero_copies } => layout::reshape(site, zero_copies),
        Op::Squeeze { axes } => Ok(site.with_axes(site.plain("Squeeze"), axes, 13)),
        Op::Unsqueeze { axes } => Ok(site.with_axes(site.plain("Unsqueeze"), axes, 13)),
        Op::Transpose { perm } => Ok(site.plain("Transpose").with("perm", &perm[..])),
        Op::Expand => Ok(site.plain("Expand")),
        Op::Tile => Ok(site.plain("Tile")),
        &Op::Concat { axis } => Ok(site.plain("Concat").with("axis", axis)),
        &Op::Split { axis } => layout::split(site, axis),
        Op::Slice { axes } => Ok(layout::slice(site, axes)),
        &Op::Pad(mode) => layout::pad(site, mode),

        Op::Reduce { kind, axes, keep_axes } => indexing::reduce(site, *kind, axes, *keep_axes),
        &Op::ArgExtreme { largest, axis, keep_axis } => Ok(site
            .plain(if largest { "ArgMax" } else { "ArgMin" })
            .with("axis", axis)
            .with("keepdims", keep_axis)),
        &Op::CumSum { axis, exclusive, reverse } => indexing::cumulative_sum(site, axis, exclusive, reverse),
        &Op::TopK { axis, largest } => indexing::top_k(site, axis, largest),
        &Op::Gather { axis } => Ok(site.plain("Gather").with("axis", axis)),
        &Op::GatherElements { axis } => {
            site.since(11).map(|()| site.plain("GatherElements").with("axis", axis))
        }
        Op::GatherNd => indexing::gather_nd(site),
        &Op::ScatterElements { axis, combine } => indexing::scatter(site, Some(axis), combine),
        &Op::ScatterNd { combine } => indexing::scatter(site, None, combine),
        Op::Range => site.since(11).map(|()| site.plain("Range")),
        &Op::OneHot(dtype) => indexing::one_hot(site, dtype),
        Op::NonZero => indexing::non_zero(site),
        &Op::Unique { axis } => {
            site.since(11).map(|()| site.plain("Unique").with_if(site.rank() > 1, "axis", axis))
        }
        &Op::Random { distribution, dtype, seed } => indexing::random(site, distribution, dtype, seed),

        &Op::Softmax { axis } => layers::softmax(site, "Softmax", axis),
        &Op::LogSoftmax { axis } => layers::softmax(site, "LogSoftmax", axis),
        &Op::LayerNorm { axis, epsilon } => site
            .since(17)
            .map(|()| site.plain("LayerNormalization").with("axis", axis).with("epsilon", epsilon)),
        &Op::RmsNorm { axis, epsilon } => site
            .since(23)
            .map(|()| site.plain("RMSNormalization").with("axis", axis).with("epsilon", epsilon)),
        &Op::GroupNorm { groups, epsilon } => layers::group_norm(site, groups, epsilon),
        Op::MatMul => Ok(site.plain("MatMul")),
        Op::Conv { window, groups } => {
            Ok(layers::windowed(site.plain("Conv"), window)?.with("group", *groups))
        }
        Op::ConvTranspose { window, groups, output_padding } => {
            layers::conv_transpose(site, window, *groups, output_padding)
        }
        Op::DeformConv { window, groups, offset_groups } => {
            layers::deform_conv(site, window, *groups, *offset_groups)
        }
        Op::Pool { kind, window, ceil } => layers::pool(site, *kind, window, *ceil),
        &Op::Resize { interpolation, coordinates } => layers::resize(site, interpolation, coordinates),
        &Op::GridSample(settings) => layers::grid_sample(site, settings),
        &Op::RoiAlign(settings) => layers::roi_align(site, settings),
        &Op::Rnn { cell, direction } => layers::rnn(site, cell, direction),
        Op::Nms(_) => site.since(11).and(Err(Lack::Form)),
        Op::Trim | Op::AdaptivePool { .. } | Op::Attention { .. } => Err(Lack::Form),

        Op::If => branch(site),
        // Before opset 11 a loop has to carry something.
        Op::Loop => require(site.opset >= 11 || site.inputs.len() > 2).map(|()| repeat(site)),
        Op::Custom(custom) => {
            let form = Form { domain: custom.domain.clone(), ..site.plain(&custom.name) };
            Ok(custom.attributes.iter().fold(form, with_custom_attribute))
        }
    }
}

/// Before opset 11 both branches have to give the same shapes.
fn branch(site: &Site) -> Spelling {
    let shapes = |side: usize| site.node.blocks[side].results.iter().map(|&result| site.graph.shape(result));
    site.since(if shapes(0).eq(shapes(1)) { 10 } else { 11 }).map(|()| site.plain("If"))
}

/// A loop leaves out its limit or its condition if the other alone ends it.
fn repeat(site: &Site) -> Form {
    let mut form = site.plain("Loop");
    if site.is_counted_loop() {
        form.operands[1] = Operand::Absent;
    } else if site.is_unlimited_loop() {
        form.operands[0] = Operand::Absent;
    }
    form
}

fn with_custom_attribute(form: Form, (name, value): &(String, CustomAttribute)) -> Form {
    match value {
        CustomAttribute::Int(value) => form.with(name, *value),
        CustomAttribute::Float(value) => form.with(name, *value),
        CustomAttribute::Text(value) => form.with(name, &value[..]),
        CustomAttribute::Ints(values) => form.with(name, &values[..]),
        CustomAttribute::Floats(values) => form.with(name, &values[..]),
        CustomAttribute::Texts(values) => form.with(name, &values[..]),
    }
}
