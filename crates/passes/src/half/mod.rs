//! Converts a float32 graph to FP16 or BF16, apart from what would overflow or lose accuracy.

#[cfg(test)]
mod bf16_tests;
mod format;
mod masks;
mod plan;
mod ranges;
#[cfg(test)]
mod tests;

use umiak_ir::{Class, DType, Graph, Node, Op, Rebuild, Result, Rewrite, Tensor, Value};

pub use format::HalfFormat;
use plan::Plan;
use ranges::Peaks;

#[derive(Clone, Debug, Default)]
pub struct HalfOptions {
    pub format: HalfFormat,
    /// Operators stay in float32 if their Paddle type or output name contains one of these. A `*`
    /// stands for any text.
    pub keep_fp32: Vec<String>,
    /// Inputs for whole runs, each in the graph's order. Operators whose values leave FP16's range
    /// on any of them stay in float32. BF16 has no use for them.
    pub samples: Vec<Vec<Tensor>>,
}

/// The graph in mixed precision. Its inputs and outputs keep their types.
pub fn to_half(graph: &Graph, options: &HalfOptions) -> Result<Graph> {
    let format = options.format;
    let peaks = Peaks::measure(graph, if format.can_overflow() { &options.samples } else { &[] })?;
    let mut converter = Converter { plan: Plan::new(graph, format, &options.keep_fp32, &peaks), format };
    let mut copy = Rebuild::new(graph);
    let inputs = copy.copy_inputs()?;
    let results = converter.block(&mut copy, graph.main(), &inputs)?;
    graph.outputs().iter().zip(results).for_each(|(port, value)| copy.output_as(port, value));
    Ok(copy.finish())
}

/// The first node that does more with bfloat16 than to cast or move it. An imported model has none.
pub fn first_in_bf16(graph: &Graph) -> Option<&Node> {
    let computes = |node: &&Node| {
        !matches!(node.op, Op::Cast(_) | Op::Shape)
            && !matches!(node.op.class(), Class::View | Class::Movement)
            && node.inputs.iter().chain(&node.outputs).any(|&value| graph.dtype(value) == DType::BF16)
    };
    graph.all_nodes().into_iter().find(computes)
}

struct Converter {
    plan: Plan,
    format: HalfFormat,
}

impl Converter {
    /// The results keep their types, so float32 is what branches give and what loops carry.
    fn block(&mut self, r: &mut Rebuild, block: &umiak_ir::Block, arguments: &[Value]) -> Result<Vec<Value>> {
        r.copy_block(block, arguments, self)?;
        block.results.iter().map(|&result| converted(r, result, r.source.dtype(result))).collect()
    }

    fn operand(&self, r: &mut Rebuild, node: &Node, position: usize) -> Result<Value> {
        let old = node.inputs[position];
        let dtype = r.source.dtype(old);
        if matches!(node.op, Op::Shape | Op::Cast(_)) {
            return r.mapped(old);
        }
        if dtype != DType::F32 || !self.plan.is_half(node) || plan::takes_coordinates(&node.op, position) {
            return converted(r, old, dtype);
        }
        if plan::takes_mask(&node.op, position) && self.plan.unbounded_mask(node).is_some() {
            return r.mapped(old);
        }
        converted(r, old, self.format.dtype())
    }

    /// Brings the mask among the `operands` of a 16-bit attention layer into range.
    fn convert_mask(&self, r: &mut Rebuild, old: Value, operands: &mut [Value]) -> Result<()> {
        if self.format.can_overflow() && masks::may_absorb(r.source, old) {
            [operands[0], operands[3]] = masks::with_hidden_rows_leveled(r, operands[0], operands[3])?;
        }
        operands[3] = masks::clamped(r, operands[3], self.format)?;
        Ok(())
    }
}

impl Rewrite for Converter {
    fn rewrite(&mut self, r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
        let mut inputs: Vec<_> =
            (0..node.inputs.len()).map(|position| self.operand(r, node, position)).collect::<Result<_>>()?;
        if let Some(mask) = self.plan.unbounded_mask(node) {
            self.convert_mask(r, mask, &mut inputs)?;
        }
        let half = self.format.dtype();
        let results = match &node.op {
            Op::If => r.branch(inputs[0], |r, taken| self.block(r, &node.blocks[usize::from(!taken)], &[])),
            Op::Loop => r.repeat(Some(inputs[0]), inputs[1], &inputs[2..], |r, iteration, carried| {
                let mut results = self.block(r, &node.blocks[0], &[&[iteration], carried].concat())?;
                let scanned = results.split_off(1 + carried.len());
                Ok(umiak_ir::LoopStep { condition: results.remove(0), carried: results, scanned })
            }),
            Op::Cast(DType::F32) if self.plan.is_half(node) => r.apply(Op::Cast(half), &inputs),
            Op::OneHot(DType::F32) if self.plan.is_half(node) => r.apply(Op::OneHot(half), &inputs),
            op => r.apply(op.clone(), &inputs),
        };
        results.map(Some)
    }
}

/// What the source value `old` has become, as `dtype`. A converted weight keeps its name.
fn converted(r: &mut Rebuild, old: Value, dtype: DType) -> Result<Value> {
    let new = r.mapped(old)?;
    let new = r.cast(new, dtype)?;
    if let Some(name) = r.source.name(old).filter(|_| r.source.constant(old).is_some()) {
        r.set_name(new, name);
    }
    Ok(new)
}
