use umiak_ir::{Builder, PoolKind, Reduction, Window, operands};

use super::*;
use crate::rewrites::testing::*;

fn shuffled(b: &mut Builder, x: Value) -> Result<Value> {
    let (images, half) = (b.extent(x, 0)?, b.known_extent(x, 1).unwrap() / 2);
    let (height, width) = (b.extent(x, 2)?, b.extent(x, 3)?);
    let groups = b.reshape(x, &operands![images, 2, half, height, width])?;
    let swapped = b.transpose(groups, &[0, 2, 1, 3, 4])?;
    b.reshape_like(swapped, x)
}

fn arranged(graph: &Graph) -> Result<Graph> {
    let arranged = arrange_channels(graph.clone(), 8)?;
    assert_same_results(graph, &arranged)?;
    Ok(arranged)
}

#[test]
fn odd_channels_fill_vectors_through_depthwise_layers_and_gates() -> Result<()> {
    let graph = image_network(3, |n, x| {
        let y = n.conv(x, 10, 3, 1)?;
        let y = n.conv(y, 10, 3, 10)?;
        let means = n.b.reduce(Reduction::Mean, y, &[2, 3], true)?;
        let squeezed = n.conv(means, 3, 1, 1)?;
        let gates = n.conv(squeezed, 10, 1, 1)?;
        // Zeros as padding would not survive this.
        let y = n.b.div(y, gates)?;
        n.conv(y, 5, 1, 1)
    })?;
    assert_eq!(channels_of(&arranged(&graph)?, "Conv"), [16, 16, 8, 16, 5]);
    Ok(())
}

#[test]
fn a_gate_may_be_made_of_products() -> Result<()> {
    let graph = image_network(3, |n, x| {
        let (y, first, second) = (n.conv(x, 10, 1, 1)?, n.numbers(&[10, 3]), n.numbers(&[3, 10]));
        let means = n.b.reduce(Reduction::Mean, y, &[2, 3], false)?;
        let squeezed = n.b.matmul(means, first)?;
        let gates = n.b.matmul(squeezed, second)?;
        let gates = n.b.reshape(gates, &[-1, 10, 1, 1])?;
        let y = n.b.mul(y, gates)?;
        n.conv(y, 5, 1, 1)
    })?;
    assert_eq!(channels_of(&arranged(&graph)?, "MatMul"), [8, 16]);
    Ok(())
}

#[test]
fn shuffles_vanish_and_only_whole_vectors_move() -> Result<()> {
    let graph = image_network(3, |n, x| {
        let mut y = n.conv(x, 58, 1, 1)?;
        for _ in 0..4 {
            let mut halves = n.b.split(y, 1, &[29, 29])?;
            for (kernel, groups) in [(1, 1), (3, 29), (1, 1)] {
                let z = n.conv(halves[1], 29, kernel, groups)?;
                halves[1] = n.b.tanh(z)?;
            }
            let joined = n.b.concat(&halves, 1)?;
            y = shuffled(&mut n.b, joined)?;
        }
        n.conv(y, 8, 1, 1)
    })?;
    let arranged = arranged(&graph)?;
    for name in ["Transpose", "Gather", "Split"] {
        assert_eq!(channels_of(&arranged, name), [0; 0], "{name}");
    }
    for name in ["Conv", "Slice", "Concat"] {
        assert!(channels_of(&arranged, name).iter().all(|channels| channels % 8 == 0), "{name}");
    }
    Ok(())
}

/// One more operator on some of the `images`.
fn random_step(n: &mut Network, images: &[Value]) -> Result<Value> {
    let x = images[images.len() - 1 - n.random.usize(..images.len().min(3))];
    let (other, channels) = (images[n.random.usize(..images.len())], n.b.known_extent(x, 1).unwrap());
    let (filters, start) = ([1, 6, 8, 12, 16][n.random.usize(..5)], n.random.usize(..channels));
    match n.random.u8(..12) {
        0 => n.conv(x, channels, 3, channels),
        1 | 2 => n.b.concat(&[x, other], 1),
        3 => n.b.slice(x, 1, start, channels),
        4 if start > 0 => Ok(n.b.split(x, 1, &[start, channels - start])?[n.random.usize(..2)]),
        5 if channels % 2 == 0 => shuffled(&mut n.b, x),
        6 => {
            let like_x = n.conv(other, channels, 1, 1)?;
            n.b.add(x, like_x)
        }
        7 if n.b.ty(x) == n.b.ty(other) || n.b.known_extent(other, 1) == Some(1) => n.b.mul(x, other),
        8 => {
            let scales = n.numbers(&[channels, 1, 1]);
            n.b.mul(scales, x)
        }
        9 if start % 2 == 0 => n.b.op(Op::Softmax { axis: 1 }, &[x]),
        9 => n.b.op(Op::Pool { kind: PoolKind::Max, window: Window::plain(&[1, 1]), ceil: false }, &[x]),
        _ => n.conv(x, filters, 1, 1),
    }
}

#[test]
fn random_networks_keep_their_results() -> Result<()> {
    for seed in umiak_random_graphs::seeds(300) {
        arranged(&image_network(3, |n, x| {
            n.random.seed(seed);
            let mut images = vec![n.conv(x, 12, 1, 1)?];
            for _ in 0..10 {
                images.push(random_step(n, &images)?);
            }
            n.conv(images[10], 3, 1, 1)
        })?)?;
    }
    Ok(())
}
