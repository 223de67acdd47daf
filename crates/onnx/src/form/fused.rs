//! Forms that stand for several nodes of the IR.

use rustc_hash::FxHashMap;
use umiak_ir::{Binary, DType, Graph, Node, NodeId, Op, Uses, Value};

use super::{Dialect, Form, Operand};
use crate::Target;

/// The nodes that end a pattern, and which nodes still have to be written.
pub struct Fusions {
    forms: FxHashMap<NodeId, Form>,
    is_read: Vec<bool>,
}

impl Fusions {
    pub fn find(graph: &Graph, dialect: Dialect) -> Self {
        let (nodes, finder) = (graph.all_nodes(), Finder { graph, uses: graph.uses(), dialect });
        let mut found = Self { forms: FxHashMap::default(), is_read: vec![false; graph.value_count()] };
        for node in nodes.into_iter().rev() {
            for &output in node.outputs.iter().filter(|&&output| finder.uses.is_result(output)) {
                found.is_read[output.index()] = true;
            }
            if !found.is_needed(node) {
                continue;
            }
            let form = finder.gemm(node).or_else(|| finder.sum(node)).or_else(|| finder.depth_to_space(node));
            let operands = form.as_ref().map_or_else(|| node.inputs.clone(), values_of);
            operands.iter().for_each(|operand| found.is_read[operand.index()] = true);
            found.forms.extend(form.map(|form| (node.id, form)));
        }
        found
    }

    pub fn is_needed(&self, node: &Node) -> bool {
        node.outputs.iter().any(|output| self.is_read[output.index()])
    }

    /// The form that replaces the node's own, if there is one.
    pub fn take(&mut self, node: &Node) -> Option<Form> {
        self.forms.remove(&node.id)
    }
}

fn values_of(form: &Form) -> Vec<Value> {
    let value = |operand: &Operand| if let Operand::Value(value) = operand { Some(*value) } else { None };
    form.operands.iter().filter_map(value).collect()
}

struct Finder<'a> {
    graph: &'a Graph,
    uses: Uses,
    dialect: Dialect,
}

impl Finder<'_> {
    fn sole_producer(&self, value: Value) -> Option<&Node> {
        self.graph.producer(value).filter(|_| self.uses.count(value) == 1)
    }

    /// The product and the bias of a float linear layer.
    fn linear(&self, add: &Node) -> Option<(&Node, Value)> {
        let g = self.graph;
        let (Op::Binary(Binary::Add), &[product, bias]) = (&add.op, &add.inputs[..]) else { return None };
        let matmul = self.sole_producer(product).filter(|node| node.op == Op::MatMul)?;
        let is_bias = g.constant(bias).is_some() && g.rank(bias) == 1 && g.ty(product) == g.ty(add.output());
        let is_float = matches!(g.dtype(product), DType::F16 | DType::F32);
        (is_bias && is_float && g.constant(matmul.inputs[1]).is_some()).then_some((matmul, bias))
    }

    fn gemm(&self, add: &Node) -> Option<Form> {
        let (matmul, bias) = self.linear(add).filter(|_| self.graph.rank(add.output()) == 2)?;
        Some(Form::new("Gemm", &matmul.inputs).operand(bias))
    }

    /// ONNX Runtime turns a residual `Add` before a layer norm into `SkipLayerNormalization`, whose CPU
    /// kernel takes three times as long as the two. It leaves a `Sum` alone, which can take the bias too.
    fn sum(&self, add: &Node) -> Option<Form> {
        let (g, sum) = (self.graph, add.output());
        let (Op::Binary(Binary::Add), &[a, b]) = (&add.op, &add.inputs[..]) else { return None };
        let is_normalised =
            self.uses.readers(sum).iter().any(|&id| matches!(g.node(id).op, Op::LayerNorm { .. }));
        let is_for_cpu = self.dialect.target == Target::OnnxRuntime && g.dtype(sum) == DType::F32;
        (is_for_cpu && is_normalised && g.rank(sum) == 3 && g.rank(a) == 3 && g.rank(b) == 3).then_some(())?;
        let with_bias = |(layer, residual)| {
            let (matmul, bias) = self.linear(self.sole_producer(layer)?)?;
            Some(Form::new("Sum", &[matmul.output(), bias, residual]))
        };
        [(a, b), (b, a)].into_iter().find_map(with_bias).or_else(|| Some(Form::new("Sum", &[a, b])))
    }

    /// A pixel shuffle: `[N, C * k * k, H, W]` to `[N, C, k, k, H, W]`, transposed, to `[N, C, H * k, W * k]`.
    fn depth_to_space(&self, last: &Node) -> Option<Form> {
        let g = self.graph;
        matches!(last.op, Op::Reshape { .. }).then_some(())?;
        let transpose = self.sole_producer(last.inputs[0])?;
        matches!(&transpose.op, Op::Transpose { perm } if perm == &[0, 1, 4, 2, 5, 3]).then_some(())?;
        let first = self.sole_producer(transpose.inputs[0]).filter(|node| node.op.is_view())?;
        let (x, [n, c, k, other_k, h, w]) = (first.inputs[0], g.shape(first.output())) else { return None };
        let shuffles = k == other_k
            && g.shape(x) == [n.clone(), c * k * k, h.clone(), w.clone()]
            && g.shape(last.output()) == [n.clone(), c.clone(), h * k, w * k];
        let block = k
            .extent()
            .filter(|&k| k > 0 && shuffles && self.dialect.opset >= 11 && g.dtype(x) == DType::F32)?;
        Some(Form::new("DepthToSpace", &[x]).with("blocksize", block).with("mode", "CRD"))
    }
}
