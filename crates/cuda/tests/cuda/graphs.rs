//! Small graphs with seeded weights, which between them reach every kernel.

use umiak_ir::*;
use umiak_passes::{HalfFormat, HalfOptions};

/// A graph in the making, and random inputs for it.
pub struct Sketch {
    pub b: Builder,
    pub inputs: Vec<Tensor>,
    random: fastrand::Rng,
}

pub struct Example {
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
}

impl Example {
    pub fn new(draw: impl FnOnce(&mut Sketch) -> Result<()>) -> Self {
        let mut sketch =
            Sketch { b: Builder::new(), inputs: Vec::new(), random: fastrand::Rng::with_seed(7) };
        draw(&mut sketch).unwrap();
        Self { graph: sketch.b.finish(), inputs: sketch.inputs }
    }

    pub fn in_half(self) -> Self {
        Self { graph: umiak_passes::to_half(&self.graph, &Default::default()).unwrap(), ..self }
    }

    pub fn in_bf16(self) -> Self {
        let options = HalfOptions { format: HalfFormat::Bf16, ..HalfOptions::default() };
        Self { graph: umiak_passes::to_half(&self.graph, &options).unwrap(), ..self }
    }

    pub fn shapes(&self) -> Vec<Vec<usize>> {
        self.inputs.iter().map(|input| input.shape().to_vec()).collect()
    }
}

pub fn window(kernel: usize, stride: usize, dilation: usize, pad: usize) -> Window {
    let padding = Padding::Explicit(vec![(pad, pad); 2]);
    Window { kernel: vec![kernel; 2], strides: vec![stride; 2], dilations: vec![dilation; 2], padding }
}

impl Sketch {
    pub fn numbers(&mut self, shape: &[usize], bound: f32) -> Tensor {
        let count = shape.iter().product();
        Tensor::new(shape, (0..count).map(|_| (self.random.f32() * 2.0 - 1.0) * bound).collect())
    }

    pub fn given(&mut self, tensor: Tensor) -> Result<Value> {
        let value = self.b.typed_input(&format!("input{}", self.inputs.len()), Type::of(&tensor));
        self.inputs.push(tensor);
        value
    }

    pub fn input(&mut self, shape: &[usize]) -> Result<Value> {
        let tensor = self.numbers(shape, 1.0);
        self.given(tensor)
    }

    pub fn indices(&mut self, shape: &[usize], extent: usize) -> Result<Value> {
        let tensor = self.numbers(shape, extent as f32 - 0.01).cast(DType::I64);
        self.given(tensor)
    }

    /// An image `[N, C, H, W]` that is stored with its channels last, as it is inside a network.
    pub fn image(&mut self, [n, c, h, w]: [usize; 4]) -> Result<Value> {
        let stored = self.input(&[n, h, w, c])?;
        self.b.transpose(stored, &[0, 3, 1, 2])
    }

    pub fn weight(&mut self, shape: &[usize], fan_in: usize) -> Value {
        let tensor = self.numbers(shape, (3.0 / fan_in as f32).sqrt());
        self.b.tensor(tensor)
    }

    pub fn output(&mut self, name: &str, value: Value) {
        self.b.output(name, value);
    }

    pub fn image_output(&mut self, name: &str, image: Value) -> Result<()> {
        let stored = self.b.transpose(image, &[0, 2, 3, 1])?;
        self.output(name, stored);
        Ok(())
    }

    pub fn conv(&mut self, x: Value, filters: usize, window: Window, groups: usize) -> Result<Value> {
        let shape = [&[filters, self.b.known_extent(x, 1).unwrap() / groups], &window.kernel[..]].concat();
        let (weight, bias) = (self.weight(&shape, shape[1..].iter().product()), self.weight(&[filters], 10));
        self.b.op(Op::Conv { window, groups }, &[x, weight, bias])
    }

    pub fn linear(&mut self, x: Value, width: usize) -> Result<Value> {
        let depth = self.b.known_extent(x, self.b.rank(x) - 1).unwrap();
        let (weight, bias) = (self.weight(&[depth, width], depth), self.weight(&[width], 10));
        let product = self.b.op(Op::MatMul, &[x, weight])?;
        self.b.add(product, bias)
    }

    pub fn quantized(&mut self, x: Value, step: f32) -> Result<Value> {
        let step = self.b.scalar(DType::F32, step);
        let levels = self.b.op(Op::Quantize { axis: None }, &[x, step])?;
        self.b.op(Op::Dequantize { axis: None }, &[levels, step])
    }

    pub fn int8_conv(&mut self, x: Value, filters: usize, window: Window, groups: usize) -> Result<Value> {
        let shape = [&[filters, self.b.known_extent(x, 1).unwrap() / groups], &window.kernel[..]].concat();
        let step = (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt() / 127.0;
        let steps: Vec<_> = (0..filters).map(|_| step * (0.5 + self.random.f32())).collect();
        let levels = self.numbers(&shape, 127.0).cast(DType::I8);
        let operands = [self.b.tensor(levels), self.b.tensor(Tensor::vector(&steps))];
        let (weight, bias) =
            (self.b.op(Op::Dequantize { axis: Some(0) }, &operands)?, self.weight(&[filters], 10));
        self.b.op(Op::Conv { window, groups }, &[x, weight, bias])
    }

    pub fn residual_block(&mut self, x: Value) -> Result<Value> {
        let channels = self.b.known_extent(x, 1).unwrap();
        let inner = self.conv(x, channels, window(3, 1, 1, 1), 1)?;
        let inner = self.b.activation(Activation::Relu, inner)?;
        let outer = self.conv(inner, channels, window(1, 1, 1, 0), 1)?;
        let sum = self.b.add(outer, x)?;
        self.b.activation(Activation::Relu, sum)
    }

    /// `x` is `[batch, tokens, heads * size]`.
    pub fn self_attention(&mut self, x: Value, heads: usize, mask: Option<Value>) -> Result<Value> {
        let shape = self.b.ty(x).fixed_shape().unwrap();
        let mut operands = Vec::new();
        for _ in 0..3 {
            let projected = self.linear(x, shape[2])?;
            let split = self.b.reshape(projected, &[shape[0] as i64, shape[1] as i64, heads as i64, -1])?;
            operands.push(self.b.transpose(split, &[0, 2, 1, 3])?);
        }
        operands.extend(mask);
        let attended = self.b.op(Op::Attention { scale: 0.5 }, &operands)?;
        let by_token = self.b.transpose(attended, &[0, 2, 1, 3])?;
        self.b.reshape_like(by_token, x)
    }
}

/// Name, input, filters, window and groups.
type Layer = (&'static str, [usize; 4], usize, Window, usize);

fn layers() -> Vec<Layer> {
    vec![
        ("many tiles", [9, 64, 70, 66], 64, window(3, 1, 1, 1), 1),
        ("deep", [1, 256, 7, 7], 288, window(3, 2, 1, 1), 1),
        ("ragged", [3, 18, 21, 17], 42, window(3, 1, 2, 1), 1),
        ("first layer", [2, 3, 37, 45], 32, window(7, 2, 1, 3), 1),
        ("pointwise", [4, 96, 33, 31], 520, window(1, 1, 1, 0), 1),
        ("grouped", [2, 64, 9, 11], 48, window(3, 1, 1, 1), 2),
        ("strided groups", [3, 128, 19, 21], 128, window(3, 2, 1, 1), 32),
        ("large window", [1, 48, 30, 41], 24, window(9, 1, 1, 4), 1),
        ("many slabs", [2, 160, 17, 9], 96, window(3, 1, 1, 1), 1),
        ("groups of five vectors", [2, 160, 9, 11], 160, window(3, 1, 1, 1), 4),
        ("small groups", [2, 64, 9, 11], 64, window(3, 1, 1, 1), 16),
        ("odd groups", [2, 15, 9, 11], 10, window(3, 1, 1, 1), 5),
        ("depthwise", [2, 48, 19, 22], 48, window(3, 2, 1, 1), 48),
        ("wide depthwise", [2, 32, 11, 13], 32, window(5, 1, 1, 2), 32),
    ]
}

pub fn convolutions() -> Example {
    Example::new(|s| {
        for (name, shape, filters, window, groups) in layers() {
            let x = s.image(shape)?;
            let y = s.conv(x, filters, window, groups)?;
            let residual = s.image(s.b.ty(y).fixed_shape().unwrap().try_into().unwrap())?;
            let sum = s.b.add(y, residual)?;
            let y = s.b.activation(Activation::HardSwish, sum)?;
            s.image_output(name, y)?;
        }
        Ok(())
    })
}

/// Its outputs are int8 levels.
pub fn int8_convolutions() -> Example {
    Example::new(|s| {
        for (name, shape, filters, window, groups) in layers() {
            let x = s.image(shape)?;
            let x = s.quantized(x, 1.0 / 128.0)?;
            let y = s.int8_conv(x, filters, window, groups)?;
            let step = s.b.scalar(DType::F32, 0.02);
            let levels = s.b.op(Op::Quantize { axis: None }, &[y, step])?;
            s.image_output(name, levels)?;
        }
        Ok(())
    })
}

pub fn transformers() -> Example {
    Example::new(|s| {
        for (name, shape, heads) in [("aligned heads", [2, 150, 128], 2), ("odd heads", [3, 41, 120], 8)] {
            let (x, mask) =
                (s.input(&shape)?, s.input(&[shape[0], 1, if heads == 2 { 1 } else { shape[1] }, shape[1]])?);
            let attended = s.self_attention(x, heads, Some(mask))?;
            let sum = s.b.add(attended, x)?;
            let (scale, bias) = (s.weight(&shape[2..], 3), s.weight(&shape[2..], 3));
            let normalized = s.b.op(Op::LayerNorm { axis: 2, epsilon: 1e-5 }, &[sum, scale, bias])?;
            s.output(name, normalized);
        }
        let (a, b) = (s.input(&[2, 3, 37, 50])?, s.input(&[3, 50, 21])?);
        let product = s.b.op(Op::MatMul, &[a, b])?;
        let activated = s.b.activation(Activation::Gelu, product)?;
        s.output("batched product", activated);
        Ok(())
    })
}

pub fn reductions() -> Example {
    Example::new(|s| {
        let (image, long_rows) = (s.image([2, 24, 90, 70])?, s.input(&[3, 40_001])?);
        let (scale, bias, k) = (s.weight(&[24], 3), s.weight(&[24], 3), s.b.int(300));
        let cases = [
            (Op::Reduce { kind: Reduction::Mean, axes: vec![2, 3], keep_axes: true }, vec![image]),
            (Op::Reduce { kind: Reduction::Max, axes: vec![1], keep_axes: false }, vec![image]),
            (Op::Reduce { kind: Reduction::Sum, axes: vec![1], keep_axes: false }, vec![long_rows]),
            (Op::Reduce { kind: Reduction::Sum, axes: vec![0], keep_axes: false }, vec![image]),
            (Op::Reduce { kind: Reduction::Min, axes: vec![0, 2], keep_axes: true }, vec![image]),
            (Op::ArgExtreme { largest: false, axis: 2, keep_axis: true }, vec![image]),
            (Op::ArgExtreme { largest: true, axis: 1, keep_axis: false }, vec![long_rows]),
            (Op::Softmax { axis: 1 }, vec![long_rows]),
            (Op::LogSoftmax { axis: 2 }, vec![image]),
            (Op::GroupNorm { groups: 3, epsilon: 1e-5 }, vec![image, scale, bias]),
            (Op::CumSum { axis: 3, exclusive: true, reverse: true }, vec![image]),
            (Op::TopK { axis: 1, largest: true }, vec![long_rows, k]),
        ];
        apply_each(s, cases)
    })
}

/// Extents that are computed with, and decide slices, ranges and pads.
pub fn shapes_as_data() -> Example {
    Example::new(|s| {
        let x = s.b.input("x", DType::F32, &[None, None])?;
        let numbers = s.numbers(&[5, 12], 1.0);
        s.inputs.push(numbers);
        let (shape, rows, cols) = (s.b.op(Op::Shape, &[x])?, s.b.extent(x, 0)?, s.b.extent(x, 1)?);
        let (zero, one) = (s.b.int(0), s.b.int(1));
        let (pairs, positions) = (s.input(&[3, 2])?, s.b.op(Op::Range, &[zero, cols, one])?);
        let (shape, count) = (s.b.cast(shape, DType::F32)?, s.b.cast(rows, DType::F32)?);
        let (table, last_row) = (s.weight(&[64, 8], 8), s.b.sub(rows, one)?);
        let results = [
            s.b.mul(pairs, shape)?,
            s.b.div(x, count)?,
            s.b.op(Op::Gather { axis: 0 }, &[table, positions])?,
            s.b.op(Op::Gather { axis: 0 }, &[x, last_row])?,
            s.b.mul(positions, rows)?,
            shape,
        ];
        results.into_iter().for_each(|result| s.output("result", result));
        Ok(())
    })
}

/// Three layers in FP16, each of which adds up 72 numbers. The last one's sigmoid would hide an infinity.
pub fn hidden_overflow() -> Example {
    let example = Example::new(|s| {
        let mut y = s.input(&[64, 72])?;
        let ones = s.b.tensor(Tensor::new(&[72, 72], vec![1f32; 72 * 72]));
        let layers =
            [("first", Activation::HardSwish), ("second", Activation::Silu), ("third", Activation::Sigmoid)];
        for (operator, activation) in layers {
            s.b.set_origin(Origin { operator: operator.into(), ..Origin::default() });
            y = s.b.op(Op::MatMul, &[y, ones])?;
            y = s.b.activation(activation, y)?;
        }
        s.output("y", y);
        Ok(())
    });
    example.in_half()
}

pub fn sampling_and_indexing() -> Example {
    Example::new(|s| {
        let (x, grid, offsets) =
            (s.image([2, 16, 9, 11])?, s.input(&[2, 5, 6, 2])?, s.input(&[2, 18, 9, 11])?);
        let (sizes, pads, zero) =
            (s.b.ints(&[14, 20]), s.b.ints(&[0, 0, 2, 3, 0, 0, 1, -2]), s.b.scalar(DType::F32, 0.0));
        let (square, patches) = (s.weight(&[16, 16, 3, 3], 144), s.weight(&[16, 3, 2, 2], 16));
        let (table, rows, updates) = (s.input(&[10, 8])?, s.indices(&[30, 1], 10)?, s.input(&[30, 8])?);
        let corners = s.numbers(&[1, 40, 4], 9.0);
        let (boxes, candidates) =
            (s.given(corners)?, s.given(Tensor::from_bools(&[1, 40], (0..40).map(|i| i % 7 > 0)))?);
        // Few distinct corners make many boxes empty.
        let coarse = s.b.div(boxes, 8)?;
        let coarse = s.b.floor(coarse)?;
        let (rois, images) = (s.b.squeeze(boxes, &[0])?, s.b.ints(&[1; 40]));
        let sequence = [
            s.input(&[6, 3, 10])?,
            s.weight(&[2, 32, 10], 10),
            s.weight(&[2, 32, 8], 8),
            s.weight(&[2, 64], 8),
        ];
        let states = [s.input(&[2, 3, 8])?, s.input(&[2, 3, 8])?, s.given(Tensor::vector(&[6, 2, 4]))?];
        let transposed = |window| Op::ConvTranspose { window, groups: 1, output_padding: vec![0, 0] };
        let cases = [
            (Op::Pool { kind: PoolKind::Max, window: window(3, 2, 1, 1), ceil: false }, vec![x]),
            (
                Op::Pool {
                    kind: PoolKind::Average { count_padding: true },
                    window: window(3, 2, 1, 1),
                    ceil: true,
                },
                vec![x],
            ),
            (Op::AdaptivePool { kind: PoolKind::MaxIndex, size: vec![4, 3] }, vec![x]),
            (
                Op::Resize { interpolation: Interpolation::Cubic, coordinates: Coordinates::HalfPixel },
                vec![x, sizes],
            ),
            (
                Op::GridSample(GridSample { nearest: false, border: Border::Reflect, align_corners: false }),
                vec![x, grid],
            ),
            (
                Op::RoiAlign(RoiAlign { size: [2, 3], spatial_scale: 1.0, samples: 2, aligned: false }),
                vec![x, rois, images],
            ),
            (
                Op::DeformConv { window: window(3, 1, 1, 1), groups: 1, offset_groups: 1 },
                vec![x, square, offsets],
            ),
            (transposed(window(2, 2, 1, 0)), vec![x, patches]),
            (transposed(window(3, 2, 1, 1)), vec![x, square]),
            (transposed(window(3, 2, 2, 1)), vec![x, square]),
            (Op::Pad(PadMode::Reflect), vec![x, pads, zero]),
            (Op::Concat { axis: 1 }, vec![offsets, x, offsets]),
            (Op::GatherNd, vec![table, rows]),
            (Op::ScatterNd { combine: Combine::Assign }, vec![table, rows, updates]),
            (Op::ScatterNd { combine: Combine::Add }, vec![table, rows, updates]),
            (Op::OneHot(DType::F32), vec![rows, s.b.int(7)]),
            (Op::Nms(Nms::above(0.1)), vec![boxes, candidates]),
            (Op::Nms(Nms::above(0.2)), vec![coarse, candidates]),
            (Op::Nms(Nms { empty_boxes_overlap: true, ..Nms::above(0.2) }), vec![coarse, candidates]),
            (Op::Rnn { cell: Cell::Lstm, direction: Direction::Both }, [&sequence[..], &states].concat()),
        ];
        apply_each(s, cases)
    })
}

fn apply_each(s: &mut Sketch, cases: impl IntoIterator<Item = (Op, Vec<Value>)>) -> Result<()> {
    for (op, operands) in cases {
        let name = format!("{op:?}");
        s.b.apply(op, &operands)?.into_iter().for_each(|result| s.output(&name, result));
    }
    Ok(())
}
