//! How large a model may be. Every limit is far above real models, and is listed in `docs/models.md`.

use umiak_ir::{Result, ensure};

/// Bytes in a graph file. Weights are mapped, not read, so they have no limit.
pub(crate) const GRAPH_BYTES: usize = 1 << 30;
/// Operators in a model, and tensors in a list.
pub(crate) const OPERATORS: usize = 1_000_000;
/// Variables in a model.
pub(crate) const VARIABLES: usize = 4 * OPERATORS;
/// Operands of all operators together.
pub(crate) const OPERANDS: usize = 16 * OPERATORS;
/// Attributes or operand slots of one operator, and inputs or outputs of a model.
pub(crate) const FIELDS: usize = 4096;
/// Numbers in an attribute, which is how a graph file holds a constant. Paddle 2 stops at 2^20.
pub(crate) const NUMBERS: usize = 1 << 22;
/// Bytes in a variable's name.
pub(crate) const NAME_BYTES: usize = 4096;
/// Bytes in an operator's name, which PIR's values and all origins repeat.
pub(crate) const KIND_BYTES: usize = 256;
/// Branches and loops inside one another.
pub(crate) const NESTING: usize = 64;
/// Axes of a tensor. Paddle itself stops at 9.
pub(crate) const RANK: usize = umiak_ir::MAX_RANK;
/// Elements of a tensor, and so the extent of an axis.
pub(crate) const ELEMENTS: i64 = 1 << 40;
/// Elements of all the weights that are made up for a benchmark.
pub(crate) const SEEDED_ELEMENTS: usize = u32::MAX as usize;
/// Elements of a missing parameter whose values are made up just to inspect a model.
pub(crate) const SKETCHED_ELEMENTS: usize = 4096;
/// Entries of an archive.
pub(crate) const ARCHIVE_ENTRIES: usize = 100_000;
/// Bytes in all headers of an archive, long names included.
pub(crate) const ARCHIVE_HEADER_BYTES: usize = 60 << 20;

/// How many conversions a model of so many operators may take. The body of a loop is converted a few
/// times, and so that of a deeply nested one very often.
pub(crate) fn conversions(operators: usize) -> usize {
    (512 * operators).min(200_000 + 16 * operators)
}

/// How many IR nodes so many conversions may make. Most make one or two, but a few make thousands.
pub(crate) fn nodes(conversions: usize) -> usize {
    30_000 + 64 * conversions
}

/// Refuses a `count` of `things` that is over `limit`.
pub(crate) fn check(count: usize, limit: usize, things: &str) -> Result<()> {
    ensure!(count <= limit, Model, "it has more than {limit} {things}, which is Umiak's limit");
    Ok(())
}

/// Refuses a declared shape that no tensor can have. A free axis is -1.
pub(crate) fn check_shape(dims: &[i64]) -> Result<()> {
    check(dims.len(), RANK, "axes")?;
    ensure!(dims.iter().all(|&dim| dim >= -1), Model, "its shape {dims:?} has a negative extent");
    let elements = dims.iter().fold(1i64, |product, &dim| product.saturating_mul(dim.max(1)));
    ensure!(
        elements <= ELEMENTS,
        Model,
        "its shape {dims:?} has more than 2^40 elements, which is Umiak's limit"
    );
    Ok(())
}
