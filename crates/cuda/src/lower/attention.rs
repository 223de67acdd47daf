//! Fused FP16 attention (`kernels/attention.cu`).

use std::sync::Arc;

use umiak_gpu::Geometry;
use umiak_ir::{DType, Graph, Node, Result, ensure};

use crate::codegen::{Kernel, Launch, Layout, templates};
use crate::plan::expression::Expression;
use crate::plan::fusion::Group;
use crate::plan::view::View;
use crate::plan::{Planner, Variant};

/// Larger heads would not fit in registers.
const LARGEST_HEAD: usize = 128;

/// Other attention nodes are decomposed into products and a softmax.
pub fn has_fused_attention(graph: &Graph, node: &Node) -> bool {
    let fits = |&operand| graph.known_extent(operand, 3).is_some_and(|size| size <= LARGEST_HEAD);
    graph.dtype(node.output()) == DType::F16 && node.inputs[..3].iter().all(fits)
}

struct Attention {
    query: View,
    key: View,
    value: View,
    mask: Option<View>,
    scale: f32,
    output: Layout,
}

pub fn lower(planner: &mut Planner, group: &Group, node: &Node, scale: f32) -> Result<()> {
    let shape = planner.shape(node.output());
    let mut operand = |index: usize| {
        let view = planner.view(node.inputs[index])?;
        Ok::<_, umiak_ir::Error>(view.broadcast(&[&shape[..2], &view.shape[2..]].concat()))
    };
    let (query, key, value) = (operand(0)?, operand(1)?, operand(2)?);
    ensure!(key.shape[2] > 0, Input, "it has no keys");
    let scores = [shape[0], shape[1], shape[2], key.shape[2]];
    let mask =
        node.inputs.get(3).map(|&mask| planner.view(mask)).transpose()?.map(|mask| mask.broadcast(&scores));
    // Heads are stored side by side, as the projection that follows wants them.
    let sink = planner.sink(group, Expression::head(DType::F16), &[0, 2, 1, 3])?;

    let products = scores.iter().product::<usize>() * (query.shape[3] + value.shape[3]);
    let problem = format!("attention {scores:?} {}", query.shape[3]);
    let attention = Arc::new(Attention {
        query,
        key,
        value,
        mask,
        scale,
        output: Layout::output(&sink, &[0, 1, 2], &[3]),
    });
    let variant = |(warps, keys)| {
        let attention = attention.clone();
        Variant::new(format!("{warps} warps, {keys} keys"), move || attention.launch(warps, keys))
    };
    let tiles = [(4, 64), (8, 64), (4, 128), (2, 128)];
    let fitting = if attention.depth() <= 64 { &tiles[..] } else { &tiles[..1] };
    let variants = fitting.iter().copied().map(variant).collect();
    planner.push_variants(problem, products as u64, variants);
    Ok(())
}

impl Attention {
    fn depth(&self) -> usize {
        self.query.shape[3].max(self.value.shape[3]).next_multiple_of(16)
    }

    fn launch(&self, warps: usize, keys: usize) -> Launch {
        let (shape, queries) = (&self.query.shape, 16 * warps);
        let query_tiles = shape[2].div_ceil(queries);
        let mut kernel = Kernel::new();
        kernel.constant("WARPS", warps).constant("KEYS", keys).constant("DEPTH", self.depth());
        kernel.flag(
            "IS_ALIGNED",
            [&self.query, &self.key, &self.value].iter().all(|view| view.has_vectors(3, 8)),
        );
        kernel.flag("HAS_MASK", self.mask.is_some());
        kernel.flag("MASK_HAS_ROWS", self.mask.as_ref().is_some_and(|mask| mask.strides[2] != 0));
        kernel.tensor("query", &self.query).tensor("key", &self.key).tensor("value", &self.value);
        kernel.tensor("mask", self.mask.as_ref().unwrap_or(&self.query.with_axes(vec![1; 4], vec![0; 4])));
        kernel
            .float("scale", self.scale)
            .divisor("query_tiles", query_tiles)
            .divisor("heads", shape[1])
            .output(&self.output, 2);
        let shared_bytes = (queries + 2 * keys) * (self.depth() + 8) * DType::F16.size();
        let geometry =
            Geometry { shared_bytes, ..Geometry::new(shape[0] * shape[1] * query_tiles, 32 * warps) };
        kernel.finish("attention", templates!("tensor_core.cuh", "attention.cu"), geometry)
    }
}
