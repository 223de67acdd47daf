//! Einstein sums, as transposes and matmuls.

use umiak_ir::{Builder, Reduction, Result, Value, ensure, error};

use crate::convert::PaddleOp;
use crate::limits;
use crate::ops::axes::extent_product;

/// The work of converting grows with the square of this.
const MAX_OPERANDS: usize = 256;

/// The name of an axis. Those of an ellipsis count from its end, so that they broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(usize),
    Letter(char),
}

/// A tensor with a label on each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

pub(super) fn einsum(b: &mut Builder, op: &PaddleOp) -> Result<Value> {
    let (operands, equation) = (op.inputs("x"), op.attr::<String>("equation")?.replace(' ', ""));
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let mismatch = || error!(Model, "the equation `{equation}` does not suit its operands");
    ensure!(left.split(',').count() == operands.len(), Model, "{}", mismatch());
    limits::check(operands.len(), MAX_OPERANDS, "operands")?;
    let mut terms = Vec::new();
    for (spelling, value) in left.split(',').zip(operands) {
        let unnamed = b.rank(value).saturating_sub(spelling.replace("...", "").len());
        let labels =
            parse(spelling, unnamed).filter(|labels| labels.len() == b.rank(value)).ok_or_else(mismatch)?;
        terms.push(Term { value, labels });
    }
    let wanted = result_labels(&terms, right).ok_or_else(mismatch)?;

    let mut product = terms.remove(0).diagonal(b)?;
    while !terms.is_empty() {
        let next = terms.remove(0).diagonal(b)?;
        let needed: Vec<_> = terms.iter().flat_map(|term| &term.labels).chain(&wanted).copied().collect();
        product = contract(b, product, next, &needed)?;
    }
    product.summed_to(b, &wanted)?.arranged(b, &wanted)
}

fn parse(spelling: &str, unnamed: usize) -> Option<Vec<Label>> {
    let (before, unnamed, after) =
        spelling.split_once("...").map_or((spelling, 0, ""), |(a, z)| (a, unnamed, z));
    let letter = |letter: char| letter.is_ascii_alphabetic().then_some(Label::Letter(letter));
    let middle = (0..unnamed).rev().map(|position| Some(Label::Ellipsis(position)));
    before.chars().map(letter).chain(middle).chain(after.chars().map(letter)).collect()
}

/// Without an arrow, the result has the ellipsis and then the letters that occur once, in order.
fn result_labels(terms: &[Term], spelling: Option<&str>) -> Option<Vec<Label>> {
    let mut all: Vec<_> = terms.iter().flat_map(|term| term.labels.iter().copied()).collect();
    all.sort_unstable();
    let groups = || all.chunk_by(|a, b| a == b);
    let unnamed = groups().filter(|group| matches!(group[0], Label::Ellipsis(_))).count();
    let Some(spelling) = spelling else {
        let lone_letters = groups().skip(unnamed).filter(|group| group.len() == 1).map(|group| group[0]);
        return Some(parse("...", unnamed)?.into_iter().chain(lone_letters).collect());
    };
    let labels = parse(spelling, unnamed)?;
    let is_valid =
        |(position, label): (usize, &Label)| all.contains(label) && !labels[..position].contains(label);
    labels.iter().enumerate().all(is_valid).then(|| labels.clone())
}

/// Multiplies two terms, and sums over the labels that are no longer `needed`.
fn contract(b: &mut Builder, left: Term, right: Term, needed: &[Label]) -> Result<Term> {
    // A shared label of extent 1 only broadcasts, so the other side can sum over it alone.
    let left = left.without_unit_axes(b, needed)?;
    let right = right.without_unit_axes(b, needed)?;
    let left = left.summed_to(b, &[needed, &right.labels].concat())?;
    let right = right.summed_to(b, &[needed, &left.labels].concat())?;

    let (shared, rows): (Vec<_>, Vec<_>) = left.labels.iter().partition(|label| right.labels.contains(label));
    let (batch, summed): (Vec<_>, Vec<_>) = shared.iter().partition(|label| needed.contains(label));
    let columns: Vec<_> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
    let matrices =
        (left.as_matrices(b, &batch, &rows, &summed)?, right.as_matrices(b, &batch, &summed, &columns)?);
    let product = b.matmul(matrices.0, matrices.1)?;
    let shape = [b.extents(product, 0..batch.len())?, left.extents(b, &rows)?, right.extents(b, &columns)?];
    Ok(Term { value: b.reshape(product, &shape)?, labels: [batch, rows, columns].concat() })
}

impl Term {
    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn extents(&self, b: &mut Builder, labels: &[Label]) -> Result<Value> {
        b.extents(self.value, self.axes(labels))
    }

    fn arranged(&self, b: &mut Builder, labels: &[Label]) -> Result<Value> {
        b.transpose(self.value, &self.axes(labels))
    }

    fn as_matrices(
        &self,
        b: &mut Builder,
        batch: &[Label],
        rows: &[Label],
        columns: &[Label],
    ) -> Result<Value> {
        let height = extent_product(b, self.value, self.axes(rows))?;
        let width = extent_product(b, self.value, self.axes(columns))?;
        let shape = [self.extents(b, batch)?, height, width];
        let arranged = self.arranged(b, &[batch, rows, columns].concat())?;
        b.reshape(arranged, &shape)
    }

    /// Sums over all labels but `kept`.
    fn summed_to(self, b: &mut Builder, kept: &[Label]) -> Result<Self> {
        let (labels, summed): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| kept.contains(label));
        Ok(Self { value: b.reduce(Reduction::Sum, self.value, &self.axes(&summed), false)?, labels })
    }

    fn without_unit_axes(self, b: &mut Builder, kept: &[Label]) -> Result<Self> {
        let extents = self.labels.iter().zip(b.shape(self.value));
        let long: Vec<_> = extents.filter(|(_, extent)| !extent.is(1)).map(|(&label, _)| label).collect();
        self.summed_to(b, &[kept, &long].concat())
    }

    /// Keeps the elements at which axes with the same label have the same position.
    fn diagonal(self, b: &mut Builder) -> Result<Self> {
        let repeat_of = |first: usize| {
            Some((
                first,
                (first + 1..self.labels.len()).find(|&axis| self.labels[axis] == self.labels[first])?,
            ))
        };
        let Some((first, second)) = (0..self.labels.len()).find_map(repeat_of) else { return Ok(self) };
        let others: Vec<_> = (0..self.labels.len()).filter(|&axis| axis != first && axis != second).collect();
        let (side, other_extents) =
            (b.extent(self.value, first)?, b.extents(self.value, others.iter().copied())?);
        let (area, stride, positions) = (b.mul(side, side)?, b.add(side, 1)?, b.iota(side)?);
        let squares = b.transpose(self.value, &[&[first, second], &others[..]].concat())?;
        let (squares, indices) = (b.reshape(squares, &[area, other_extents])?, b.mul(positions, stride)?);
        let labels = [first].iter().chain(&others).map(|&axis| self.labels[axis]).collect();
        Self { value: b.gather(squares, indices, 0)?, labels }.diagonal(b)
    }
}
