//! An engine's inputs and outputs, where they differ from the model's.

use umiak_ir::{DType, Graph, Op, Rebuild, Result, Tensor, Type, Value, Verbatim};

use crate::padding::rows_or_placeholder;

/// How an engine takes and gives tensors of rank 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scalars {
    #[default]
    AsTheyAre,
    /// As vectors of one element, because Triton's TensorRT back end has no others.
    WithOneAxis,
}

/// How to get one of the model's outputs from the engine's.
#[derive(Clone, Debug)]
pub struct Exposure {
    /// Whether the rows are padded, and the next output says how many are real.
    pub has_count: bool,
    /// What the model gives instead of no rows.
    pub placeholder: Option<Tensor>,
}

/// The graph with the engine's inputs and outputs, whose names are distinct.
pub fn expose(graph: &Graph, scalars: Scalars) -> Result<(Graph, Vec<Exposure>)> {
    let mut r = Rebuild::new(graph);
    let has_axis = |value: Value| scalars == Scalars::WithOneAxis && graph.rank(value) == 0;
    let inputs = if graph.inputs().iter().any(|port| has_axis(port.value)) {
        graph
            .inputs()
            .iter()
            .map(|port| input(&mut r, &port.name, graph.ty(port.value)))
            .collect::<Result<_>>()?
    } else {
        r.copy_inputs()?
    };
    r.copy_block(graph.main(), &inputs, &mut Verbatim)?;

    let mut names = Vec::from_iter(graph.inputs().iter().map(|port| port.name.clone()));
    let mut declare = |r: &mut Rebuild, mut name: String, value: Value| -> Result<String> {
        while names.contains(&name) {
            name.push_str(".copy");
        }
        let value = r.with_rank(value, usize::from(scalars == Scalars::WithOneAxis))?;
        r.output(&name, value);
        names.push(name.clone());
        Ok(name)
    };
    let mut exposures = Vec::new();
    for port in graph.outputs() {
        let (trimmed, placeholder) = rows_or_placeholder(graph, port.value).unzip();
        let trim = graph.producer(trimmed.unwrap_or(port.value)).filter(|node| node.op == Op::Trim);
        exposures.push(Exposure { has_count: trim.is_some(), placeholder });
        let Some(trim) = trim else {
            let value = r.mapped(port.value)?;
            declare(&mut r, port.name.clone(), value)?;
            continue;
        };
        r.set_origin(trim.origin.clone());
        let (rows, count) = (r.mapped(trim.inputs[0])?, r.mapped(trim.inputs[1])?);
        let rows = blank_padding(&mut r, rows, count)?;
        let name = declare(&mut r, port.name.clone(), rows)?;
        declare(&mut r, format!("{name}.count"), count)?;
    }
    Ok((r.finish(), exposures))
}

/// Declares an input with at least one axis, and gives it in the model's shape.
fn input(r: &mut Rebuild, name: &str, ty: &Type) -> Result<Value> {
    if ty.rank() > 0 {
        return r.input(name, ty.dtype, &Vec::from_iter(ty.shape.iter().map(|dim| dim.extent())));
    }
    let vector = r.input(name, ty.dtype, &[Some(1)])?;
    r.squeeze(vector, &[0])
}

/// Fills the rows from `count` on with -1, which as a label, a score or an index says that nothing is there.
fn blank_padding(r: &mut Rebuild, rows: Value, count: Value) -> Result<Value> {
    let (dtype, capacity) = (r.dtype(rows), r.extent(rows, 0)?);
    let positions = r.iota(capacity)?;
    let is_real = r.less(positions, count)?;
    let is_real = r.align_to_axis(is_real, rows, 0)?;
    let blank = r.scalar(dtype, if matches!(dtype, DType::Bool | DType::U8) { 0 } else { -1 });
    r.select(is_real, rows, blank)
}
