//! What no rewrite can make buildable, and where a user could cut the model instead.

use rustc_hash::FxHashSet;
use umiak_ir::{Graph, Node, Op, Result, Role, Unsupported, Value, error};

use super::rewrites::{MAX_TOP_K, upper_bound};
use crate::shell_word;
use crate::sources::{Source, Sources};

const MAX_RANK: usize = 8;

/// The nodes of a legalised graph that have no layers.
pub fn refusals(graph: &Graph) -> Vec<Unsupported> {
    let sources = Sources::of(graph);
    let refusal = |node| Some(Unsupported::new(node, reason(graph, &sources, node)?));
    graph.all_nodes().into_iter().filter_map(refusal).collect()
}

fn reason(graph: &Graph, sources: &Sources, node: &Node) -> Option<String> {
    let rank = node.inputs.iter().chain(&node.outputs).map(|&value| graph.rank(value)).max()?;
    if rank > MAX_RANK {
        return Some(format!("it needs rank {rank}, and TensorRT's limit is {MAX_RANK}"));
    }
    // A range of known length needs no shape tensor for its bounds.
    let is_fixed_range = node.op == Op::Range && graph.known_extent(node.output(), 0).is_some();
    let is_sized_by =
        |source| !is_fixed_range && node.operands(Role::Size).any(|operand| sources.get(operand) == source);
    let reason = match &node.op {
        Op::Custom(_) => "a custom operator would need a plugin",
        Op::Conv { .. } | Op::ConvTranspose { .. } if graph.ty(node.inputs[1]).fixed_shape().is_none() => {
            "its kernel has a dynamic shape"
        }
        Op::Slice { .. } if graph.constant(node.inputs[3]).is_none() => "its steps are computed at run time",
        Op::TopK { .. } if upper_bound(graph, node.inputs[1]) > Some(MAX_TOP_K) => {
            return Some(format!("it sorts more than {MAX_TOP_K} elements"));
        }
        Op::If if has_sizes_from_data(graph, sources, node) => {
            "a size in a branch depends on data, and has no bound"
        }
        Op::Loop => return loop_reason(graph, node).map(Into::into),
        _ if is_sized_by(Source::LoopState) => {
            "its size changes inside a loop, and Umiak finds no bound for it"
        }
        _ if is_sized_by(Source::OtherInputs) => {
            "its size is computed from an input that is not int32 or int64"
        }
        _ => return None,
    };
    Some(reason.into())
}

/// Such a branch overflows the builder's stack.
fn has_sizes_from_data(graph: &Graph, sources: &Sources, branch: &Node) -> bool {
    let is_sized =
        |node: &Node| node.operands(Role::Size).any(|operand| sources.get(operand) == Source::Data);
    let inner = branch.blocks.iter().flat_map(|block| graph.nodes_within(block));
    inner.chain(graph.captures(branch).into_iter().filter_map(|value| graph.producer(value))).any(is_sized)
}

fn loop_reason(graph: &Graph, node: &Node) -> Option<&'static str> {
    let body = &node.blocks[0];
    let grows = |(&before, &after): (&Value, &Value)| {
        let mut changes =
            graph.shape(before).iter().zip(graph.shape(after)).map(|(before, after)| after - before);
        changes.any(|change| !change.is(0) && (change.known().is_some() || change.is_nonnegative()))
    };
    if body.params[1..].iter().zip(&body.results[1..]).any(grows) {
        return Some(
            "a value changes its shape from one iteration to the next, and Umiak finds no bound for it",
        );
    }
    let is_picked = |draw: &Node| {
        let uses = graph.uses();
        uses.sole_reader(draw.output()).is_some_and(|reader| graph.node(reader).op == Op::Gather { axis: 0 })
    };
    if graph
        .nodes_within(body)
        .into_iter()
        .any(|node| matches!(node.op, Op::Random { .. }) && !is_picked(node))
    {
        return Some("it draws random numbers in each iteration, but their number has no bound");
    }
    let has_scans = body.results.len() > body.params.len();
    let is_unbounded = graph.constant_ints(node.inputs[0]).is_some_and(|limit| limit == [i64::MAX]);
    (has_scans && is_unbounded)
        .then_some("it collects a result from each iteration, but their number has no bound")
}

/// One error that lists `found`, and the outputs of `source` that would leave all of it out.
pub fn refuse(source: &Graph, found: &[Unsupported]) -> Result<()> {
    Unsupported::refuse("TensorRT", found).map_err(|refusal| {
        let cut: Vec<_> = buildable_cut(source, found).into_iter().map(shell_word).collect();
        if cut.is_empty() {
            return refusal;
        }
        error!(Unsupported, "{refusal}\n  The part before that can be built with --outputs {}", cut.join(","))
    })
}

/// The last named values that depend on nothing refused.
fn buildable_cut<'a>(graph: &'a Graph, found: &[Unsupported]) -> Vec<&'a str> {
    let origins: FxHashSet<_> = found.iter().map(|item| &item.origin).collect();
    let mut is_lost = vec![false; graph.value_count()];
    for node in graph.nodes(graph.main()) {
        let inner = node.blocks.iter().flat_map(|block| graph.nodes_within(block));
        let is_refused = inner.chain([node]).any(|node| origins.contains(&node.origin));
        if is_refused || graph.reads(node).iter().any(|value| is_lost[value.index()]) {
            node.outputs.iter().for_each(|output| is_lost[output.index()] = true);
        }
    }

    let sources = Sources::of(graph);
    let (mut cut, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), graph.main().results.clone());
    while let Some(value) = pending.pop() {
        let is_new = sources.get(value) != Source::Shapes && seen.insert(value);
        let Some(producer) = graph.producer(value).filter(|_| is_new) else { continue };
        match graph.name(value).filter(|_| !is_lost[value.index()]) {
            Some(name) => cut.push(name),
            None => pending.extend(graph.reads(producer)),
        }
    }
    cut.reverse();
    cut
}
