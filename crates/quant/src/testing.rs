//! Small seeded networks for the tests.

use umiak_ir::{
    Builder, DType, Evaluator, Executor, Graph, Op, Origin, Padding, Result, Tensor, Value, Window,
};

use crate::layer::round_trip;
use crate::weight::Weight;

pub const CHANNELS: usize = 4;

pub struct Net {
    pub b: Builder,
    rng: fastrand::Rng,
}

/// A graph with one input `[?, CHANNELS, 6, 6]`.
pub fn graph_of(make: impl FnOnce(&mut Net, Value) -> Result<Value>) -> Graph {
    let mut net = Net { b: Builder::new(), rng: fastrand::Rng::with_seed(7) };
    let x = net.b.input("x", DType::F32, &[None, Some(CHANNELS), Some(6), Some(6)]).unwrap();
    let y = make(&mut net, x).unwrap();
    net.b.output("y", y);
    net.b.finish()
}

fn uniform(rng: &mut fastrand::Rng, shape: &[usize], bound: f32) -> Tensor {
    Tensor::new(
        shape,
        (0..shape.iter().product()).map(|_| (2.0 * rng.f32() - 1.0) * bound).collect::<Vec<f32>>(),
    )
}

/// Inputs for [`graph_of`], between -2 and 2.
pub fn sample(seed: u64) -> Vec<Tensor> {
    vec![uniform(&mut fastrand::Rng::with_seed(seed), &[2, CHANNELS, 6, 6], 2.0)]
}

impl Net {
    /// Between -0.4 and 0.4.
    pub fn weight(&mut self, shape: &[usize]) -> Tensor {
        uniform(&mut self.rng, shape, 0.4)
    }

    /// A padded 3 by 3 convolution with a bias, which comes from an operator of its own.
    pub fn conv(&mut self, x: Value, weight: Value, groups: usize) -> Result<Value> {
        let output = format!("conv_{}", self.b.node_count());
        self.b.set_origin(Origin { operator: "conv2d".into(), output, place: String::new() });
        let window = Window { padding: Padding::Explicit(vec![(1, 1); 2]), ..Window::plain(&[3, 3]) };
        let bias = self.weight(&[CHANNELS]);
        let bias = self.b.tensor(bias);
        self.b.op(Op::Conv { window, groups }, &[x, weight, bias])
    }

    pub fn float_conv(&mut self, x: Value) -> Result<Value> {
        let weight = self.weight(&[CHANNELS, CHANNELS, 3, 3]);
        let weight = self.b.tensor(weight);
        self.conv(x, weight, 1)
    }

    pub fn quantized_conv(&mut self, x: Value, input_step: f32, groups: usize) -> Result<Value> {
        let weight =
            Weight::rounded(&self.weight(&[CHANNELS, CHANNELS / groups, 3, 3]), 0)?.build(&mut self.b)?;
        let x = round_trip(&mut self.b, x, input_step)?;
        self.conv(x, weight, groups)
    }

    pub fn channel_affine(&mut self, x: Value, scale: [f32; CHANNELS]) -> Result<Value> {
        let operands = [
            x,
            self.b.tensor(Tensor::vector(&scale)),
            self.b.tensor(Tensor::vector(&[0.5f32, -1.0, 0.7, 0.2])),
        ];
        self.b.op(Op::ChannelAffine { axis: 1 }, &operands)
    }
}

/// The operators in order, leaving out those that only dequantize a constant.
pub fn operators(graph: &Graph) -> String {
    let nodes = graph.all_nodes().into_iter().filter(|node| graph.constant(node.inputs[0]).is_none());
    let names: Vec<_> =
        nodes.map(|node| node.op.name().replace("Dequantize", "DQ").replace("Quantize", "Q")).collect();
    names.join(" ")
}

/// The largest difference between the two graphs' results on one sample.
pub fn difference(a: &Graph, b: &Graph) -> f32 {
    let [a, b] = [a, b].map(|graph| Evaluator::new(graph.clone()).run(&sample(1)).unwrap().remove(0));
    assert_eq!(a.shape(), b.shape());
    a.to_f32s().iter().zip(b.to_f32s()).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}
