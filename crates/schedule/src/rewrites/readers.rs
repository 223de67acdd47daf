//! Who needs a value's elements. Reading its shape costs nothing, and does not count.

use umiak_ir::{Graph, Node, Op, Uses, Value};

pub fn readers<'a>(graph: &'a Graph, uses: &'a Uses, value: Value) -> impl Iterator<Item = &'a Node> {
    uses.readers(value).iter().map(|&reader| graph.node(reader)).filter(|reader| reader.op != Op::Shape)
}

pub fn is_shared(graph: &Graph, uses: &Uses, value: Value) -> bool {
    readers(graph, uses, value).count() > 1 || uses.is_result(value)
}
