//! Prints the multiply-adds a second that one core reaches with each instruction set, when a product's operands
//! are all in its first cache. Run it with `--release`.

use std::time::Instant;

use umiak_simd::{Kernels, Product};

const ROWS: usize = 96;
const STEPS: usize = 96;

#[repr(align(64))]
struct Floats([f32; ROWS * 64]);

fn main() {
    let (zeros, mut out) = (Floats([0.0; _]), Floats([0.0; _]));
    let (start, offsets) = (zeros.0.as_ptr(), Vec::from_iter((0..STEPS as isize).map(|step| 4 * step)));
    for simd in Kernels::available() {
        let columns = simd.panel * simd.lanes;
        let job = Product {
            rows: &[start.cast(); ROWS],
            shift: 0,
            offsets: &offsets,
            weights: start.cast(),
            columns,
            start,
            out: out.0.as_mut_ptr(),
            out_stride: 0,
            ending: None,
        };
        let rate = |kernel: unsafe fn(&Product), per_step: usize| {
            let time = |_| {
                let started = Instant::now();
                // SAFETY: the arrays hold the widest panel's weights, a row of input and a row of results.
                (0..20).for_each(|_| unsafe { kernel(&job) });
                started.elapsed()
            };
            let best = (0..500).map(time).min().unwrap_or_default();
            (20 * ROWS * STEPS * columns * per_step) as f64 / best.as_secs_f64() / 1e9
        };
        let (floats, levels) = (rate(simd.product, 1), rate(simd.integer_product, 4 / simd.levels.size()));
        println!("{:12} FP32 {floats:6.1}  INT8 {levels:6.1}  billion multiply-adds a second", simd.name);
    }
}
