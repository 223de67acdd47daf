//! The rule driver: one sweep copies the graph, and offers each copied node to the rules.
//!
//! Rules match on the copy, so they see what earlier rules made and a whole chain folds in one sweep.
//! A rule only ever adds nodes and names an equal value. What it leaves unread is dropped at the end.

use std::ops::{Deref, DerefMut};

use umiak_ir::{Binary, Builder, Error, Graph, Node, Op, Rebuild, Result, Rewrite, Unary, Uses, Value};

use crate::report::Report;

/// How many rules may fire in a row on one node's replacements.
const MAX_CASCADE: usize = 8;

/// Why a rule left a node alone.
pub enum Decline {
    NoMatch,
    /// The pattern is there, but rewriting it would be wrong or slower.
    Because(&'static str),
    /// The builder refused the replacement, which leaves the original as good as it was.
    Refused(Error),
}

impl From<Error> for Decline {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub type Matched<T> = Result<T, Decline>;

pub trait OrDecline<T> {
    fn matched(self) -> Matched<T>;
    fn or_decline(self, reason: &'static str) -> Matched<T>;
}

impl<T> OrDecline<T> for Option<T> {
    fn matched(self) -> Matched<T> {
        self.ok_or(Decline::NoMatch)
    }

    fn or_decline(self, reason: &'static str) -> Matched<T> {
        self.ok_or(Decline::Because(reason))
    }
}

/// Part of a rule's pattern.
pub fn matches(holds: bool) -> Matched<()> {
    holds.then_some(()).matched()
}

/// A condition on a pattern that has matched.
pub fn require(holds: bool, otherwise: &'static str) -> Matched<()> {
    holds.then_some(()).or_decline(otherwise)
}

/// Gives a value equal to the only result of the node.
pub struct Rule {
    pub name: &'static str,
    /// The operators at which the pattern can end.
    pub root: fn(&Op) -> bool,
    pub apply: fn(&mut Rewriter, &Node) -> Matched<Value>,
}

/// What a rule works with. It derefs to the [`Builder`] of the new graph.
pub struct Rewriter<'a> {
    builder: &'a mut Builder,
    use_counts: &'a [usize],
    /// The node's result goes on to a rounding or a comparison, where its last bit can matter.
    pub feeds_decision: bool,
    pub feeds_matmul: bool,
}

impl Deref for Rewriter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Rewriter<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl Rewriter<'_> {
    /// Whether more than one node reads `value`, so that fusing its producer would repeat work. The
    /// count can be stale within a sweep, so it may decide what pays, but never what is right.
    pub fn is_shared(&self, value: Value) -> bool {
        self.use_counts.get(value.index()).is_some_and(|&count| count > 1)
    }

    /// The producer of a value that has no other reader.
    pub fn sole_producer(&self, value: Value) -> Matched<&Node> {
        self.producer(value).filter(|_| !self.is_shared(value)).matched()
    }
}

/// Copies `graph` once, with the first rule that matches applied to each node.
pub fn sweep(graph: &Graph, rules: &[&Rule], report: &mut Report) -> Result<Graph> {
    let mut sweep =
        Sweep { rules, report, uses: graph.uses(), decisive: decisive_values(graph), use_counts: Vec::new() };
    let mut copy = Rebuild::new(graph);
    let inputs = copy.copy_inputs()?;
    for (port, &input) in graph.inputs().iter().zip(&inputs) {
        sweep.count_uses(port.value, input);
        offer_extents(&mut copy, input)?;
    }
    let results = copy.copy_block(graph.main(), &inputs, &mut sweep)?;
    graph.outputs().iter().zip(results).for_each(|(port, value)| copy.output_as(port, value));
    Ok(copy.finish())
}

/// The builder reuses the first value that has given symbolic contents. Offering each extent as a scalar
/// and as a vector cuts out the slices and casts by which a model gets to it. The inputs' come first,
/// so that nothing reads the shape of an inner tensor that could be fused away.
fn offer_extents(b: &mut Builder, input: Value) -> Result<()> {
    for axis in 0..b.rank(input) {
        if b.known_extent(input, axis).is_none() {
            b.extent(input, axis)?;
            b.extents(input, [axis])?;
        }
    }
    Ok(())
}

struct Sweep<'a> {
    rules: &'a [&'a Rule],
    report: &'a mut Report,
    /// Of the source graph, as is `decisive`.
    uses: Uses,
    decisive: Vec<bool>,
    /// Of the new graph's values.
    use_counts: Vec<usize>,
}

impl Rewrite for Sweep<'_> {
    fn rewrite(&mut self, copy: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
        let inputs = copy.mapped_all(&node.inputs)?;
        let mut results = copy.copy_node(node, &inputs, self)?;
        if node.op == Op::Shape {
            offer_extents(copy, inputs[0])?;
        }
        if let [result] = &mut results[..] {
            *result = self.improve(copy, node, *result);
        }
        node.outputs.iter().zip(&results).for_each(|(&old, &new)| self.count_uses(old, new));
        Ok(Some(results))
    }
}

impl Sweep<'_> {
    fn count_uses(&mut self, old: Value, new: Value) {
        if self.use_counts.len() <= new.index() {
            self.use_counts.resize(new.index() + 1, 0);
        }
        self.use_counts[new.index()] += self.uses.count(old);
    }

    /// Applies rules to `value`, the copy of the result of `source`, until none fires.
    fn improve(&mut self, copy: &mut Rebuild, source: &Node, mut value: Value) -> Value {
        let readers = self.uses.readers(source.output());
        let mut rewriter = Rewriter {
            feeds_decision: self.decisive[source.output().index()],
            feeds_matmul: readers.iter().any(|&reader| copy.source.node(reader).op == Op::MatMul),
            use_counts: &self.use_counts,
            builder: copy,
        };
        for _ in 0..MAX_CASCADE {
            // A value with uses stands for an earlier node too, and has had its turn.
            let is_new = self.use_counts.get(value.index()).is_none_or(|&count| count == 0);
            let node = rewriter.producer(value).filter(|node| is_new && node.outputs.len() == 1).cloned();
            let Some((rule, better)) = node.and_then(|node| first_match(self.rules, &mut rewriter, &node))
            else {
                break;
            };
            self.report.record(rule);
            value = better;
        }
        value
    }
}

fn first_match(rules: &[&Rule], r: &mut Rewriter, node: &Node) -> Option<(&'static str, Value)> {
    for rule in rules.iter().filter(|rule| (rule.root)(&node.op)) {
        r.set_origin(node.origin.clone());
        let outcome = (rule.apply)(r, node).and_then(|value| {
            matches(value != node.output())?;
            require(r.ty(value) == r.ty(node.output()), "the replacement's type differs")?;
            Ok(value)
        });
        match outcome {
            Ok(value) => return Some((rule.name, value)),
            Err(Decline::NoMatch) => {}
            Err(Decline::Because(reason)) => {
                log::debug!("rule {} declined {}: {reason}", rule.name, node.origin)
            }
            Err(Decline::Refused(error)) => {
                log::debug!("rule {} declined {}: {error}", rule.name, node.origin)
            }
        }
    }
    None
}

/// Marks the values that reach a discontinuous operator through elementwise arithmetic alone.
/// `floor(x / 3)` is not `floor(x * (1 / 3))`.
fn decisive_values(graph: &Graph) -> Vec<bool> {
    let mut decisive = vec![false; graph.value_count()];
    for node in graph.all_nodes().into_iter().rev() {
        let passes_on = node.op.is_elementwise() || node.op.moves_elements();
        let operands = match node.op {
            Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign) => &node.inputs[..],
            Op::Binary(Binary::FloorDiv | Binary::Mod) | Op::Range | Op::Quantize { .. } => &node.inputs,
            Op::Binary(kind) if kind.is_comparison() => &node.inputs,
            Op::Cast(dtype) if !dtype.is_float() => &node.inputs,
            Op::Resize { .. } => &node.inputs[1..],
            _ if passes_on && node.outputs.iter().any(|out| decisive[out.index()]) => &node.inputs,
            _ => &[],
        };
        operands.iter().for_each(|operand| decisive[operand.index()] = true);
    }
    decisive
}
