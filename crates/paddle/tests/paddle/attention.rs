//! Flash attention, for which Paddle has no CPU kernel to make cases with.

use serde_json::json;
use umiak_ir::{Evaluator, Executor, Tensor};
use umiak_paddle::ImportOptions;

use crate::models::*;

/// With keys of zero, each query gives the mean of the values that it sees.
fn attend(queries: [usize; 2], values: Tensor, causal: bool) -> Vec<f32> {
    let (heads, key_heads) = (queries[1] as i64, values.shape()[2] as i64);
    let file = pir::file(&[
        pir::input(1, "q", &[1, -1, heads, 1]),
        pir::input(2, "k", &[1, -1, key_heads, 1]),
        pir::input(3, "v", &[1, -1, key_heads, 1]),
        pir::op("1.flash_attn", &[1, 2, 3, 0, 0], 4, &[pir::attribute("causal", "0.a_bool", json!(causal))]),
        pir::fetch(4),
    ]);
    let zeros = |shape: &[usize]| Tensor::zeros(values.dtype(), shape);
    let inputs = [zeros(&[1, queries[0], queries[1], 1]), zeros(values.shape()), values];
    Evaluator::new(load(file, &ImportOptions::default()).unwrap()).run(&inputs).unwrap()[0].to_f32s()
}

#[test]
fn a_causal_query_before_the_first_key_gives_zero() {
    assert_eq!(attend([4, 1], Tensor::new(&[1, 2, 1, 1], vec![2.0f32, 6.0]), true), [0.0, 0.0, 2.0, 4.0]);
}

#[test]
fn consecutive_query_heads_share_a_key_head() {
    let values = Tensor::new(&[1, 2, 2, 1], vec![1.0f32, 10.0, 3.0, 30.0]);
    assert_eq!(attend([1, 4], values, false), [2.0, 2.0, 20.0, 20.0]);
}
