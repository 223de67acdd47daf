//! Lets the rows of a sequence stay in whatever order they were last needed.
//!
//! Norms, products and pointwise operators treat every row alike. So all the rolls, window partitions and their
//! inverses between two attention layers become one permutation, of a value that a layer can store so.

mod plan;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;
use umiak_ir::{Graph, Node, Op, Rebuild, Result, Uses, Value, error, rebuild};

use super::readers::is_shared;
use plan::{Order, Plan, frame, places, row_operands};

/// How many layers in a row are computed anew in another order.
const MOST_HOISTED: usize = 8;

pub fn merge_row_moves(graph: Graph) -> Result<Graph> {
    let plan = Plan::new(&graph);
    if plan.natural.is_empty() {
        return Ok(graph);
    }
    let mut merger = Merger { plan, uses: graph.uses(), made: FxHashMap::default() };
    rebuild(&graph, |r, node| merger.rewrite(r, node))
}

struct Merger {
    plan: Plan,
    uses: Uses,
    /// Source values as `[outer, row, column]`, with their rows in some order.
    made: FxHashMap<(Value, Order), Value>,
}

impl Merger {
    /// The copy of a reordered value is dropped, unless it is replaced here.
    fn rewrite(&mut self, r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
        if !node.outputs.iter().any(|result| self.plan.natural.contains_key(result)) {
            return Ok(None);
        }
        let operands = r.mapped_all(&node.inputs)?;
        let mut results = r.apply(node.op.clone(), &operands)?;
        for (&old, new) in node.outputs.iter().zip(&mut results) {
            let Some(natural) = self.plan.natural.get(&old).cloned() else { continue };
            let trail = self.plan.trails.get(&old).map(|trail| (trail.source, trail.rows.clone()));
            if trail.is_none() {
                let computed = self.computed(r, node, &natural, 0)?;
                self.made.insert((old, natural.clone()), computed);
            }
            if self.plan.plain.contains(&old) {
                let (source, order) = trail.unwrap_or_else(|| (old, (0..natural.len()).collect()));
                let rows = self.in_order(r, source, order, 0)?;
                *new = r.reshape_like(rows, *new)?;
            }
        }
        Ok(Some(results))
    }

    fn in_order(&mut self, r: &mut Rebuild, value: Value, order: Order, depth: usize) -> Result<Value> {
        let graph = r.source;
        if let Some(&made) = self.made.get(&(value, order.clone())) {
            return Ok(made);
        }
        let natural = self.plan.natural.get(&value).filter(|_| self.plan.is_in_rows(graph, value)).cloned();
        if let Some(trail) = self.plan.trails.get(&value).filter(|_| natural.is_some()) {
            return self.in_order(r, trail.source, order.iter().map(|&row| trail.rows[row]).collect(), depth);
        }
        let natural = natural.unwrap_or_else(|| (0..order.len()).collect());
        let layer = self.private_layer(graph, value).filter(|_| depth < MOST_HOISTED);
        let made = match layer.filter(|_| order == natural || self.starts_at_shared_value(graph, value)) {
            Some(layer) => self.computed(r, layer, &order, depth + 1)?,
            None if order == natural => as_rows(r, value)?,
            None => {
                let places = places(&natural, natural.len()).unwrap_or_default();
                let stored = self.in_order(r, value, natural, depth)?;
                let indices = r.ints(&Vec::from_iter(order.iter().map(|&row| places[row] as i64)));
                r.gather(stored, indices, 1)?
            }
        };
        self.made.insert((value, order), made);
        Ok(made)
    }

    fn computed(&mut self, r: &mut Rebuild, layer: &Node, order: &Order, depth: usize) -> Result<Value> {
        let mut operands = r.mapped_all(&layer.inputs)?;
        for position in row_operands(r.source, layer).unwrap_or_default() {
            operands[position] = self.in_order(r, layer.inputs[position], order.clone(), depth)?;
        }
        let mut op = layer.op.clone();
        if let Op::LayerNorm { axis, .. } | Op::RmsNorm { axis, .. } = &mut op {
            *axis = 2;
        }
        r.set_origin(layer.origin.clone());
        r.op(op, &operands)
    }

    /// The layer that makes `value` for one reader, from the rows of one operand.
    fn private_layer<'a>(&self, graph: &'a Graph, value: Value) -> Option<&'a Node> {
        let layer = graph.producer(value).filter(|_| !is_shared(graph, &self.uses, value))?;
        (row_operands(graph, layer)?.len() == 1).then_some(layer)
    }

    /// Whether private layers make it from a value that others read too. A residual connection will want that value
    /// in the same order, so it is the one to reorder.
    fn starts_at_shared_value(&self, graph: &Graph, mut value: Value) -> bool {
        for _ in 0..MOST_HOISTED {
            let trail = self.plan.trails.get(&value).filter(|_| self.plan.is_in_rows(graph, value));
            value = trail.map_or(value, |trail| trail.source);
            let Some(layer) = self.private_layer(graph, value) else { break };
            value = layer.inputs[row_operands(graph, layer).map_or(0, |positions| positions[0])];
        }
        is_shared(graph, &self.uses, value)
    }
}

fn as_rows(r: &mut Rebuild, value: Value) -> Result<Value> {
    let (_, count) =
        frame(r.source, value).ok_or_else(|| error!(Model, "{} has no rows", r.source.ty(value)))?;
    let new = r.mapped(value)?;
    let columns = r.known_extent(new, r.rank(new) - 1).unwrap_or(0);
    r.reshape(new, &[-1, count as i64, columns as i64])
}
