//! Whatever type inference accepts, a kernel must compute or refuse: never panic.

use fastrand::Rng;
use umiak_ir::*;

const EXTREMES: [f64; 6] = [f64::NAN, f64::INFINITY, -1e30, 1e19, -1e19, 1e16];

struct Draw {
    rng: Rng,
    /// The few extents of one case, which makes operands likely to fit each other.
    extents: [usize; 2],
}

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let is_extreme = self.rng.u8(..4) == 0;
        let value =
            |_| if is_extreme && self.rng.bool() { self.pick(&EXTREMES) } else { self.rng.i8(-2..4).into() };
        let values: Vec<f64> = (0..shape.iter().product()).map(value).collect();
        Tensor::new(shape, values).cast(dtype)
    }

    /// Operands from a pattern such as `f4 i1`: a letter for the type, then the rank, or `*` for any.
    fn operands(&mut self, pattern: &str) -> Vec<Tensor> {
        let float = self.pick(&[DType::F16, DType::BF16, DType::F32, DType::F64]);
        let any = self.pick(&[DType::Bool, DType::U8, DType::I32, DType::I64, DType::F32]);
        let operand = |word: &str| {
            let dtype = match &word[..1] {
                "f" => float,
                "i" => DType::I64,
                "b" => DType::Bool,
                "q" => DType::I8,
                _ => any,
            };
            let rank = word[1..].parse().unwrap_or_else(|_| self.rng.usize(..4));
            let choices = [self.extents[0], self.extents[1], self.extents[1]];
            let shape: Vec<_> = (0..rank).map(|_| self.pick(&choices)).collect();
            self.tensor(dtype, &shape)
        };
        pattern.split(' ').map(operand).collect()
    }

    fn window(&mut self) -> Window {
        let kernel = [self.extents[1].max(1); 2];
        let pads = Padding::Explicit(vec![(self.rng.usize(..4), self.rng.usize(..4)); 2]);
        let padding = if self.rng.u8(..4) == 0 { Padding::Same } else { pads };
        Window { strides: vec![self.rng.usize(1..4); 2], padding, ..Window::plain(&kernel) }
    }

    fn case(&mut self) -> (Op, &'static str) {
        let (axis, flag, groups) = (self.rng.usize(..3), self.rng.bool(), self.rng.usize(1..3));
        let kind = self.pick(&[PoolKind::Max, PoolKind::MaxIndex, PoolKind::Average { count_padding: flag }]);
        let binary =
            self.pick(&[Binary::Div, Binary::FloorDiv, Binary::Mod, Binary::Pow, Binary::Xor, Binary::Less]);
        let reduction = self.pick(&[Reduction::Mean, Reduction::Max, Reduction::Prod]);
        let interpolation =
            self.pick(&[Interpolation::NearestHalfUp, Interpolation::Linear, Interpolation::Cubic]);
        let coordinates = self.pick(&[Coordinates::HalfPixel, Coordinates::AlignCorners]);
        let border = self.pick(&[Border::Zeros, Border::Edge, Border::Reflect]);
        let cases = [
            (Op::Binary(binary), "a* a*"),
            (Op::Where, "b* a* a*"),
            (Op::ChannelAffine { axis }, "f* f1 f1"),
            (Op::Reduce { kind: reduction, axes: vec![axis], keep_axes: flag }, "a*"),
            (Op::ArgExtreme { largest: flag, axis, keep_axis: flag }, "a*"),
            (Op::CumSum { axis, exclusive: flag, reverse: flag }, "a*"),
            (Op::TopK { axis, largest: flag }, "a* i0"),
            (Op::Softmax { axis }, "f*"),
            (Op::LayerNorm { axis, epsilon: 0.0 }, "f* f* f*"),
            (Op::GroupNorm { groups, epsilon: 0.0 }, "f* f1 f1"),
            (Op::Reshape { zero_copies: flag }, "a* i1"),
            (Op::Expand, "a* i1"),
            (Op::Tile, "a* i1"),
            (Op::Concat { axis }, "a* a*"),
            (Op::Split { axis }, "a* i1"),
            (Op::Slice { axes: vec![axis] }, "a* i1 i1 i1"),
            (Op::Pad(self.pick(&[PadMode::Constant, PadMode::Reflect, PadMode::Wrap])), "a* i1 a0"),
            (Op::Trim, "a* i0"),
            (Op::Gather { axis }, "a* i*"),
            (Op::GatherElements { axis }, "a* i*"),
            (Op::GatherNd, "a* i*"),
            (Op::ScatterElements { axis, combine: Combine::Mul }, "a2 i2 a2"),
            (Op::ScatterNd { combine: Combine::Add }, "a* i* a*"),
            (Op::Range, "i0 i0 i0"),
            (Op::OneHot(DType::F32), "i* i0"),
            (Op::NonZero, "a*"),
            (Op::Unique { axis }, "a*"),
            (Op::MatMul, "a* a*"),
            (Op::Conv { window: self.window(), groups }, "f4 f4 f1"),
            (Op::ConvTranspose { window: self.window(), groups, output_padding: vec![axis; 2] }, "f4 f4"),
            (Op::DeformConv { window: self.window(), groups, offset_groups: 1 }, "f4 f4 f4"),
            (Op::Pool { kind, window: self.window(), ceil: flag }, "f4"),
            (Op::AdaptivePool { kind, size: vec![groups + axis] }, "f3"),
            (Op::Resize { interpolation, coordinates }, "f4 i1"),
            (Op::Resize { interpolation, coordinates }, "f3 f1"),
            (Op::GridSample(GridSample { nearest: flag, border, align_corners: axis == 0 }), "f4 f4"),
            (
                Op::RoiAlign(RoiAlign { size: [2, 1], spatial_scale: 1.0, samples: axis, aligned: flag }),
                "f4 f2 i1",
            ),
            (Op::Nms(Nms { eta: 0.9, pixel_offset: flag, ..Nms::above(0.6) }), "f3 b2"),
            (Op::Attention { scale: 1.0 }, "f4 f4 f4 f*"),
            (Op::Rnn { cell: Cell::Tanh, direction: Direction::Reverse }, "f3 f3 f3 f2 f3 i1"),
            (Op::Quantize { axis: flag.then_some(axis) }, "f* f*"),
            (Op::Dequantize { axis: flag.then_some(axis) }, "q* f*"),
        ];
        cases[self.rng.usize(..cases.len())].clone()
    }
}

#[test]
fn no_operands_make_a_kernel_panic() {
    let mut computed = 0;
    for seed in 0..30_000 {
        let mut rng = Rng::with_seed(seed);
        let extents = [rng.usize(..5), rng.usize(..5)];
        let mut draw = Draw { rng, extents };
        let (op, pattern) = draw.case();
        let operands = draw.operands(pattern);
        let attempt = std::panic::AssertUnwindSafe(|| evaluate_op(&op, &Vec::from_iter(&operands)).is_ok());
        computed += usize::from(
            std::panic::catch_unwind(attempt).unwrap_or_else(|_| panic!("{op:?} on {operands:?}")),
        );
    }
    assert!(computed > 5_000, "only {computed} cases were valid");
}
