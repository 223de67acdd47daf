use umiak_ir::{DType, Evaluator, Executor};

use super::*;
use crate::rewrites::testing::*;

#[test]
fn phases_give_the_numbers_of_any_window() -> Result<()> {
    let (mut random, mut rewritten) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..60 {
        let kernel = [random.usize(2..7), random.usize(1..7)];
        let pads = kernel.map(|taps| (random.usize(taps / 2..taps), random.usize(taps / 2..=taps)));
        let window = Window { padding: Padding::Explicit(pads.into()), ..Window::plain(&kernel) };
        let graph = image_network(3, |n, x| {
            let operands =
                [upsampled(&mut n.b, x, 2 << random.usize(..2))?, n.numbers(&[2, 3, kernel[0], kernel[1]])];
            n.b.op(Op::Conv { window, groups: 1 }, &operands)
        })?;
        let by_phases = convolve_before_upsampling(graph.clone())?;
        rewritten += usize::from(channels_of(&by_phases, "Resize").is_empty());
        assert_same_results(&graph, &by_phases)?;
    }
    assert!(rewritten > 40, "{rewritten}");
    Ok(())
}

fn joined_with_full_size_image(
    channels: usize,
    tail: impl Fn(&mut Network, Value) -> Result<Value>,
) -> Result<Graph> {
    image_network(40, |n, x| {
        let other = n.conv(x, channels, 1, 1)?;
        let scales = n.b.tensor(Tensor::vector(&[2f32; 2]));
        let (interpolation, coordinates) = (Interpolation::Linear, Coordinates::HalfPixel);
        let parts = [
            n.b.op(Op::Resize { interpolation, coordinates }, &[other, scales])?,
            upsampled(&mut n.b, x, 2)?,
        ];
        let joined = n.b.concat(&parts, 1)?;
        tail(n, joined)
    })
}

#[test]
fn a_narrow_part_and_a_narrow_last_layer_join_the_phases() -> Result<()> {
    for (last_filters, expected) in [(1, [2, 24, 4]), (20, [2, 24, 20])] {
        let graph = joined_with_full_size_image(2, |n, joined| {
            let y = n.conv(joined, 6, 3, 1)?;
            let y = n.b.relu(y)?;
            n.conv(y, last_filters, 1, 1)
        })?;
        let by_phases = convolve_before_upsampling(graph.clone())?;
        assert_eq!(channels_of(&by_phases, "Conv"), expected);
        assert_same_results(&graph, &by_phases)?;
    }
    Ok(())
}

#[test]
fn a_pointwise_convolution_of_a_wide_concatenation_becomes_a_sum() -> Result<()> {
    let graph = joined_with_full_size_image(24, |n, joined| n.conv(joined, 6, 1, 1))?;
    let sum = convolve_before_upsampling(graph.clone())?;
    assert!(channels_of(&sum, "Concat").is_empty());
    assert_same_results(&graph, &sum)
}

#[test]
fn levels_of_a_pyramid_are_convolved_at_half_size() -> Result<()> {
    let graph = image_network(40, |n, x| {
        let [middle, fine] = [2, 4].map(|factor| {
            let level = n.conv(x, 24, 1, 1)?;
            let level = upsampled(&mut n.b, level, factor)?;
            n.b.tanh(level)
        });
        let parts = [upsampled(&mut n.b, x, 4)?, fine?, upsampled(&mut n.b, middle?, 2)?];
        let joined = n.b.concat(&parts, 1)?;
        n.conv(joined, 6, 3, 1)
    })?;
    let sum = convolve_before_upsampling(graph.clone())?;
    assert_eq!(channels_of(&sum, "Concat"), [64]);
    assert_same_results(&graph, &sum)
}

#[test]
fn a_wide_window_reads_a_lateral_connection_before_it_widens() -> Result<()> {
    // The lateral image may be broadcast.
    for is_single_pixel in [false, true] {
        let graph = image_network(8, |n, x| {
            let coarse = n.conv(x, 32, 1, 1)?;
            let mut fine = upsampled(&mut n.b, x, 2)?;
            fine = if is_single_pixel { n.b.slice(fine, 2, 0, 1)? } else { n.b.tanh(fine)? };
            let operands = [fine, n.numbers(&[32, 8, 1, 1])];
            let lateral = n.b.op(Op::Conv { window: Window::plain(&[1, 1]), groups: 1 }, &operands)?;
            let top = upsampled(&mut n.b, coarse, 2)?;
            let sum = n.b.add(lateral, top)?;
            n.conv(sum, 6, 9, 1)
        })?;
        let sum = convolve_before_upsampling(graph.clone())?;
        assert_eq!(channels_of(&sum, "Conv"), [32, 24, 6]);
        assert_same_results(&graph, &sum)?;
    }
    Ok(())
}

#[test]
fn a_part_of_the_wrong_size_is_still_refused() -> Result<()> {
    let graph = image_network(40, |n, x| {
        let parts = [n.conv(x, 24, 1, 1)?, upsampled(&mut n.b, x, 2)?];
        let joined = n.b.concat(&parts, 1)?;
        n.conv(joined, 6, 1, 1)
    })?;
    let sum = convolve_before_upsampling(graph)?;
    assert!(channels_of(&sum, "Concat").is_empty());
    assert!(Evaluator::new(sum).run(&[Tensor::zeros(DType::F32, &[1, 40, 1, 1])]).is_err());
    Ok(())
}
