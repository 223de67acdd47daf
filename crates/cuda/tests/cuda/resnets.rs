//! The stems and bottlenecks of residual networks, each as one kernel.

use umiak_ir::*;

use crate::fused::{RELU6, activated, count, max_pooled};
use crate::graphs::{Example, Sketch, window};
use crate::on_gpu::{FP16_TOLERANCE, check_all_variants};

/// The layers of a small ResNet, with real numbers or with int8 levels.
struct ResNet<'a> {
    s: &'a mut Sketch,
    is_quantized: bool,
}

impl ResNet<'_> {
    fn conv(&mut self, x: Value, filters: usize, [kernel, stride]: [usize; 2]) -> Result<Value> {
        let (s, window) = (&mut *self.s, window(kernel, stride, 1, kernel / 2));
        if !self.is_quantized {
            return s.conv(x, filters, window, 1);
        }
        // With powers of two all sums are exact. Else a level that rounds the other way would spread and grow.
        let channels = s.b.known_extent(x, 1).unwrap();
        let step = 1.0 / ((channels.isqrt() * kernel).next_power_of_two() * 64) as f32;
        let levels = s.numbers(&[filters, channels, kernel, kernel], 127.0).cast(DType::I8);
        let steps =
            Vec::from_iter((0..filters).map(|filter| if filter % 3 == 0 { step / 2.0 } else { step }));
        let operands = [s.b.tensor(levels), s.b.tensor(Tensor::vector(&steps))];
        let weight = s.b.op(Op::Dequantize { axis: Some(0) }, &operands)?;
        let bias =
            Vec::from_iter(s.numbers(&[filters], 127.0).to_f32s().iter().map(|level| level.round() / 256.0));
        let bias = s.b.tensor(Tensor::vector(&bias));
        s.b.op(Op::Conv { window, groups: 1 }, &[x, weight, bias])
    }

    fn stored(&mut self, x: Value) -> Result<Value> {
        if self.is_quantized { self.s.quantized(x, 1.0 / 32.0) } else { Ok(x) }
    }

    fn rectified(&mut self, x: Value) -> Result<Value> {
        let y = self.s.b.activation(Activation::Relu, x)?;
        self.stored(y)
    }

    fn layer(&mut self, x: Value, filters: usize, shape: [usize; 2]) -> Result<Value> {
        let y = self.conv(x, filters, shape)?;
        self.rectified(y)
    }

    /// Its shortcut is a convolution if the input is narrow.
    fn bottleneck(&mut self, x: Value, inner: usize) -> Result<Value> {
        let y = self.layer(x, inner, [1, 1])?;
        let y = self.layer(y, inner, [3, 1])?;
        let (mut y, mut shortcut) = (self.conv(y, 4 * inner, [1, 1])?, x);
        if self.s.b.known_extent(x, 1) != Some(4 * inner) {
            y = self.stored(y)?;
            shortcut = self.conv(x, 4 * inner, [1, 1])?;
        }
        let sum = self.s.b.add(y, shortcut)?;
        self.rectified(sum)
    }

    fn output(&mut self, name: &str, y: Value) -> Result<()> {
        let step = self.s.b.scalar(DType::F32, 1.0 / 16.0);
        let y = if self.is_quantized { self.s.b.op(Op::Quantize { axis: None }, &[y, step])? } else { y };
        self.s.image_output(name, y)
    }
}

/// First layers and their poolings, of which one has no padding and reaches past the edge.
pub fn stems(is_quantized: bool) -> Example {
    Example::new(|s| {
        let mut net = ResNet { s, is_quantized };
        for (shape, filters, kernel, pad) in
            [([3, 3, 75, 133], 64, 7, 1), ([2, 1, 40, 60], 24, 3, 0), ([1, 4, 5, 3], 40, 5, 1)]
        {
            let x = net.s.input(&shape)?;
            let x = net.stored(x)?;
            let y = net.conv(x, filters, [kernel, 2])?;
            // Without a ReLU, a padding of zeros would win some windows.
            let y = if kernel == 7 { net.rectified(y)? } else { net.stored(y)? };
            let pool = Op::Pool { kind: PoolKind::Max, window: window(3, 2, 1, pad), ceil: pad == 0 };
            let y = net.s.b.op(pool, &[y])?;
            net.output("pooled", y)?;
        }
        Ok(())
    })
}

/// The first has more squares than the GPU has warpgroups.
pub fn bottlenecks(is_quantized: bool) -> Example {
    Example::new(|s| {
        let mut net = ResNet { s, is_quantized };
        for (shape, inner) in [([70, 32, 17, 17], 32), ([2, 64, 21, 13], 64)] {
            let x = net.s.image(shape)?;
            let mut y = net.stored(x)?;
            for _ in 0..3 {
                y = net.bottleneck(y, inner)?;
            }
            net.output("y", y)?;
        }
        Ok(())
    })
}

#[test]
fn a_first_layer_shares_its_kernel_with_its_pooling() {
    assert_eq!(count(&stems(false).in_half(), "stem"), 3);
    assert_eq!(count(&stems(true), "stem"), 3);
}

#[test]
fn sums_are_not_pooled_before_an_epilogue_that_changes_their_order() {
    let with = |epilogue: fn(&mut Sketch, Value) -> Result<Value>| {
        let example = Example::new(|s| {
            let x = s.input(&[1, 3, 32, 32])?;
            let y = activated(s, x, 16, window(3, 2, 1, 1), 1, Activation::Relu)?;
            let y = epilogue(s, y)?;
            let y = max_pooled(s, y)?;
            s.image_output("y", y)
        });
        count(&example.in_half(), "stem")
    };
    assert_eq!(with(|s, y| s.b.activation(RELU6, y)), 1);
    assert_eq!(with(|s, y| s.b.activation(Activation::HardSwish, y)), 0);
    assert_eq!(
        with(|s, y| {
            let signed = s.weight(&[16, 1, 1], 1);
            s.b.mul(y, signed)
        }),
        0
    );
}

#[test]
#[ignore = "needs a GPU"]
fn stems_on_gpu() {
    check_all_variants(stems(false).in_half(), FP16_TOLERANCE);
    check_all_variants(stems(true), 0.0);
}

#[test]
fn a_bottleneck_is_one_kernel() {
    assert_eq!(count(&bottlenecks(false).in_half(), "bottleneck"), 6);
    assert_eq!(count(&bottlenecks(true), "bottleneck"), 6);
}

#[test]
#[ignore = "needs a GPU"]
fn bottlenecks_on_gpu() {
    check_all_variants(bottlenecks(false).in_half(), FP16_TOLERANCE);
    check_all_variants(bottlenecks(true), 0.0);
}
