//! Top-k and NMS give exactly what the evaluator does, ties and order too.

use umiak_cuda::planned_kernels;
use umiak_gpu::nvrtc;
use umiak_ir::*;

use crate::planning::TURING;

fn top_k(dtype: DType, largest: bool, is_strided: bool) -> Result<Graph> {
    let mut b = Builder::new();
    let (x, like_k) = (b.input("x", dtype, &[None, None])?, b.input("k", DType::Bool, &[None])?);
    let k = b.extent(like_k, 0)?;
    let (values, positions) = b.top_k(x, k, usize::from(!is_strided), largest)?;
    b.output("values", values);
    b.output("positions", positions);
    Ok(b.finish())
}

fn nms(settings: Nms) -> Result<Graph> {
    let mut b = Builder::new();
    let operands = [
        b.input("boxes", DType::F32, &[None, None, Some(4)])?,
        b.input("candidates", DType::Bool, &[None, None])?,
    ];
    let kept = b.op(Op::Nms(settings), &operands)?;
    b.output("kept", kept);
    Ok(b.finish())
}

#[test]
#[ignore = "needs NVRTC"]
fn with_nvrtc_they_compile_for_the_oldest_gpus() -> Result<()> {
    let mut kernels = planned_kernels(&nms(Nms::above(0.5))?, &[vec![2, 9, 4], vec![2, 9]], TURING)?;
    for dtype in [DType::F16, DType::I64, DType::F64] {
        kernels.extend(planned_kernels(&top_k(dtype, true, false)?, &[vec![2, 9], vec![3]], TURING)?);
    }
    kernels.iter().try_for_each(|kernel| nvrtc::compile(&kernel.sources[0], TURING).map(drop))
}

mod on_gpu {
    use rayon::prelude::*;

    use super::*;
    use crate::runners::runner;

    /// Rows, their length and k. Some rows are shared by blocks, and some are sorted outside shared memory.
    const SIZES: [[usize; 3]; 12] = [
        [3, 1, 1],
        [200, 31, 7],
        [2, 33, 32],
        [5, 300, 300],
        [13, 8400, 1000],
        [1, 13_000, 300],
        [2, 80_001, 300],
        [1, 300_000, 1],
        [2, 5000, 5000],
        [1, 70_000, 2049],
        [4, 4096, 1024],
        [1, 16_384, 64],
    ];

    fn check_top_k(dtype: DType, largest: bool, sizes: &[[usize; 3]]) {
        let graph = top_k(dtype, largest, !largest).unwrap();
        let (session, evaluator, mut random) =
            (runner(&graph), Evaluator::new(graph), fastrand::Rng::with_seed(1));
        let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0];
        for ([rows, length, k], levels) in
            sizes.iter().flat_map(|&size| [1, 7, 1 << 30].map(|levels| (size, levels)))
        {
            let mut number = |_| match random.usize(..2000) {
                pick @ ..5 if dtype.is_float() => special[pick],
                _ => f64::from(random.u32(..levels)) / f64::from(levels) * 200.0 - 80.0,
            };
            let shape = if largest { [rows, length] } else { [length, rows] };
            let x = Tensor::new(&shape, (0..rows * length).map(&mut number).collect()).cast(dtype);
            let inputs = [x, Tensor::zeros(DType::Bool, &[k])];
            let (found, expected) = (session.run(&inputs).unwrap(), evaluator.run(&inputs).unwrap());
            let case = format!("{k} of {dtype}{shape:?} with {levels} levels");
            assert!(found[1] == expected[1], "the positions of {case}");
            // A copy of FP16 elements may give a NaN other bits.
            let mut values = found[0].to_f64s().into_iter().zip(expected[0].to_f64s());
            let is_same = |(a, b): (f64, f64)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
            assert!(values.all(is_same), "the values of {case}");
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn top_k_keeps_ties_in_order() {
        use DType::*;
        let kinds =
            [F32, F16, F64, I64, I32, I8, U8].into_iter().flat_map(|dtype| [(dtype, true), (dtype, false)]);
        Vec::from_iter(kinds)
            .into_par_iter()
            .for_each(|(dtype, largest)| check_top_k(dtype, largest, &SIZES));
    }

    /// Takes each path of the kernel, and is small enough for `compute-sanitizer --tool racecheck`.
    #[test]
    #[ignore = "needs a GPU"]
    fn top_k_of_a_few_rows() {
        check_top_k(DType::F32, true, &[[2, 33, 32], [2, 8400, 1000], [1, 80_001, 300], [1, 5000, 5000]]);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn nms_keeps_the_greedy_choice() {
        let paddles = Nms { empty_boxes_overlap: true, pixel_offset: true, ..Nms::above(0.3) };
        let all = [
            Nms::above(0.5),
            Nms::above(0.0),
            paddles,
            Nms { limit: Some(45), ..paddles },
            Nms { eta: 0.99, pixel_offset: false, threshold: 0.9, ..paddles },
        ];
        all.into_par_iter().for_each(|settings| {
            let graph = nms(settings).unwrap();
            let (session, evaluator, mut random) =
                (runner(&graph), Evaluator::new(graph), fastrand::Rng::with_seed(2));
            // The last keeps more boxes than shared memory holds.
            for (groups, count, field, share) in
                [(3, 1, 9, 1.0), (40, 70, 9, 0.8), (5, 1000, 60, 0.05), (2, 3000, 900, 0.9)]
            {
                // Whole numbers make equal overlaps, and some boxes are empty or inside out.
                let mut corners = |_| {
                    let [left, top, width, height] =
                        [0..field, 0..field, -1..16, -1..16].map(|range| random.i32(range) as f32);
                    [left, top, left + width, top + height]
                };
                let boxes =
                    Tensor::new(&[groups, count, 4], (0..groups * count).flat_map(&mut corners).collect());
                let candidates = Tensor::new(
                    &[groups, count],
                    (0..groups * count).map(|_| u8::from(random.f32() < share)).collect(),
                )
                .cast(DType::Bool);
                let inputs = [boxes, candidates];
                assert!(
                    session.run(&inputs).unwrap() == evaluator.run(&inputs).unwrap(),
                    "{count} boxes, {settings:?}"
                );
            }
        });
    }
}
