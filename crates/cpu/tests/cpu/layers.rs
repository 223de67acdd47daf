//! Layers that are large enough to be blocked, chained and shared among threads.

use std::collections::BTreeSet;

use fastrand::Rng;
use umiak_cpu::Cpu;
use umiak_ir::*;
use umiak_random_graphs::{Case, seeds};

use crate::{TOLERANCE, assert_all_pass, check, kernels, noise, runner};

pub struct Network {
    pub b: Builder,
    random: Rng,
    feed: Vec<Tensor>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self { b: Builder::new(), random: Rng::with_seed(seed), feed: Vec::new() }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn given(&mut self, tensor: Tensor) -> Result<Value> {
        let shape: Vec<_> = tensor.shape().iter().map(|&extent| Some(extent)).collect();
        let input = self.b.input(&self.feed.len().to_string(), tensor.dtype(), &shape);
        self.feed.push(tensor);
        input
    }

    fn input(&mut self, shape: &[usize]) -> Result<Value> {
        let tensor = noise(&mut self.random, shape, 1.0);
        self.given(tensor)
    }

    fn weights(&mut self, shape: &[usize], inputs: usize) -> Value {
        self.b.tensor(noise(&mut self.random, shape, (4.0 / inputs as f32).sqrt()))
    }

    /// Extreme levels are frequent, as they are what would saturate.
    fn levels(&mut self, shape: &[usize]) -> Tensor {
        let mut level = |_| [-128, 127, self.random.i8(..)][self.random.usize(..3)];
        Tensor::new(shape, (0..shape.iter().product()).map(&mut level).collect())
    }

    fn dequantized(&mut self, levels: Value, axis: Option<usize>) -> Result<Value> {
        let shape = Vec::from_iter(axis.map(|axis| self.extent(levels, axis)));
        let steps =
            (0..shape.iter().product()).map(|_| 1.0 / f32::from(1u16 << self.random.u8(6..9))).collect();
        let steps = self.b.tensor(Tensor::new(&shape, steps));
        self.b.op(Op::Dequantize { axis }, &[levels, steps])
    }

    fn extent(&self, value: Value, axis: usize) -> usize {
        self.b.known_extent(value, axis).unwrap()
    }

    fn window(&mut self, kernel: usize) -> Window {
        let (stride, dilation) = self.pick(&[(1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (1, 2), (3, 1)]);
        let half = kernel / 2 * dilation;
        let pads = self.pick(&[(half, half), (half, half), (0, 2 * half), (half + 1, half)]);
        let (strides, padding) = (vec![self.pick(&[stride, 1]), stride], Padding::Explicit(vec![pads; 2]));
        Window { strides, dilations: vec![dilation; 2], padding, ..Window::plain(&[kernel; 2]) }
    }

    pub fn convolution(&mut self, x: Value, filters: usize, window: Window, groups: usize) -> Result<Value> {
        let shape = [filters, self.extent(x, 1) / groups, window.kernel[0], window.kernel[1]];
        let (weights, biases) =
            (self.weights(&shape, shape[1..].iter().product()), self.weights(&[filters], 9));
        self.b.op(Op::Conv { window, groups }, &[x, weights, biases])
    }

    fn layer(&mut self, x: Value) -> Result<Value> {
        let (channels, filters) = (self.extent(x, 1), self.pick(&[5, 16, 24, 33, 40, 5, 16, 24, 128]));
        let can_grow = self.extent(x, 2) * self.extent(x, 3) < 8000;
        let y = match self.random.usize(..10) {
            0 | 1 => self.convolution(x, filters, Window::plain(&[1, 1]), 1)?,
            2..=4 => {
                let kernel = self.pick(&[3, 3, 5, 5, 2]);
                let window = self.window(kernel);
                self.convolution(x, channels, window, channels)?
            }
            5 if can_grow => {
                let window = Window { strides: vec![2, 2], ..Window::plain(&[2, 2]) };
                let operands =
                    [x, self.weights(&[channels, filters, 2, 2], channels), self.weights(&[filters], 9)];
                self.b.op(Op::ConvTranspose { window, groups: 1, output_padding: vec![0, 0] }, &operands)?
            }
            6 if can_grow => {
                let interpolation =
                    self.pick(&[Interpolation::NearestFloor, Interpolation::Linear, Interpolation::Cubic]);
                let scales = self.b.tensor(Tensor::vector(&[1.7f32, 2.0]));
                self.b.op(Op::Resize { interpolation, coordinates: Coordinates::HalfPixel }, &[x, scales])?
            }
            7 => {
                let kind = self.pick(&[PoolKind::Max, PoolKind::Average { count_padding: false }]);
                let window = Window {
                    padding: Padding::Explicit(vec![(1, 1); 2]),
                    dilations: vec![1, 1],
                    ..self.window(3)
                };
                self.b.op(Op::Pool { kind, window, ceil: false }, &[x])?
            }
            _ => {
                let window = self.window(3);
                self.convolution(
                    x,
                    filters,
                    window,
                    if channels % 2 + filters % 2 == 0 && can_grow { 2 } else { 1 },
                )?
            }
        };
        let y = if self.b.shape(x) == self.b.shape(y) && self.random.u8(..4) == 0 {
            self.b.add(y, x)?
        } else {
            y
        };
        let activation = self.pick(&[Activation::Relu, Activation::HardSwish, Activation::Silu]);
        let y = self.b.op(Op::Activation(activation), &[y])?;
        if self.random.bool() {
            return Ok(y);
        }
        let gain = self.pick(&[0.75, -1.25]);
        let y = self.b.mul(y, gain)?;
        self.b.add(y, 0.25)
    }

    pub fn finish(mut self, seed: u64, outputs: &[Value]) -> Case {
        outputs.iter().enumerate().for_each(|(index, &output)| self.b.output(&format!("y{index}"), output));
        Case { seed, graph: self.b.finish(), feed: self.feed }
    }
}

fn stack_of_layers(seed: u64) -> Result<Case> {
    let mut net = Network::new(seed);
    let shape =
        [net.pick(&[1, 1, 2, 3]), net.pick(&[3, 16]), net.random.usize(90..260), net.random.usize(30..70)];
    let mut x = net.input(&shape)?;
    for _ in 0..net.random.usize(2..6) {
        x = net.layer(x)?;
    }
    let mean = net.b.op(Op::Reduce { kind: Reduction::Mean, axes: vec![2, 3], keep_axes: true }, &[x])?;
    let outputs = if seed.is_multiple_of(4) { vec![x, mean] } else { vec![x] };
    Ok(net.finish(seed, &outputs))
}

#[test]
fn chains_of_image_layers_agree() -> Result<()> {
    let mut seen = BTreeSet::new();
    for seed in seeds(40) {
        let case = stack_of_layers(seed)?;
        seen.extend(kernels(&runner(&Cpu::DEFAULT, &case.graph, 1)?, &case.feed)?);
        assert_all_pass([case].into_iter(), TOLERANCE);
    }
    for kernel in ["product", "depthwise", "winograd 4x4", "resample", "transposed product"] {
        assert!(seen.contains(&format!("{kernel}, chained")), "no {kernel} was chained: {seen:?}");
    }
    assert!(!seen.contains("evaluator"));
    Ok(())
}

#[test]
fn deep_convolutions_of_small_images_agree() -> Result<()> {
    let mut seen = BTreeSet::new();
    for (seed, (images, side)) in (0..).zip([(1, 2), (1, 6), (2, 5), (1, 13), (5, 7)]) {
        let mut net = Network::new(seed);
        let x = net.input(&[images, side, side, 270])?;
        let x = net.b.transpose(x, &[0, 3, 1, 2])?;
        let window = Window { padding: Padding::Explicit(vec![(1, 1); 2]), ..Window::plain(&[3, 3]) };
        let y = net.convolution(x, 130, window, 1)?;
        let case = net.finish(seed, &[y]);
        seen.extend(kernels(&runner(&Cpu::DEFAULT, &case.graph, 1)?, &case.feed)?);
        check(&case, TOLERANCE)?;
    }
    assert!(seen.contains("product") && seen.contains("winograd 2x2"), "{seen:?}");
    Ok(())
}

#[test]
fn winograd_takes_wide_and_dilated_windows() -> Result<()> {
    for (seed, (kernel, dilations)) in (0..).zip([(3, [2, 2]), (3, [3, 1]), (5, [1, 1]), (5, [2, 3])]) {
        let mut net = Network::new(seed);
        let x = net.input(&[2, 36, 47, 35])?;
        let padding = Padding::Explicit(dilations.map(|dilation| (kernel / 2 * dilation, 1)).into());
        let window = Window { dilations: dilations.into(), padding, ..Window::plain(&[kernel; 2]) };
        let y = net.convolution(x, 44, window, 1)?;
        let case = net.finish(seed, &[y]);
        assert!(kernels(&runner(&Cpu::DEFAULT, &case.graph, 1)?, &case.feed)?[0].starts_with("winograd"));
        check(&case, TOLERANCE)?;
    }
    Ok(())
}

#[test]
fn spaced_out_pixels_agree() -> Result<()> {
    for (seed, height) in [(0, 5), (1, 90)] {
        let mut net = Network::new(seed);
        let x = net.input(&[2, 8, height, 12])?;
        let wide = net.convolution(x, 256, Window::plain(&[1, 1]), 1)?;
        let y =
            net.convolution(wide, 256, Window { padding: Padding::Same, ..Window::plain(&[3, 3]) }, 256)?;
        let y = if seed == 0 { net.b.add(y, wide)? } else { y };
        check(&net.finish(seed, &[y]), TOLERANCE)?;
    }
    Ok(())
}

#[test]
fn pads_norms_and_samples_of_channels_last_images_agree() -> Result<()> {
    for (seed, mode) in (0..).zip([PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap]) {
        let mut net = Network::new(seed);
        let x = net.input(&[2, 3, 19, 23])?;
        let x = net.convolution(x, 20, Window::plain(&[1, 1]), 1)?;
        let operands = [x, net.b.ints(&[0, 0, 2, 0, 0, 1, 3, 4]), net.b.tensor(Tensor::scalar(0.5f32))];
        let padded = net.b.op(Op::Pad(mode), &operands)?;
        let operands = [x, net.weights(&[20], 1), net.weights(&[20], 1)];
        let normalised =
            net.b.op(Op::GroupNorm { groups: [1, 4, 5, 20][seed as usize], epsilon: 1e-5 }, &operands)?;
        let grid = net.weights(&[2, 9, 7, 2], 2);
        let border = if seed % 3 == 0 { Border::Zeros } else { Border::Edge };
        let settings = GridSample { nearest: seed == 3, border, align_corners: seed % 2 == 0 };
        let sampled = net.b.op(Op::GridSample(settings), &[x, grid])?;
        let whole = net.b.op(Op::Unary(Unary::Round), &[x])?;
        let peaks =
            net.b.op(Op::ArgExtreme { largest: true, axis: seed as usize, keep_axis: false }, &[whole])?;
        let case = net.finish(seed, &[padded, normalised, sampled, peaks]);
        assert!(!kernels(&runner(&Cpu::DEFAULT, &case.graph, 1)?, &case.feed)?.contains(&"evaluator".into()));
        check(&case, TOLERANCE)?;
    }
    Ok(())
}

#[test]
fn long_products_and_attention_agree() -> Result<()> {
    for seed in seeds(12) {
        let mut net = Network::new(seed);
        let (rows, depth, columns) =
            (net.pick(&[1, 7, 110]), net.pick(&[3, 300, 601]), net.pick(&[9, 70, 650]));
        let x = net.input(&[2, rows, depth])?;
        let (constant, computed) = (net.weights(&[depth, columns], depth), net.input(&[2, depth, columns])?);
        let (first, second) = (net.b.op(Op::MatMul, &[x, constant])?, net.b.op(Op::MatMul, &[x, computed])?);
        let scores = net.b.op(Op::Softmax { axis: 2 }, &[first])?;
        let mut operands = Vec::new();
        for shape in [[2, 3, rows, 15], [2, 3, columns, 15], [2, 3, columns, 20], [2, 1, 1, columns]] {
            operands.push(net.input(&shape)?);
        }
        let attended = net.b.op(Op::Attention { scale: 0.5 }, &operands[..3 + seed as usize % 2])?;
        check(&net.finish(seed, &[first, second, scores, attended]), TOLERANCE)?;
    }
    Ok(())
}

#[test]
fn long_sequences_agree() -> Result<()> {
    for (seed, cell) in (0..).zip([Cell::Lstm, Cell::Gru, Cell::Tanh, Cell::Relu]) {
        let (mut net, units) = (Network::new(seed), 21);
        let gates = cell.gates() * units;
        let mut operands = vec![net.input(&[70, 3, 10])?];
        operands.extend(
            [&[2, gates, 10][..], &[2, gates, units], &[2, 2 * gates]].map(|shape| net.weights(shape, 200)),
        );
        for _ in 0..cell.states() {
            operands.push(net.input(&[2, 3, units])?);
        }
        operands.push(net.given(Tensor::vector(&[70i32, 0, 41]))?);
        let results = net.b.apply(Op::Rnn { cell, direction: Direction::Both }, &operands)?;
        let case = net.finish(seed, &results);
        assert!(kernels(&runner(&Cpu::DEFAULT, &case.graph, 1)?, &case.feed)?.contains(&"recurrent".into()));
        check(&case, TOLERANCE)?;
    }
    Ok(())
}

/// The steps are powers of two and the sums fit a float, so even the levels of the results must be equal.
#[test]
fn integer_layers_are_exact() -> Result<()> {
    let mut seen = BTreeSet::new();
    for seed in seeds(40) {
        let mut net = Network::new(seed);
        let (channels, filters, kernel) =
            (net.pick(&[3, 8, 24, 104]), net.pick(&[8, 20, 72]), net.pick(&[1, 3]));
        let image = net.levels(&[2, channels, 11, 19]);
        let image = net.given(image)?;
        let x = net.dequantized(image, None)?;
        let (shape, axis, op) = match seed % 4 {
            0 => (vec![channels, 1, 3, 3], 0, Op::Conv { window: net.window(3), groups: channels }),
            1 => (vec![channels, filters], 1, Op::MatMul),
            _ => {
                let groups = if channels % 2 == 0 { net.pick(&[1, 2]) } else { 1 };
                (
                    vec![filters, channels / groups, kernel, kernel],
                    0,
                    Op::Conv { window: net.window(kernel), groups },
                )
            }
        };
        let x = if op == Op::MatMul {
            let image = net.b.transpose(image, &[0, 2, 3, 1])?;
            net.dequantized(image, None)?
        } else {
            x
        };
        let weights = net.levels(&shape);
        let weights = net.b.tensor(weights);
        let weights = net.dequantized(weights, Some(axis))?;
        let mut y = net.b.op(op, &[x, weights])?;
        if net.random.bool() {
            let step = net.b.tensor(Tensor::scalar(0.125f32));
            y = net.b.op(Op::Quantize { axis: None }, &[y, step])?;
        }
        let case = net.finish(seed, &[y]);
        seen.extend(kernels(&runner(&Cpu::DEFAULT, &case.graph, 1)?, &case.feed)?);
        assert_all_pass([case].into_iter(), 0.0);
    }
    assert!(seen.contains("int8 product") && !seen.contains("evaluator"), "{seen:?}");
    Ok(())
}
