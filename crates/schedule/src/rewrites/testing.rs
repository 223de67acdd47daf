//! Small networks with seeded weights, for the tests of the rewrites.

use umiak_ir::{
    Builder, DType, Evaluator, Executor, Graph, LoopStep, Op, Padding, Result, Tensor, Value, Window,
};

pub struct Network {
    pub b: Builder,
    pub random: fastrand::Rng,
}

fn numbers(random: &mut fastrand::Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| 2.0 * random.f32() - 1.0).collect())
}

impl Network {
    pub fn numbers(&mut self, shape: &[usize]) -> Value {
        self.b.tensor(numbers(&mut self.random, shape))
    }

    /// A square convolution that keeps the image's size.
    pub fn conv(&mut self, x: Value, filters: usize, kernel: usize, groups: usize) -> Result<Value> {
        let channels = self.b.known_extent(x, 1).unwrap();
        let operands =
            [x, self.numbers(&[filters, channels / groups, kernel, kernel]), self.numbers(&[filters])];
        let padding = Padding::Explicit(vec![(kernel / 2, kernel / 2); 2]);
        self.b.op(Op::Conv { window: Window { padding, ..Window::plain(&[kernel; 2]) }, groups }, &operands)
    }
}

/// A graph with one input, whose `None` axes are dynamic, and one output.
pub fn network(
    shape: &[Option<usize>],
    body: impl FnOnce(&mut Network, Value) -> Result<Value>,
) -> Result<Graph> {
    let mut network = Network { b: Builder::new(), random: fastrand::Rng::with_seed(5) };
    let x = network.b.input("x", DType::F32, shape)?;
    let y = body(&mut network, x)?;
    network.b.output("y", y);
    Ok(network.b.finish())
}

pub fn image_network(
    channels: usize,
    body: impl FnOnce(&mut Network, Value) -> Result<Value>,
) -> Result<Graph> {
    network(&[None, Some(channels), None, None], body)
}

/// The results of two iterations of a loop, stacked.
pub fn repeated(b: &mut Builder, body: impl Fn(&mut Builder) -> Result<Value>) -> Result<Value> {
    let (limit, condition) = (b.scalar(DType::I64, 2), b.scalar(DType::Bool, 1));
    let step = |b: &mut Builder| Ok(LoopStep { condition, carried: Vec::new(), scanned: vec![body(b)?] });
    Ok(b.repeat(Some(limit), condition, &[], |b, _, _| step(b))?[0])
}

/// The second extent of the result of each operator of this name.
pub fn channels_of(graph: &Graph, name: &str) -> Vec<usize> {
    let nodes = graph.all_nodes().into_iter().filter(|node| node.op.name() == name);
    nodes.filter_map(|node| graph.known_extent(node.output(), 1)).collect()
}

/// Compares the two at several sizes of the dynamic axes.
pub fn assert_same_results(before: &Graph, after: &Graph) -> Result<()> {
    after.verify()?;
    for sizes in [[1, 1, 1, 1], [2, 3, 4, 3]] {
        let dims = before.shape(before.inputs()[0].value).iter().zip(sizes);
        let shape = Vec::from_iter(dims.map(|(dim, size)| dim.extent().unwrap_or(size)));
        let input = [numbers(&mut fastrand::Rng::with_seed(6), &shape)];
        let expected = Evaluator::new(before.clone()).run(&input)?.remove(0);
        let found = Evaluator::new(after.clone()).run(&input)?.remove(0);
        assert_eq!(found.shape(), expected.shape());
        let allowed = 1e-4 * expected.to_f32s().iter().fold(0f32, |largest, x| largest.max(x.abs()));
        let mut pairs = found.to_f32s().into_iter().zip(expected.to_f32s());
        assert!(pairs.all(|(a, b)| (a - b).abs() <= allowed), "\n{before}differs from\n{after}");
    }
    Ok(())
}
