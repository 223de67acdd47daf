use umiak_ir::Builder;

use super::*;
use crate::rewrites::testing::*;

fn linear(n: &mut Network, x: Value, columns: usize) -> Result<Value> {
    let depth = n.b.known_extent(x, n.b.rank(x) - 1).unwrap();
    let (weight, bias) = (n.numbers(&[depth, columns]), n.numbers(&[columns]));
    let product = n.b.matmul(x, weight)?;
    n.b.add(product, bias)
}

fn norm(n: &mut Network, x: Value) -> Result<Value> {
    let axis = n.b.rank(x) - 1;
    let columns = [n.b.known_extent(x, axis).unwrap()];
    let operands = [x, n.numbers(&columns), n.numbers(&columns)];
    n.b.op(Op::LayerNorm { axis, epsilon: 1e-5 }, &operands)
}

fn rolled(b: &mut Builder, x: Value, shift: i64) -> Result<Value> {
    let mut image = b.reshape(x, &[-1, 4, 6, 8])?;
    for axis in [1, 2].into_iter().filter(|_| shift != 0) {
        let parts = [b.slice(image, axis, shift, i64::MAX)?, b.slice(image, axis, 0, shift)?];
        image = b.concat(&parts, axis)?;
    }
    b.reshape(image, &[-1, 24, 8])
}

fn swapped(b: &mut Builder, x: Value, split: [i64; 4], rows: i64) -> Result<Value> {
    let split = b.reshape(x, &[&[-1], &split[..], &[8]].concat())?;
    let swapped = b.transpose(split, &[0, 1, 3, 2, 4, 5])?;
    b.reshape(swapped, &[-1, rows, 8])
}

/// A running sum over each window stands for attention, since it depends on the order of the rows.
fn window_block(n: &mut Network, x: Value, shift: i64) -> Result<Value> {
    let y = norm(n, x)?;
    let y = rolled(&mut n.b, y, shift)?;
    let y = swapped(&mut n.b, y, [2, 2, 3, 2], 4)?;
    let y = linear(n, y, 8)?;
    let y = n.b.cumsum(y, 1)?;
    let y = linear(n, y, 8)?;
    let y = swapped(&mut n.b, y, [2, 3, 2, 2], 24)?;
    let y = rolled(&mut n.b, y, -shift)?;
    let x = n.b.add(x, y)?;
    let y = norm(n, x)?;
    let y = linear(n, y, 8)?;
    n.b.add(y, x)
}

fn merged_patches(n: &mut Network, x: Value) -> Result<Value> {
    let (image, mut parts) = (n.b.reshape(x, &[-1, 4, 6, 8])?, Vec::new());
    for corner in [[0, 0], [1, 0], [0, 1], [1, 1]] {
        let bounds = [image, n.b.ints(&corner), n.b.ints(&[4, 6]), n.b.ints(&[2, 2])];
        parts.push(n.b.op(Op::Slice { axes: vec![1, 2] }, &bounds)?);
    }
    let joined = n.b.concat(&parts, 3)?;
    let patches = n.b.reshape(joined, &[-1, 6, 32])?;
    norm(n, patches)
}

#[test]
fn one_permutation_is_left_for_each_block() -> Result<()> {
    for batch in [None, Some(1), Some(3)] {
        let graph = network(&[batch, Some(24), Some(8)], |n, x| {
            let mut y = linear(n, x, 8)?;
            for shift in [0, 1, 0] {
                y = window_block(n, y, shift)?;
            }
            merged_patches(n, y)
        })?;
        let merged = merge_row_moves(graph.clone())?;
        let counts = ["Gather", "Transpose", "Concat", "MatMul"].map(|name| channels_of(&merged, name).len());
        assert_eq!(counts, [4, 0, 0, 10], "{merged}");
        assert_same_results(&graph, &merged)?;
    }
    Ok(())
}

#[test]
fn random_sequences_keep_their_results() -> Result<()> {
    for seed in umiak_random_graphs::seeds(300) {
        let graph = network(&[(seed % 3 == 0).then_some(2), Some(24), Some(8)], |n, x| {
            n.random.seed(seed);
            let mut values = vec![linear(n, x, 8)?];
            for _ in 0..10 {
                let (x, other) = (values[values.len() - 1], values[n.random.usize(..values.len())]);
                let (shift, positions) = (n.random.i64(-3..4), n.numbers(&[24, 8]));
                values.push(match n.random.u8(..9) {
                    0 => rolled(&mut n.b, x, shift)?,
                    1 => swapped(&mut n.b, x, [2, 2, 3, 2], 24)?,
                    2 | 3 => n.b.add(other, x)?,
                    4 => n.b.cumsum(x, 1)?,
                    5 => n.b.mul(x, positions)?,
                    6 => norm(n, x)?,
                    7 => {
                        let patches = merged_patches(n, x)?;
                        n.b.reshape(patches, &[-1, 24, 8])?
                    }
                    _ => linear(n, x, 8)?,
                });
            }
            Ok(values[10])
        })?;
        assert_same_results(&graph, &merge_row_moves(graph.clone())?)?;
    }
    Ok(())
}
