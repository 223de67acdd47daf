//! Small graphs that together use every layer kind and every rewrite.

use fastrand::Rng;
use umiak_ir::*;

/// A graph, and inputs for it.
pub struct Sample {
    pub name: &'static str,
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
}

pub struct Maker {
    pub b: Builder,
    inputs: Vec<Tensor>,
    rng: Rng,
}

impl Maker {
    fn random(&mut self, shape: &[usize]) -> Tensor {
        Tensor::new(shape, (0..shape.iter().product()).map(|_| self.rng.f32() * 4.0 - 2.0).collect())
    }

    /// The axes in `dynamic` are unknown to the graph.
    pub fn given(&mut self, tensor: Tensor, dynamic: &[usize]) -> Result<Value> {
        let shape = tensor.shape().iter().enumerate();
        let shape: Vec<_> =
            shape.map(|(axis, &extent)| (!dynamic.contains(&axis)).then_some(extent)).collect();
        let value = self.b.input(&format!("x{}", self.inputs.len()), tensor.dtype(), &shape);
        self.inputs.push(tensor);
        value
    }

    pub fn input(&mut self, shape: &[usize], dynamic: &[usize]) -> Result<Value> {
        let tensor = self.random(shape);
        self.given(tensor, dynamic)
    }

    pub fn weight(&mut self, shape: &[usize]) -> Value {
        let tensor = self.random(shape);
        self.b.tensor(tensor)
    }
}

pub fn sample(name: &'static str, make: impl FnOnce(&mut Maker) -> Result<Vec<Value>>) -> Sample {
    let mut maker = Maker { b: Builder::new(), inputs: Vec::new(), rng: Rng::with_seed(1) };
    maker.b.set_origin(Origin { operator: name.into(), output: name.into(), place: "test".into() });
    for (index, value) in make(&mut maker).expect(name).into_iter().enumerate() {
        maker.b.output(&format!("y{index}"), value);
    }
    Sample { name, graph: maker.b.finish(), inputs: maker.inputs }
}

pub fn all() -> Vec<Sample> {
    vec![
        sample("pointwise", pointwise),
        sample("narrow_types", narrow_types),
        sample("integers", integers),
        sample("halves", halves),
        sample("convolutions", convolutions),
        sample("deconvolutions", deconvolutions),
        sample("images", images),
        sample("norms", norms),
        sample("attention", attention),
        sample("narrow_attention", narrow_attention),
        sample("layout", layout),
        sample("slices", slices),
        sample("indexing", indexing),
        sample("long_sort", long_sort),
        sample("short_sort", short_sort),
        sample("int8", int8),
        sample("branch", branch),
        sample("early_exit", early_exit),
        sample("lstm", lstm),
        sample("detector", detector),
    ]
}

fn pointwise(m: &mut Maker) -> Result<Vec<Value>> {
    use Activation::*;
    let (x, row) = (m.input(&[3, 4], &[0])?, m.input(&[4], &[])?);
    let clips = [Clip { min: -1.0, max: 0.5 }, Clip { min: f32::NEG_INFINITY, max: 0.5 }];
    let shaped = [LeakyRelu { slope: 0.1 }, HardSigmoid { slope: 0.2, offset: 0.4 }, Elu { alpha: 0.7 }];
    let plain = [Relu, Sigmoid, Tanh, HardSwish, Silu, Gelu, GeluTanh, Mish, Softplus, Softsign];
    let activations = clips.into_iter().chain(shaped).chain(plain);
    let mut results = activations.map(|kind| m.b.activation(kind, x)).collect::<Result<Vec<_>>>()?;
    for kind in [Binary::Sub, Binary::FloorDiv, Binary::Mod, Binary::PRelu, Binary::LessEqual] {
        results.extend([m.b.binary(kind, x, row)?, m.b.binary(kind, row, x)?]);
    }
    for kind in [Unary::Reciprocal, Unary::Round, Unary::Expm1, Unary::IsNan, Unary::Atan] {
        results.push(m.b.unary(kind, x)?);
    }
    Ok([results, vec![x, x]].concat())
}

fn narrow_types(m: &mut Maker) -> Result<Vec<Value>> {
    let bytes = m.given(Tensor::vector(&[200u8, 3, 77]), &[0])?;
    let doubles = m.given(Tensor::vector(&[0.5f64, -8.0]), &[0])?;
    let (sum, reversed) = (m.b.add(bytes, bytes)?, m.b.reverse(bytes, &[0])?);
    Ok(vec![sum, m.b.cast(sum, DType::F32)?, m.b.xor(bytes, reversed)?, m.b.mul(doubles, 3.0)?])
}

/// What the layers' documentation allows only for other types.
fn integers(m: &mut Maker) -> Result<Vec<Value>> {
    let x = m.given(Tensor::vector(&[2i64, -1, (1 << 32) + 1, 0]), &[0])?;
    let (is_negative, is_small, depth) = (m.b.less(x, 0)?, m.b.less(x, 1)?, m.b.int(3));
    Ok(vec![m.b.neg(x)?, m.b.equal(is_negative, is_small)?, m.b.op(Op::OneHot(DType::F32), &[x, depth])?])
}

/// Sums that are past the range of float16, though their results are not.
fn halves(m: &mut Maker) -> Result<Vec<Value>> {
    let x = m.given(Tensor::new(&[1, 2, 2], vec![6e4f32, 5e4, 4e4, 6e4]).cast(DType::F16), &[0])?;
    let [zero, one] = [0.0f32, 1.0].map(|number| m.b.tensor(Tensor::vector(&[number; 2]).cast(DType::F16)));
    Ok(vec![
        m.b.op(Op::LayerNorm { axis: 2, epsilon: 1e-3 }, &[x, one, zero])?,
        m.b.op(Op::GroupNorm { groups: 2, epsilon: 1e-3 }, &[x, one, zero])?,
        m.b.op(Op::Softmax { axis: 2 }, &[x])?,
        m.b.reduce(Reduction::Mean, x, &[1, 2], false)?,
    ])
}

fn convolutions(m: &mut Maker) -> Result<Vec<Value>> {
    let (image, line) = (m.input(&[2, 4, 7, 6], &[0, 1, 2, 3])?, m.input(&[2, 4, 9], &[0, 2])?);
    let (kernel, bias, given_bias) = (m.weight(&[6, 2, 3, 2]), m.weight(&[6]), m.input(&[6], &[])?);
    let uneven = Padding::Explicit(vec![(1, 0), (0, 2)]);
    let mut results = Vec::new();
    for (padding, bias) in [(uneven, bias), (Padding::Same, given_bias)] {
        let window = Window { strides: vec![2, 1], padding, ..Window::plain(&[3, 2]) };
        results.push(m.b.op(Op::Conv { window, groups: 2 }, &[image, kernel, bias])?);
    }
    let (kernel, window) = (m.weight(&[3, 4, 2]), Window { dilations: vec![3], ..Window::plain(&[2]) });
    results.push(m.b.op(Op::Conv { window, groups: 1 }, &[line, kernel])?);
    Ok(results)
}

fn deconvolutions(m: &mut Maker) -> Result<Vec<Value>> {
    let operands = [m.input(&[2, 4, 3, 5], &[0, 2, 3])?, m.weight(&[4, 3, 3, 2]), m.weight(&[6])];
    let deconvolution = |dilation: usize| {
        let padding = Padding::Explicit(vec![(1, 1), (0, 0)]);
        let window =
            Window { kernel: vec![3, 2], strides: vec![2, 2], dilations: vec![dilation; 2], padding };
        m.b.op(Op::ConvTranspose { window, groups: 2, output_padding: vec![1, dilation - 1] }, &operands)
    };
    [1, 2].into_iter().map(deconvolution).collect()
}

fn images(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, grid) = (m.input(&[2, 3, 6, 7], &[0, 2, 3])?, m.input(&[2, 4, 2, 2], &[0])?);
    let window =
        Window { strides: vec![2, 2], padding: Padding::Explicit(vec![(1, 1); 2]), ..Window::plain(&[3, 3]) };
    let mut results = Vec::new();
    for kind in
        [PoolKind::Max, PoolKind::Average { count_padding: true }, PoolKind::Average { count_padding: false }]
    {
        for ceil in [false, true] {
            results.push(m.b.op(Op::Pool { kind, window: window.clone(), ceil }, &[x])?);
        }
    }
    for (interpolation, coordinates, target) in [
        (Interpolation::NearestFloor, Coordinates::Asymmetric, Tensor::vector(&[2.0f32, 3.0])),
        (Interpolation::NearestHalfUp, Coordinates::AlignCorners, Tensor::vector(&[4i64, 9])),
        (Interpolation::Linear, Coordinates::HalfPixelOrZero, Tensor::vector(&[1i64, 9])),
        (Interpolation::Linear, Coordinates::HalfPixel, Tensor::vector(&[1.3f32, 0.7])),
        (Interpolation::Cubic, Coordinates::HalfPixel, Tensor::vector(&[1i64, 11])),
    ] {
        let target = m.b.tensor(target);
        results.push(m.b.op(Op::Resize { interpolation, coordinates }, &[x, target])?);
    }
    let sampling = GridSample { nearest: false, border: Border::Reflect, align_corners: true };
    let (scale, bias) = (m.weight(&[3]), m.weight(&[3]));
    results.push(m.b.op(Op::GridSample(sampling), &[x, grid])?);
    results.push(m.b.op(Op::ChannelAffine { axis: 1 }, &[x, scale, bias])?);
    Ok(results)
}

fn norms(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, vector) = (m.input(&[2, 6, 3, 6], &[0])?, m.input(&[5], &[0])?);
    let (operands, epsilon) = ([x, m.weight(&[6]), m.weight(&[6])], 1e-3);
    let mut results = vec![m.b.op(Op::LayerNorm { axis: 3, epsilon }, &operands)?];
    for groups in [1, 2, 6] {
        results.push(m.b.op(Op::GroupNorm { groups, epsilon }, &operands)?);
    }
    results.push(m.b.op(Op::Softmax { axis: 0 }, &[vector])?);
    results.push(m.b.op(Op::CumSum { axis: 1, exclusive: true, reverse: true }, &[x])?);
    results.push(m.b.reduce(Reduction::Mean, x, &[0, 2], false)?);
    Ok(results)
}

fn attention(m: &mut Maker) -> Result<Vec<Value>> {
    let (query, key) = (m.input(&[2, 2, 3, 8], &[0, 2])?, m.input(&[2, 2, 5, 8], &[0, 2])?);
    let (mask, weight) = (m.input(&[2, 1, 1, 5], &[0, 3])?, m.weight(&[8, 4]));
    let attended = m.b.op(Op::Attention { scale: 0.3 }, &[query, key, key, mask])?;
    Ok(vec![m.b.matmul(attended, weight)?])
}

/// The values are narrower than the queries, which the attention layer does not allow.
fn narrow_attention(m: &mut Maker) -> Result<Vec<Value>> {
    let operands =
        [m.input(&[2, 2, 3, 8], &[0])?, m.input(&[2, 2, 5, 8], &[0])?, m.input(&[2, 2, 5, 4], &[0])?];
    Ok(vec![m.b.op(Op::Attention { scale: 0.3 }, &operands)?])
}

fn layout(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, column) = (m.input(&[3, 4, 2], &[0, 1])?, m.input(&[4, 1], &[0, 1])?);
    let (pads, repeats, fill) = (m.b.ints(&[0, 2, 1, 1, -1, 0]), m.b.ints(&[2, 1, 3]), m.weight(&[]));
    let mut results = vec![m.b.op(Op::Tile, &[x, repeats])?, m.b.expand_like(column, x)?];
    for mode in [PadMode::Constant, PadMode::Reflect, PadMode::Edge, PadMode::Wrap] {
        results.push(m.b.op(Op::Pad(mode), &[x, pads, fill])?);
    }
    let (moved, joined) = (m.b.transpose(x, &[2, 0, 1])?, m.b.concat(&[x, x], 1)?);
    results.extend([m.b.reshape(moved, &[2, -1])?, m.b.shape_of(joined)?]);
    Ok([results, m.b.split(joined, 2, &[1, 1])?].concat())
}

fn slices(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, other) = (m.input(&[7, 2], &[0])?, m.input(&[3], &[0])?);
    let length = m.b.extent(other, 0)?;
    let negated = m.b.neg(length)?;
    let bounds = [
        Operand::from(length),
        negated.into(),
        0.into(),
        99.into(),
        (-2).into(),
        i64::MIN.into(),
        i64::MAX.into(),
    ];
    let slice = |_| {
        let [start, end] = [(); 2].map(|()| bounds[m.rng.usize(..bounds.len())]);
        let step = [1, 2, -1, -3][m.rng.usize(..4)];
        let operands = [x, m.b.vector(&[start])?, m.b.vector(&[end])?, m.b.ints(&[step])];
        m.b.op(Op::Slice { axes: vec![0] }, &operands)
    };
    (0..40).map(slice).collect()
}

fn indexing(m: &mut Maker) -> Result<Vec<Value>> {
    let x = m.input(&[3, 4], &[0])?;
    let (indices, updates) =
        (m.given(Tensor::new(&[2, 2], vec![-1, 0, 1, -2]), &[0])?, m.input(&[2, 2], &[0])?);
    let (rows, depth, first_updates) = (m.b.extent(x, 0)?, m.b.int(3), m.b.gather(updates, 0, 1)?);
    Ok(vec![
        m.b.gather(x, indices, 0)?,
        m.b.gather(x, -1, 0)?,
        m.b.gather_elements(x, indices, 1)?,
        m.b.op(Op::GatherNd, &[x, indices])?,
        m.b.op(Op::ScatterElements { axis: 1, combine: Combine::Add }, &[x, indices, updates])?,
        m.b.op(Op::ScatterNd { combine: Combine::Assign }, &[x, indices, first_updates])?,
        m.b.op(Op::OneHot(DType::F32), &[indices, depth])?,
        m.b.op(Op::ArgExtreme { largest: true, axis: 0, keep_axis: false }, &[x])?,
        m.b.iota(rows)?,
    ])
}

/// More than one TopK layer takes, with ties between the rounds.
fn long_sort(m: &mut Maker) -> Result<Vec<Value>> {
    sort(m, 9000)
}

/// The same graph on an input that the first round uses up.
pub fn short_sort(m: &mut Maker) -> Result<Vec<Value>> {
    sort(m, 100)
}

fn sort(m: &mut Maker, length: usize) -> Result<Vec<Value>> {
    let x = m.input(&[length], &[0])?;
    let (tied, length) = (m.b.round(x)?, m.b.extent(x, 0)?);
    let k = m.b.min(length, 10_000)?;
    let (values, places) = m.b.top_k(tied, k, 0, true)?;
    Ok(vec![values, places])
}

fn int8(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, step) = (m.input(&[2, 4, 5, 5], &[0])?, m.b.scalar(DType::F32, 1.0 / 64.0));
    let levels = m.b.op(Op::Quantize { axis: None }, &[x, step])?;
    let x = m.b.op(Op::Dequantize { axis: None }, &[levels, step])?;
    let kernel = m.random(&[2, 4, 3, 3]).cast(DType::I8);
    let stored = [m.b.tensor(kernel), m.b.tensor(Tensor::vector(&[0.5f32, 0.25]))];
    let operands = [x, m.b.op(Op::Dequantize { axis: Some(0) }, &stored)?, m.weight(&[2])];
    Ok(vec![m.b.op(Op::Conv { window: Window::plain(&[3, 3]), groups: 1 }, &operands)?])
}

fn branch(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, flag) = (m.input(&[2, 3], &[0])?, m.given(Tensor::from_bools(&[], [false]), &[])?);
    m.b.branch(flag, |b, taken| Ok(vec![if taken { b.exp(x)? } else { b.neg(x)? }, x]))
}

/// Doubles until the sum passes 50, and collects each step.
pub fn early_exit(m: &mut Maker) -> Result<Vec<Value>> {
    let x = m.input(&[2, 3], &[0])?;
    let (x, limit, always) = (m.b.abs(x)?, m.b.int(20), m.b.scalar(DType::Bool, 1));
    m.b.repeat(Some(limit), always, &[x], |b, _, carried| {
        let doubled = b.mul(carried[0], 2)?;
        let sum = b.reduce_all(Reduction::Sum, doubled)?;
        Ok(LoopStep { condition: b.less(sum, 50)?, carried: vec![doubled], scanned: vec![doubled] })
    })
}

fn lstm(m: &mut Maker) -> Result<Vec<Value>> {
    let (x, lengths) = (m.input(&[5, 2, 4], &[0, 1])?, m.given(Tensor::vector(&[3i64, 5]), &[0])?);
    let batch = m.b.extent(x, 1)?;
    let zeros = m.b.full(DType::F32, &operands![2, batch, 3], 0)?;
    let operands =
        [x, m.weight(&[2, 12, 4]), m.weight(&[2, 12, 3]), m.weight(&[2, 24]), zeros, zeros, lengths];
    m.b.apply(Op::Rnn { cell: Cell::Lstm, direction: Direction::Both }, &operands)
}

pub fn detector(m: &mut Maker) -> Result<Vec<Value>> {
    let (corners, scores) = (m.input(&[2, 30, 2], &[0, 1])?, m.input(&[2, 30], &[0, 1])?);
    let far_corners = m.b.add(corners, 2.0)?;
    let operands = [m.b.concat(&[corners, far_corners], 2)?, m.b.less(-1.0, scores)?];
    let kept = m.b.op(Op::Nms(Nms::above(0.3)), &operands)?;
    Ok(vec![m.b.op(Op::NonZero, &[kept])?])
}
