//! Finds the values whose rows are only those of another in a new order, and the order that costs each nothing.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use umiak_ir::{Dim, Graph, Node, Op, Role, Value};

use crate::rewrites::movement::{MOST_POSITIONS, moved};

/// For each place, the row that is there.
pub type Order = Rc<[usize]>;

/// A value that moves have made of the rows of `source`.
#[derive(Clone)]
pub struct Trail {
    pub source: Value,
    pub rows: Order,
    has_transpose: bool,
    /// Whether strides cannot express it.
    copies: bool,
}

#[derive(Default)]
pub struct Plan {
    pub trails: FxHashMap<Value, Trail>,
    /// The values that depend on a reordering, and the order in which each is computed without one.
    pub natural: FxHashMap<Value, Order>,
    /// Those of them that some other operator reads, in the graph's order and shape.
    pub plain: FxHashSet<Value>,
}

/// A tensor's rows as a batch, and how many there are for each of its indices.
pub fn frame(graph: &Graph, value: Value) -> Option<(Dim, usize)> {
    let (last, leading) = graph.shape(value).split_last()?;
    last.extent().filter(|&columns| columns > 0)?;
    let rows = Dim::product(leading);
    // Tables are the same for each index of a fixed batch too.
    let batch = graph.inputs().first().and_then(|input| graph.known_extent(input.value, 0));
    let all = usize::try_from(rows.evaluate(&|_| 1)?).ok()?;
    let count = all
        / batch
            .filter(|&batch| batch > 0 && all.is_multiple_of(batch) && rows.known().is_some())
            .unwrap_or(1);
    Some((rows.exact_div(&count.into())?, count)).filter(|_| (2..MOST_POSITIONS).contains(&count))
}

/// The positions of the operands whose rows give the result's, one by one. The others are constants.
pub fn row_operands(graph: &Graph, node: &Node) -> Option<Vec<usize>> {
    let shape = graph.shape(node.output());
    let is_constant = |&value: &Value| graph.constant(value).is_some();
    let has_constants = graph.has_constant_parameters(node);
    match node.op {
        Op::MatMul => (has_constants && graph.rank(node.inputs[1]) == 2).then(|| vec![0]),
        Op::LayerNorm { axis, .. } | Op::RmsNorm { axis, .. } => {
            (has_constants && axis + 1 == shape.len()).then(|| vec![0])
        }
        _ if node.op.is_pointwise() => {
            let is_one_row = |value: Value| {
                graph.rank(value) <= 3 && graph.shape(value).iter().rev().skip(1).all(|dim| dim.is(1))
            };
            let is_shared =
                |&position: &usize| is_constant(&node.inputs[position]) && is_one_row(node.inputs[position]);
            let rows = Vec::from_iter((0..node.inputs.len()).filter(|position| !is_shared(position)));
            let are_whole = rows.iter().all(|&position| graph.shape(node.inputs[position]) == shape);
            (are_whole && !rows.is_empty()).then_some(rows)
        }
        _ => None,
    }
}

/// Where each row is, if each of `count` is there once.
pub fn places(order: &[usize], count: usize) -> Option<Vec<usize>> {
    let mut places = vec![None; Some(count).filter(|&count| count == order.len())?];
    order.iter().enumerate().for_each(|(place, &row)| places[row] = Some(place));
    places.into_iter().collect()
}

impl Plan {
    pub fn new(graph: &Graph) -> Self {
        let (mut plan, mut has_rows) = (Self::default(), FxHashSet::default());
        for node in graph.nodes(graph.main()) {
            let is_layer = matches!(node.op, Op::MatMul | Op::LayerNorm { .. } | Op::RmsNorm { .. });
            if is_layer
                || node.op.is_elementwise() && node.inputs.iter().any(|input| has_rows.contains(input))
            {
                has_rows.insert(node.output());
            }
            match row_operands(graph, node) {
                Some(positions) => plan.follow_layer(graph, node, &positions),
                None => drop(plan.follow_move(graph, node, &has_rows)),
            }
        }
        plan.find_plain(graph);
        plan
    }

    /// The operand that comes last decides, since the layer that makes it can take the node as its epilogue.
    fn follow_layer(&mut self, graph: &Graph, node: &Node, positions: &[usize]) {
        let operands = positions.iter().map(|&position| node.inputs[position]);
        let latest = operands.filter(|&operand| self.is_in_rows(graph, operand)).max_by_key(|&operand| {
            graph
                .producer(self.trails.get(&operand).map_or(operand, |trail| trail.source))
                .map(|node| node.id)
        });
        if let Some(order) = latest.map(|latest| self.natural[&latest].clone()) {
            self.natural.insert(node.output(), order);
        }
    }

    /// Whether it has a natural order, and its rows are still its last axis.
    pub fn is_in_rows(&self, graph: &Graph, value: Value) -> bool {
        let keeps_rows = |trail: &Trail| graph.shape(trail.source).last() == graph.shape(value).last();
        self.natural.contains_key(&value) && self.trails.get(&value).is_none_or(keeps_rows)
    }

    fn follow_move(&mut self, graph: &Graph, node: &Node, has_rows: &FxHashSet<Value>) -> Option<()> {
        node.op.moves_elements().then_some(())?;
        let start = |source: Value| {
            let (_, count) = frame(graph, source).filter(|_| has_rows.contains(&source))?;
            Some(Trail { source, rows: (0..count).collect(), has_transpose: false, copies: false })
        };
        let trail = |operand: Value| self.trails.get(&operand).cloned().or_else(|| start(operand));
        let parts: Vec<_> = node.operands(Role::Data).map(trail).collect::<Option<_>>()?;
        let source =
            Some(parts[0].source).filter(|&source| parts.iter().all(|part| part.source == source))?;
        let (outer, count) = frame(graph, source)?;
        let tables = moved(graph, node, &outer, &Vec::from_iter(parts.iter().map(|part| &part.rows[..])))?;

        let has_transpose =
            matches!(node.op, Op::Transpose { .. }) || parts.iter().any(|part| part.has_transpose);
        let merges_axes = node.op.is_view() && graph.rank(node.output()) < graph.rank(node.inputs[0]);
        let copies = matches!(node.op, Op::Concat { .. })
            || has_transpose && merges_axes
            || parts.iter().any(|part| part.copies);
        for (&result, rows) in node.outputs.iter().zip(tables) {
            let natural = self.natural.get(&source);
            let is_reordered = natural.is_some() || copies && !rows.is_sorted();
            if let Some(places) = places(&rows, count).filter(|_| is_reordered) {
                let order =
                    (0..count).map(|place| places[natural.map_or(place, |order| order[place])]).collect();
                self.natural.insert(result, order);
            }
            self.trails.insert(result, Trail { source, rows: rows.into(), has_transpose, copies });
        }
        Some(())
    }

    fn find_plain(&mut self, graph: &Graph) {
        let mut plain = FxHashSet::from_iter(graph.main().results.iter().copied());
        let mut live = plain.clone();
        for node in graph.nodes(graph.main()).rev().filter(|node| node.op != Op::Shape) {
            for result in &node.outputs {
                if !live.contains(result) {
                    continue;
                }
                let is_reordered = self.natural.contains_key(result);
                let reads = match self.trails.get(result).filter(|_| is_reordered) {
                    Some(trail) => vec![trail.source],
                    None => graph.reads(node),
                };
                plain.extend(reads.iter().filter(|&&read| !is_reordered || !self.is_in_rows(graph, read)));
                live.extend(reads);
            }
        }
        self.plain = plain;
    }
}
