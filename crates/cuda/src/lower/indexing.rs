//! Gathers, scatters and the operators that make indices.

use umiak_gpu::Geometry;
use umiak_ir::{Combine, DType, Node, Op, Result, Tensor, ensure};

use super::map::{Map, lanes_along, map_templates};
use super::{BLOCK, pointwise};
use crate::codegen::{Kernel, templates, widened};
use crate::plan::Planner;
use crate::plan::expression::Expression;
use crate::plan::fusion::Group;
use crate::plan::view::{View, row_major};

/// A tensor and its indices, both laid over the shape of the elements that are addressed.
struct Addressing {
    x: View,
    indices: View,
    /// The axes of the tensor that an index moves along.
    indexed: View,
    /// Between the entries of one index.
    entry_stride: isize,
}

impl Addressing {
    fn new(op: &Op, x: &View, indices: &View, shape: &[usize]) -> Result<Self> {
        let zeros = |count| vec![0; count];
        let (indexed, x_strides, index_strides, entry_stride) = match *op {
            Op::Gather { axis } => (
                axis..axis + 1,
                [&x.strides[..axis], &zeros(indices.rank()), &x.strides[axis + 1..]].concat(),
                [&zeros(axis)[..], &indices.strides, &zeros(x.rank() - axis - 1)].concat(),
                0,
            ),
            Op::GatherElements { axis } | Op::ScatterElements { axis, .. } => (
                axis..axis + 1,
                [&x.strides[..axis], &[0], &x.strides[axis + 1..]].concat(),
                indices.strides.clone(),
                0,
            ),
            _ => {
                let (batch, depth) = (indices.rank() - 1, indices.shape[indices.rank() - 1]);
                let index_strides = [&indices.strides[..batch], &zeros(x.rank() - depth)].concat();
                (
                    0..depth,
                    [&zeros(batch)[..], &x.strides[depth..]].concat(),
                    index_strides,
                    indices.strides[batch],
                )
            }
        };
        ensure!(!x.shape[indexed.clone()].contains(&0), Input, "an index points into an empty axis");
        Ok(Self {
            x: x.with_axes(shape.to_vec(), x_strides),
            indices: indices.with_axes(shape.to_vec(), index_strides),
            indexed: x.permuted(&Vec::from_iter(indexed)),
            entry_stride,
        })
    }

    fn kernel(&self) -> Kernel {
        let mut kernel = Kernel::new();
        kernel
            .constant("INDEXED", self.indexed.rank())
            .index_check()
            .tensor("x", &self.x)
            .tensor("indices", &self.indices);
        kernel.ints("indexed_size", &self.indexed.shape).ints("indexed_stride", &self.indexed.strides);
        kernel.int("entry_stride", self.entry_stride);
        kernel
    }

    /// How many neighbours along the last axis share an index and are contiguous.
    fn lanes(&self) -> usize {
        let shares_index = |&axis: &usize| self.indices.strides[axis] == 0;
        let mut lanes =
            self.x.rank().checked_sub(1).filter(shares_index).map_or(1, |axis| lanes_along(&self.x, axis));
        while self.indexed.strides.iter().any(|stride| stride % lanes as isize != 0) {
            lanes /= 2;
        }
        lanes
    }
}

pub fn gather(planner: &mut Planner, group: &Group, node: &Node) -> Result<()> {
    let (x, shape) = (planner.view(node.inputs[0])?, planner.shape(node.output()));
    if let Some(slice) = single_slice(planner, node, &x).and_then(|slice| slice.reshaped(&shape)) {
        if group.members.is_empty() {
            planner.define(node.output(), slice);
            return Ok(());
        }
        let expression = pointwise::expression(planner, group, Expression::load(slice))?;
        return planner.defer_or_store(group.result(), expression);
    }
    let indices = planner.view(node.inputs[1])?;
    let addressing = Addressing::new(&node.op, &x, &indices, &shape)?;
    let order = row_major(shape.len());
    let sink = planner.sink(group, Expression::head(x.dtype), &order)?;
    let templates = map_templates!("maps/gather.cuh");
    let map =
        Map { name: "gather", templates, order: &order, lanes: addressing.lanes(), result: widened(x.dtype) };
    planner.push(map.launch(addressing.kernel(), &sink));
    Ok(())
}

/// What a gather takes, if it has one constant index that is in range.
fn single_slice(planner: &Planner, node: &Node, x: &View) -> Option<View> {
    let Op::Gather { axis } = node.op else { return None };
    let index = planner.graph.constant(node.inputs[1]).filter(|indices| indices.len() == 1)?.to_i64s()[0];
    let first = usize::try_from(if index < 0 { index + x.shape[axis] as i64 } else { index }).ok()?;
    (first < x.shape[axis]).then(|| x.sliced(axis, first, 1, 1))
}

pub fn scatter(planner: &mut Planner, node: &Node, combine: Combine) -> Result<()> {
    let (indices, updates) = (planner.view(node.inputs[1])?, planner.view(node.inputs[2])?);
    let (x, result) = (planner.source(node.inputs[0])?, planner.row_major_result(node.output())?);
    planner.copy(x, &result);
    if updates.count() == 0 {
        return Ok(());
    }

    let assigns = combine == Combine::Assign;
    let claims = planner.scratch(DType::I32, if assigns { result.count() } else { 0 })?;
    planner.copy(Expression::scalar(Tensor::scalar(-1)), &claims);
    let combined = match combine {
        Combine::Assign => "b",
        Combine::Add => "a + b",
        Combine::Mul => "a * b",
        Combine::Max => "larger(a, b)",
        Combine::Min => "smaller(a, b)",
    };
    let mut kernel = Addressing::new(&node.op, &result, &indices, &updates.shape)?.kernel();
    kernel.declare(format_args!("#define COMBINE(a, b) ({combined})")).flag("ASSIGNS", assigns);
    kernel.constant("RANK", updates.rank()).tensor("updates", &updates).pointer("claims", &claims);
    kernel.int("count", updates.count()).divisors("extents", &updates.shape);
    for claims in [true, false].into_iter().filter(|&claims| assigns || !claims) {
        let mut kernel = kernel.clone();
        kernel.flag("CLAIMS", claims);
        planner.push(kernel.finish(
            "scatter",
            templates!("scatter.cu"),
            Geometry::new(updates.count().div_ceil(BLOCK), BLOCK),
        ));
    }
    Ok(())
}

pub fn one_hot(planner: &mut Planner, group: &Group, node: &Node) -> Result<()> {
    let mut kernel = Kernel::new();
    kernel.tensor("indices", &planner.view(node.inputs[0])?);
    generate(planner, group, node, kernel, "one_hot", map_templates!("maps/one_hot.cuh"))
}

pub fn range(planner: &mut Planner, group: &Group, node: &Node) -> Result<()> {
    let mut kernel = Kernel::new();
    kernel.pointer("start", &planner.view(node.inputs[0])?).pointer("step", &planner.view(node.inputs[2])?);
    generate(planner, group, node, kernel, "range", map_templates!("maps/range.cuh"))
}

fn generate(
    planner: &mut Planner,
    group: &Group,
    node: &Node,
    kernel: Kernel,
    name: &'static str,
    templates: &'static [&'static str],
) -> Result<()> {
    let (dtype, order) = (planner.graph.dtype(node.output()), row_major(planner.graph.rank(node.output())));
    let sink = planner.sink(group, Expression::head(dtype), &order)?;
    planner
        .push(Map { name, templates, order: &order, lanes: 1, result: widened(dtype) }.launch(kernel, &sink));
    Ok(())
}
