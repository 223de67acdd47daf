//! Work that is the same in every iteration.

use umiak_ir::{Graph, Node, Op, Rebuild, Result, Value, Verbatim};

use super::{Edit, Loop, Pass};

/// Nodes that read nothing that the loop changes move before it.
pub fn hoist_invariants(r: &mut Rebuild, looped: &Loop, pass: &mut Pass) -> Result<Option<Vec<Value>>> {
    let g = looped.graph;
    let mut varying = looped.inner_values();
    let keeps_shape = |value| looped.carried().any(|c| c.param == value && g.ty(value) == g.ty(c.initial));
    let runs = looped.runs_at_least_once();
    let mut invariants = Vec::new();
    for node in g.nodes(looped.body).filter(|node| is_movable(node) && (runs || cannot_fail(g, node))) {
        let reads_fixed_shape = node.op == Op::Shape && keeps_shape(node.inputs[0]);
        if reads_fixed_shape || node.inputs.iter().all(|input| !varying.contains(input)) {
            node.outputs.iter().for_each(|output| _ = varying.remove(output));
            invariants.push(node);
        }
    }
    if invariants.is_empty() {
        return Ok(None);
    }

    for carried in looped.carried().filter(|carried| !pass.uses.readers(carried.param).is_empty()) {
        let initial = r.mapped(carried.initial)?;
        r.bind(carried.param, initial);
    }
    for node in invariants {
        r.visit(node, &mut Verbatim)?;
        pass.hoisted.insert(node.id);
    }
    r.set_origin(looped.node.origin.clone());
    looped.rebuilt(r, pass, &Edit::default()).map(Some)
}

/// Back ends fuse quantization only with a layer of the same block.
fn is_movable(node: &Node) -> bool {
    node.op.is_pure() && node.blocks.is_empty() && !node.op.is_quantization()
}

/// A loop that does not run may guard an index or a size that is out of range.
fn cannot_fail(g: &Graph, node: &Node) -> bool {
    use umiak_ir::Binary::{Div, FloorDiv, Mod, Pow};
    match node.op {
        Op::Binary(Div | FloorDiv | Mod | Pow) => g.dtype(node.output()).is_float(),
        Op::Shape | Op::Transpose { .. } | Op::Unsqueeze { .. } | Op::Concat { .. } => true,
        Op::MatMul | Op::ChannelAffine { .. } | Op::LayerNorm { .. } | Op::RmsNorm { .. } => true,
        _ => {
            node.op.is_pointwise()
                || g.contents(node.output()).is_some_and(|all| all.iter().all(Option::is_some))
        }
    }
}
