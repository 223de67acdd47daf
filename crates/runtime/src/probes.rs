//! Operators that look for FP16 overflow, for a back end that cannot report it itself.
//!
//! An infinity survives most arithmetic, as itself or as NaN. So a value is probed only before an operator that
//! could hide one, such as a sigmoid or a comparison, and before it leaves FP16 or its block.

use rustc_hash::FxHashMap;
use umiak_ir::{
    Activation, Binary, Block, Class, DType, Graph, LoopStep, Node, Op, Rebuild, Reduction, Result, Rewrite,
    Role, Unary, Value,
};

const LARGEST: f32 = 65_504.0;

/// The graph with one more output: a float32 scalar that is 0 unless a result left FP16's range.
pub fn with_probes(graph: &Graph) -> Result<Graph> {
    let mut r = Rebuild::new(graph);
    let inputs = r.copy_inputs()?;
    let (results, count) = probed_block(&mut r, graph.main(), &inputs)?;
    for (port, value) in graph.outputs().iter().zip(results) {
        r.output_as(port, value);
    }
    let mut name = "overflows".to_owned();
    while graph.inputs().iter().chain(graph.outputs()).any(|port| port.name == name) {
        name.push('_');
    }
    r.output(&name, count);
    Ok(r.finish())
}

/// The block's results, and how many elements its probes found out of range.
fn probed_block(r: &mut Rebuild, block: &Block, arguments: &[Value]) -> Result<(Vec<Value>, Value)> {
    let mut prober = Prober { suspects: FxHashMap::default(), count: r.scalar(DType::F32, 0) };
    let results = r.copy_block(block, arguments, &mut prober)?;
    block.results.iter().try_for_each(|&result| prober.probe(r, result))?;
    Ok((results, prober.count))
}

/// How far a value that nothing has probed is from the operator where it may have overflowed.
#[derive(Clone, Copy, PartialEq)]
enum Suspicion {
    /// Its operands were in range, so it holds no NaN, and an infinity has the true sign.
    Fresh,
    Inherited,
}

struct Prober {
    /// Values of the source.
    suspects: FxHashMap<Value, Suspicion>,
    count: Value,
}

impl Prober {
    fn probe(&mut self, r: &mut Rebuild, old: Value) -> Result<()> {
        if self.suspects.remove(&old).is_none() {
            return Ok(());
        }
        let new = r.mapped(old)?;
        self.count_outliers(r, new)
    }

    /// By magnitude, because a runtime may hold an FP16 value in float32. NaN fails the comparison too.
    fn count_outliers(&mut self, r: &mut Rebuild, x: Value) -> Result<()> {
        let x = r.cast(x, DType::F32)?;
        let magnitude = r.abs(x)?;
        let fits = r.less_equal(magnitude, LARGEST)?;
        let outliers = r.select(fits, 0.0, 1.0)?;
        let outliers = r.reduce_all(Reduction::Sum, outliers)?;
        self.count = r.add(self.count, outliers)?;
        Ok(())
    }

    fn control(&mut self, r: &mut Rebuild, node: &Node) -> Result<Vec<Value>> {
        r.source.reads(node).into_iter().try_for_each(|value| self.probe(r, value))?;
        let inputs = r.mapped_all(&node.inputs)?;
        if node.op == Op::If {
            let mut results = r.branch(inputs[0], |r, taken| {
                let (results, count) = probed_block(r, &node.blocks[usize::from(!taken)], &[])?;
                Ok([vec![count], results].concat())
            })?;
            self.count = r.add(self.count, results.remove(0))?;
            return Ok(results);
        }
        let initial = [&[self.count], &inputs[2..]].concat();
        let mut results = r.repeat(Some(inputs[0]), inputs[1], &initial, |r, iteration, carried| {
            let (mut results, count) =
                probed_block(r, &node.blocks[0], &[&[iteration], &carried[1..]].concat())?;
            let scanned = results.split_off(carried.len());
            let count = r.add(carried[0], count)?;
            // After an overflow, the loop's own condition might never fail.
            let is_sound = r.less_equal(count, 0.0)?;
            let condition = r.and(results[0], is_sound)?;
            results[0] = count;
            Ok(LoopStep { condition, carried: results, scanned })
        })?;
        self.count = results.remove(0);
        Ok(results)
    }
}

impl Rewrite for Prober {
    fn rewrite(&mut self, r: &mut Rebuild, node: &Node) -> Result<Option<Vec<Value>>> {
        if !node.blocks.is_empty() {
            return self.control(r, node).map(Some);
        }
        let suspicion = |value: &Value| self.suspects.get(value).copied();
        // Probing after a ReLU leaves it fused with its layer. It rightly turns a fresh -inf into 0.
        if node.op == Op::Activation(Activation::Relu) && suspicion(&node.inputs[0]) == Some(Suspicion::Fresh)
        {
            let x = r.mapped(node.inputs[0])?;
            let result = r.relu(x)?;
            self.count_outliers(r, result)?;
            return Ok(Some(vec![result]));
        }
        // A mask is meant to hold -inf.
        let operands = node.inputs.iter().enumerate().filter(|&(at, _)| node.op.role(at) != Role::Mask);
        let operands: Vec<_> = operands.map(|(_, &value)| value).collect();
        if !passes_on_infinities(&node.op) {
            operands.iter().try_for_each(|&value| self.probe(r, value))?;
        }
        let inherits = operands.iter().any(|value| self.suspects.contains_key(value));
        if inherits || can_overflow(&node.op) {
            // A layer's own partial sums can overflow both ways, but only where they are not kept in float32.
            let is_plain = !matches!(node.op, Op::Attention { .. } | Op::Rnn { .. });
            let suspicion = if inherits || !is_plain { Suspicion::Inherited } else { Suspicion::Fresh };
            let halves = node.outputs.iter().filter(|&&output| r.source.dtype(output) == DType::F16);
            self.suspects.extend(halves.map(|&output| (output, suspicion)));
        }
        Ok(None)
    }
}

/// Whether every result that depends on an infinite or NaN operand is infinite or NaN, and still in FP16.
fn passes_on_infinities(op: &Op) -> bool {
    matches!(op.class(), Class::View | Class::Movement)
        || matches!(
            op,
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul)
                | Op::Unary(Unary::Neg | Unary::Abs)
                | Op::Reduce { kind: Reduction::Sum | Reduction::Mean, .. }
                | Op::ChannelAffine { .. }
                | Op::MatMul
                | Op::Conv { .. }
                | Op::ConvTranspose { .. }
                | Op::Shape
        )
}

fn can_overflow(op: &Op) -> bool {
    use Activation::{Clip, Gelu, GeluTanh, HardSigmoid, Relu, Sigmoid, Silu, Tanh};
    let is_bounded = matches!(
        op,
        Op::Activation(Relu | Clip { .. } | Sigmoid | Tanh | HardSigmoid { .. } | Silu | Gelu | GeluTanh)
            | Op::Binary(Binary::Min | Binary::Max)
            | Op::Softmax { .. }
            | Op::Where
    );
    !is_bounded && !matches!(op.class(), Class::View | Class::Movement)
}
