//! The attention kernels.

use umiak_ir::*;

use crate::graphs::{Example, Sketch};
use crate::on_gpu::{FP16_TOLERANCE, FP32_TOLERANCE, check_all_variants};
use crate::planning::kernels;

fn attend(s: &mut Sketch, [queries, keys, depth, width]: [usize; 4], mask: Option<Value>) -> Result<()> {
    let mut operands = vec![
        s.input(&[2, 3, queries, depth])?,
        s.input(&[2, 3, keys, depth])?,
        s.input(&[2, 3, keys, width])?,
    ];
    operands.extend(mask);
    let y = s.b.op(Op::Attention { scale: 0.7 }, &operands)?;
    s.output(&format!("{queries} queries, {keys} keys of {depth}"), y);
    Ok(())
}

pub fn tiles() -> Example {
    Example::new(|s| {
        let bias = s.weight(&[1, 3, 49, 49], 1);
        attend(s, [49, 49, 32, 32], Some(bias))?;
        let is_later = |index: usize| index % 150 > index / 150;
        let causal = (0..150 * 150).map(|index| if is_later(index) { f32::NEG_INFINITY } else { 0.0 });
        let causal = s.b.tensor(Tensor::new(&[1, 1, 150, 150], causal.collect()));
        attend(s, [150, 150, 128, 128], Some(causal))?;
        attend(s, [70, 530, 64, 64], None)?;
        attend(s, [197, 197, 80, 40], None)
    })
}

pub fn single_queries() -> Example {
    Example::new(|s| {
        let mask = s.input(&[2, 1, 1, 300])?;
        attend(s, [1, 300, 64, 64], Some(mask))?;
        attend(s, [1, 5, 15, 7], None)?;
        attend(s, [1, 77, 128, 96], None)
    })
}

#[test]
fn a_single_query_has_one_kernel_in_fp32_too() {
    assert_eq!(kernels(&single_queries()), ["attention_single"; 3]);
}

#[test]
#[ignore = "needs a GPU"]
fn tiles_on_gpu() {
    check_all_variants(tiles().in_half(), FP16_TOLERANCE);
}

#[test]
#[ignore = "needs a GPU"]
fn single_queries_on_gpu() {
    check_all_variants(single_queries(), FP32_TOLERANCE);
    check_all_variants(single_queries().in_half(), FP16_TOLERANCE);
}
