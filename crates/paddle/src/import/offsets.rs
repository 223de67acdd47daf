//! The companion input that splits an input's rows into sequences: Paddle's LoD.

use umiak_ir::{Builder, DType, Graph, Origin, Reduction, Result, Value, ensure};

use crate::code::{Code, VarId};

/// After the name of an input or of a value, it names that one's sequence offsets.
pub const OFFSETS_SUFFIX: &str = ".lod";

/// Declares the offsets of the input `rows`. Wrong ones fail the run.
pub(super) fn companion(
    b: &mut Builder,
    owner: &str,
    rows: Value,
    given_shapes: &[(String, Vec<Option<usize>>)],
) -> Result<Value> {
    let name = format!("{owner}{OFFSETS_SUFFIX}");
    let shape = given_shapes.iter().find(|(input, _)| *input == name).map_or(&[None][..], |(_, shape)| shape);
    ensure!(shape.len() == 1, Input, "input `{name}` has one axis, but the given shape has {}", shape.len());
    let offsets = b.input(&name, DType::I64, shape)?;

    let place = format!("which must rise from 0 to the number of rows in {owner}");
    b.set_origin(Origin { operator: "feed".into(), output: name, place });
    let (starts, ends, count) =
        (b.slice(offsets, 0, 0, -1)?, b.slice(offsets, 0, 1, i64::MAX)?, b.extent(rows, 0)?);
    let (outermost, expected) = (b.ints(&[0, -1]), b.vector(&umiak_ir::operands![0, count])?);
    let outermost = b.gather(offsets, outermost, 0)?;
    let checks = [b.equal(outermost, expected)?, b.less_equal(starts, ends)?];
    let checks = b.concat(&checks, 0)?;
    let is_valid = b.reduce_all(Reduction::Min, checks)?;
    // The IR has no assertion, but a gather out of range fails.
    let (zero, index) = (b.ints(&[0]), b.select(is_valid, 0, 1)?);
    let zero = b.gather(zero, index, 0)?;
    b.add(offsets, zero)
}

/// Those of the inputs whose companion an output depends on.
pub(super) fn in_use(graph: &Graph, code: &Code, inputs: &[VarId]) -> Vec<VarId> {
    if inputs.is_empty() {
        return Vec::new();
    }
    let uses = graph.uses();
    let read = graph.inputs().iter().filter(|port| !uses.readers(port.value).is_empty());
    let owners: Vec<&str> = read.filter_map(|port| port.name.strip_suffix(OFFSETS_SUFFIX)).collect();
    inputs.iter().copied().filter(|&id| owners.contains(&code[id].name.as_str())).collect()
}
