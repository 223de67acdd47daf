//! Assignment and tensor arrays. Branches and loops are listed here, but the import driver builds them.

use umiak_ir::{Builder, DType, Result, Value, ensure};

use super::axes::resolve_axis;
use crate::array::TensorArray;
use crate::convert::{Operator, Outputs, PaddleOp};

const ARRAY_BOUNDS: &str = "input starts|StartsTensor|StartsTensorList ends|EndsTensor|EndsTensorList -> out";

pub(super) const OPERATORS: &[Operator] = &[
    Operator::structural("if conditional_block", "cond|Cond -> out").restricted(
        "A result has one rank. If one side gives a single number, it takes the other side's rank.",
    ),
    Operator::structural("while", "cond|Condition -> out")
        .restricted("A variable has one rank. If it starts as a single number, it takes the body's rank."),
    Operator::new("select_input", "mask x -> out", select_input),
    Operator::structural("assign assign_out assign_array share_data share_buffer", "x -> out"),
    Operator::structural("memcpy memcpy_d2h memcpy_h2d", "x -> out"),
    Operator::new("depend", "x dep -> out", |_, op| op.input("x")).ignoring("dep"),
    Operator::structural("print", "in -> out").restricted("Nothing is printed."),
    Operator::array("create_array", "-> out", |_, _| Ok((TensorArray::Items(Vec::new()), vec![])))
        .ignoring("dtype"),
    Operator::array("array_write write_to_array", "array x i -> out", array_write),
    Operator::new("array_read read_from_array", "array|X i -> out", array_read).ignoring("X_W"),
    Operator::new("array_length lod_array_length", "x -> out", array_length),
    Operator::array("array_pop", "input -> array_out out", array_pop),
    Operator::array("slice_array", ARRAY_BOUNDS, slice_array).ignoring("axes infer_flags decrease_axis"),
    Operator::new("slice_array_dense", ARRAY_BOUNDS, array_item)
        .ignoring("ends axes infer_flags decrease_axis"),
    Operator::multi("array_to_tensor tensor_array_to_tensor", "x -> out out_index", array_to_tensor),
];

/// With two choices it is read as a branch, so this is for the rest.
fn select_input(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let index = op.scalar(b, "mask", DType::I64)?;
    TensorArray::Items(op.inputs("x")).read(b, index)
}

fn array_write(b: &mut Builder, op: &PaddleOp) -> Result<(TensorArray, Outputs)> {
    let index = op.scalar(b, "i", DType::I64)?;
    Ok((op.array("array")?.write(b, index, op.input("x")?)?, vec![]))
}

fn array_read(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let index = op.scalar(b, "i", DType::I64)?;
    op.array("array")?.read(b, index)
}

fn array_length(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let length = op.array("x")?.length(b)?;
    b.with_rank(length, op.declared_output("out").map_or(1, |declared| declared.dims.len().min(1)))
}

fn array_pop(b: &mut Builder, op: &PaddleOp) -> Result<(TensorArray, Outputs)> {
    let (array, index) = (op.array("input")?, op.scalar(b, "index", DType::I64)?);
    Ok((array.remove(b, index)?, vec![("out", array.read(b, index)?)]))
}

fn slice_array(b: &mut Builder, op: &PaddleOp) -> Result<(TensorArray, Outputs)> {
    let (start, end) = (bound(b, op, "starts")?, bound(b, op, "ends")?);
    Ok((op.array("input")?.slice(b, start, end)?, vec![]))
}

fn array_item(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let index = bound(b, op, "starts")?;
    op.array("input")?.read(b, index)
}

fn bound(b: &mut Builder, op: &PaddleOp, name: &str) -> Result<Value> {
    let bounds = op.int_vector(b, name)?;
    b.index_scalar(bounds)
}

/// `out_index` is each item's extent on the axis.
fn array_to_tensor(b: &mut Builder, op: &PaddleOp) -> Result<Outputs> {
    let (array, stacks) = (op.array("x")?, op.attr_or("use_stack", false)?);
    let rank = array.rank(b)?;
    ensure!(stacks || rank > 0, Model, "scalars cannot be concatenated");
    let axis = resolve_axis(op.attr("axis")?, rank + usize::from(stacks))?;
    let mut outputs = vec![("out", if stacks { array.stack(b, axis)? } else { array.concat(b, axis)? })];
    if op.wants("out_index") && axis < rank {
        let extents = array.extents(b, axis)?;
        outputs.push(("out_index", b.cast(extents, DType::I32)?));
    }
    Ok(outputs)
}
