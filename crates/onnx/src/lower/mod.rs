//! Rewrites the nodes that have no form in a dialect into nodes that have one: first by the lowerings
//! here, which are particular to ONNX, then by the decompositions that all back ends share.

mod layers;
mod parser;
mod pointwise;
mod selection;

use std::borrow::Cow;
use std::sync::Arc;

use umiak_ir::{
    Activation, Binary, Builder, Custom, CustomAttribute, DType, Graph, Node, Op, Origin, Rebuild, Result,
    Role, Type, Unsupported, Value,
};

use crate::form::{Dialect, Lack, main_operand, spell};

/// A graph after every lowering that applies.
pub struct Legalized<'a> {
    pub graph: Cow<'a, Graph>,
    pub dialect: Dialect,
    /// The nodes that still have no form.
    pub lacks: Vec<(Node, Lack)>,
    /// The float64 operators that now compute in float32.
    pub narrowed: Vec<Arc<Origin>>,
}

impl Legalized<'_> {
    pub fn unsupported(&self) -> Vec<Unsupported> {
        let explain = |(node, lack): &(Node, Lack)| match lack {
            Lack::Opset(opset) => {
                Unsupported::new(node, format!("its {} needs opset {opset}", node.op.name()))
            }
            _ => Unsupported::new(node, format!("ONNX has no form for {:?}", node.op)),
        };
        self.lacks.iter().map(explain).collect()
    }
}

pub fn legalize(graph: &Graph, dialect: Dialect) -> Result<Legalized<'_>> {
    let mut narrowed = Vec::new();
    let has_form = |graph: &Graph, node: &Node| spell(graph, node, dialect).is_ok();
    let graph = umiak_passes::legalize(graph, has_form, |r, node| {
        let Err(lack) = spell(r.source, node, dialect) else { return Ok(None) };
        match lower_node(r, node, lack, dialect, &mut narrowed)? {
            None if wants_decomposition(&node.op, lack, dialect) => umiak_passes::decomposition(r, node),
            results => Ok(results),
        }
    })?;
    let lacks = find_lacks(&graph, dialect);
    narrowed.dedup();
    Ok(Legalized { graph, dialect, lacks, narrowed })
}

fn find_lacks(graph: &Graph, dialect: Dialect) -> Vec<(Node, Lack)> {
    let lack = |node: &Node| spell(graph, node, dialect).err().map(|lack| (node.clone(), lack));
    graph.all_nodes().into_iter().filter_map(lack).collect()
}

fn wants_decomposition(op: &Op, lack: Lack, dialect: Dialect) -> bool {
    match op {
        _ if matches!(lack, Lack::Type(_)) => false,
        // As arithmetic these would silently lose the integer kernels.
        Op::Quantize { .. } | Op::Dequantize { .. } => false,
        // Bits are summed in the end, and ONNX Runtime sums int64 in floating point.
        Op::Binary(Binary::And | Binary::Or | Binary::Xor) => lack == Lack::Form,
        // These are far slower in pieces, so a newer opset is the better way where there is a choice.
        Op::ScatterElements { .. }
        | Op::ScatterNd { .. }
        | Op::Unique { .. }
        | Op::Resize { .. }
        | Op::GridSample(_)
        | Op::RoiAlign(_)
        | Op::Nms(_) => lack == Lack::Form || !dialect.may_raise,
        _ => true,
    }
}

/// The lowering that is particular to ONNX, if one applies.
fn lower_node(
    r: &mut Rebuild,
    node: &Node,
    lack: Lack,
    dialect: Dialect,
    narrowed: &mut Vec<Arc<Origin>>,
) -> Result<Option<Vec<Value>>> {
    let graph = r.source;
    let inputs = r.mapped_all(&node.inputs)?;
    Ok(match lack {
        Lack::Type(working) => {
            if working == DType::F32 && graph.dtype(node.inputs[main_operand(&node.op)]) == DType::F64 {
                narrowed.push(node.origin.clone());
            }
            let result_types: Vec<_> = node.outputs.iter().map(|&output| graph.dtype(output)).collect();
            Some(in_type(r, &node.op, &inputs, working, &result_types)?)
        }
        _ if node.op == Op::Loop => Some(parser::with_own_counter(r, node, &inputs)?),
        Lack::Form if is_along_vector(r, &node.op, inputs[0]) => Some(parser::on_row(r, &node.op, &inputs)?),
        _ => lower(r, &node.op, &inputs, dialect)?.map(|value| vec![value]),
    })
}

fn is_along_vector(graph: &Graph, op: &Op, x: Value) -> bool {
    graph.rank(x) == 1
        && matches!(op, Op::ArgExtreme { .. } | Op::Softmax { .. } | Op::LogSoftmax { .. } | Op::TopK { .. })
}

/// Applies `op` in the `working` type, and casts its results back.
fn in_type(
    b: &mut Builder,
    op: &Op,
    inputs: &[Value],
    working: DType,
    results: &[DType],
) -> Result<Vec<Value>> {
    let first = main_operand(op);
    let original = b.dtype(inputs[first]);
    // Counts and indices may happen to have the data's type. A range's bounds are its elements.
    let is_count = |position| {
        position > first && *op != Op::Range && matches!(op.role(position), Role::Size | Role::Index)
    };
    let mut operands = inputs.to_vec();
    for (position, operand) in operands.iter_mut().enumerate().skip(first) {
        if b.dtype(*operand) == original && !is_count(position) {
            *operand = b.cast(*operand, working)?;
        }
    }
    let worked = b.apply(op.clone(), &operands)?;
    worked.into_iter().zip(results).map(|(value, &dtype)| b.cast(value, dtype)).collect()
}

fn lower(b: &mut Builder, op: &Op, inputs: &[Value], dialect: Dialect) -> Result<Option<Value>> {
    let x = inputs[0];
    Ok(match *op {
        Op::Activation(Activation::Gelu) => Some(pointwise::gelu(b, x, false)?),
        Op::Activation(Activation::GeluTanh) => Some(pointwise::gelu(b, x, true)?),
        Op::Binary(kind) => pointwise::binary(b, kind, x, inputs[1])?,

        Op::Trim => Some(b.slice(x, 0, 0, inputs[1])?),
        Op::OneHot(dtype) => Some(selection::one_hot(b, x, inputs[1], dtype)?),
        Op::NonZero if b.rank(x) == 0 => Some(selection::non_zero_of_scalar(b, x)?),
        Op::Random { distribution, dtype, seed } => {
            let numbers = b.op(Op::Random { distribution, dtype: DType::F32, seed }, inputs)?;
            Some(b.cast(numbers, dtype)?)
        }
        Op::Nms(settings) => selection::suppress(b, x, inputs[1], settings, dialect)?,

        Op::Softmax { axis } => Some(layers::along_last_axis(b, x, axis, |axis| Op::Softmax { axis })?),
        Op::LogSoftmax { axis } => Some(layers::along_last_axis(b, x, axis, |axis| Op::LogSoftmax { axis })?),
        Op::GroupNorm { groups, epsilon } => Some(layers::group_norm(b, inputs, groups, epsilon)?),
        Op::Resize { .. } => layers::resize_by_whole_scales(b, op, inputs)?,
        _ => None,
    })
}

/// A standard ONNX operator that the IR does not have.
fn standard(
    b: &mut Builder,
    operator: &str,
    inputs: &[Value],
    attributes: Vec<(&str, CustomAttribute)>,
    results: Vec<Type>,
) -> Result<Vec<Value>> {
    let attributes = attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    b.apply(
        Op::Custom(Box::new(Custom { domain: String::new(), name: operator.into(), attributes, results })),
        inputs,
    )
}
