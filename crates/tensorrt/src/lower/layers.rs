//! Convolutions, norms and the other neural-network layers.

use umiak_ir::{Border, Coordinates, GridSample, Interpolation, Node, PoolKind, Reduction, Tensor, Window};

use super::Lowering;
use super::sizes::Size::Known;
use crate::plan::ElementWiseOperation::Prod;
use crate::plan::{
    Convolution, CoordinateTransformation, InterpolationMode, Kind, PoolingType, ReduceOperation, Resize,
    RoundMode, SampleMode, Selector, Sliding, TensorId,
};

pub fn reduction(kind: Reduction, axes: &[usize], keep: bool) -> Kind {
    let operation = match kind {
        Reduction::Sum => ReduceOperation::Sum,
        Reduction::Mean => ReduceOperation::Avg,
        Reduction::Max => ReduceOperation::Max,
        Reduction::Min => ReduceOperation::Min,
        Reduction::Prod => ReduceOperation::Prod,
    };
    Kind::Reduce { operation, axes: axes.to_vec(), keep }
}

/// Legalisation has made the padding explicit.
fn sliding(window: &Window) -> Sliding {
    let (pre_padding, post_padding) = (0..window.rank()).map(|axis| window.pads(axis, 0)).unzip();
    Sliding { size: window.kernel.clone(), stride: window.strides.clone(), pre_padding, post_padding }
}

pub fn pooling(kind: PoolKind, window: &Window) -> Kind {
    let (kind, exclude_padding) = match kind {
        PoolKind::Average { count_padding } => (PoolingType::Average, !count_padding),
        _ => (PoolingType::Max, true),
    };
    Kind::Pooling { kind, window: sliding(window), exclude_padding }
}

pub fn grid_sample(settings: GridSample) -> Kind {
    let mode = match settings.border {
        Border::Zeros => SampleMode::Fill,
        Border::Edge => SampleMode::Clamp,
        Border::Reflect => SampleMode::Reflect,
    };
    let interpolation = if settings.nearest { InterpolationMode::Nearest } else { InterpolationMode::Linear };
    Kind::GridSample { interpolation, mode, align_corners: settings.align_corners }
}

impl Lowering<'_> {
    pub(super) fn cumulative(
        &mut self,
        node: &Node,
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> TensorId {
        let inputs = [self.tensor(node.inputs[0]), self.constant(Tensor::scalar(axis as i32))];
        self.add(Kind::Cumulative { exclusive, reverse }, &inputs)
    }

    pub(super) fn layer_norm(&mut self, node: &Node, axis: usize, epsilon: f32) -> TensorId {
        let axes = (axis..self.graph.rank(node.output())).collect();
        self.broadcasting(Kind::Normalization { axes, groups: 1, epsilon }, node)
    }

    pub(super) fn group_norm(&mut self, node: &Node, groups: usize, epsilon: f32) -> TensorId {
        let (x, rank) = (node.inputs[0], self.graph.rank(node.output()));
        let [scale, bias] = [1, 2].map(|position| {
            let parameter = self.tensor(node.inputs[position]);
            self.unsqueeze(parameter, (0..rank).filter(|&axis| axis != 1))
        });
        // To the layer one group means none, and the axes alone decide.
        let first_axis = if groups == 1 { 1 } else { 2 };
        let groups = if self.graph.known_extent(x, 1) == Some(groups) { 1 } else { groups };
        let inputs = [self.tensor(x), scale, bias];
        self.add(Kind::Normalization { axes: (first_axis..rank).collect(), groups, epsilon }, &inputs)
    }

    pub(super) fn attention(&mut self, node: &Node, scale: f32) -> TensorId {
        let mut inputs: Vec<_> = node.inputs[..3].iter().map(|&input| self.tensor(input)).collect();
        if scale != 1.0 {
            let scale = self.number(scale.into(), self.graph.dtype(node.output()), 4);
            inputs[0] = self.element_wise(Prod, inputs[0], scale);
        }
        // The mask broadcasts only over the batch and the heads.
        if let Some(&mask) = node.inputs.get(3) {
            let mut sizes = [vec![Known(1); 4 - self.graph.rank(mask)], self.extents(mask)].concat();
            let (queries, keys) = (self.extents(node.inputs[0])[2], self.extents(node.inputs[1])[2]);
            // One that is too long stays so, for the layer to refuse.
            (sizes[2], sizes[3]) = (queries, self.broadcast_size(sizes[3], keys));
            inputs.push(self.broadcast_to(mask, sizes));
        }
        self.add(Kind::Attention, &inputs)
    }

    /// With `output_padding` it is a deconvolution, whose trailing crop is that much less.
    pub(super) fn convolution(
        &mut self,
        node: &Node,
        window: &Window,
        groups: usize,
        output_padding: Option<&[usize]>,
    ) -> TensorId {
        let [leading, second] =
            [0, 1].map(|axis| self.graph.known_extent(node.inputs[1], axis).unwrap_or_default());
        let (channels, maps) =
            if output_padding.is_some() { (leading, second * groups) } else { (second * groups, leading) };
        let mut settings = Box::new(Convolution {
            maps,
            groups,
            window: sliding(window),
            dilation: window.dilations.clone(),
            kernel: self.weights_of(node, 1),
            bias: self.weights_of(node, 2),
        });
        let mut inputs = vec![self.with_fixed_channels(node, channels)];
        if settings.kernel.is_none() {
            inputs.push(self.tensor(node.inputs[1]));
        }
        let Some(output_padding) = output_padding else {
            return self.add(Kind::Convolution(settings), &inputs);
        };
        settings.window.post_padding.iter_mut().zip(output_padding).for_each(|(crop, extra)| *crop -= extra);
        self.add(Kind::Deconvolution(settings), &inputs)
    }

    /// The builder must know the number of channels.
    fn with_fixed_channels(&mut self, node: &Node, channels: usize) -> TensorId {
        let x = self.tensor(node.inputs[0]);
        if self.graph.known_extent(node.inputs[0], 1).is_some() {
            return x;
        }
        let mut shape = vec![0; self.graph.rank(node.inputs[0])];
        shape[1] = channels as i64;
        let shape = self.ints(shape);
        self.add(Kind::Shuffle { transpose: None, zero_is_placeholder: true }, &[x, shape])
    }

    pub(super) fn resize(
        &mut self,
        node: &Node,
        interpolation: Interpolation,
        coordinates: Coordinates,
    ) -> TensorId {
        let (x, target) = (node.inputs[0], node.inputs[1]);
        let mut sizes = self.extents(x);
        let spatial = match self.graph.constant(target).filter(|target| target.dtype().is_float()) {
            // A scale is a whole number wherever the result's extent is unknown.
            Some(scales) => {
                let scaled = sizes[2..].iter().zip(scales.to_i64s());
                scaled.map(|(&extent, scale)| self.compute(Prod, extent, Known(scale))).collect()
            }
            None => self.elements(target),
        };
        sizes.splice(2.., spatial);
        let sizes = self.refined(sizes, node.output());
        let inputs = [self.tensor(x), self.vector(&sizes)];
        self.add(Kind::Resize(resize_settings(interpolation, coordinates)), &inputs)
    }
}

fn resize_settings(interpolation: Interpolation, coordinates: Coordinates) -> Resize {
    let (mode, rounding) = match interpolation {
        Interpolation::NearestFloor => (InterpolationMode::Nearest, RoundMode::Floor),
        Interpolation::NearestHalfUp => (InterpolationMode::Nearest, RoundMode::HalfUp),
        Interpolation::Linear => (InterpolationMode::Linear, RoundMode::Floor),
        Interpolation::Cubic => (InterpolationMode::Cubic, RoundMode::Floor),
    };
    let (coordinates, single_pixel) = match coordinates {
        Coordinates::Asymmetric => (CoordinateTransformation::Asymmetric, Selector::Formula),
        Coordinates::HalfPixel => (CoordinateTransformation::HalfPixel, Selector::Formula),
        Coordinates::HalfPixelOrZero => (CoordinateTransformation::HalfPixel, Selector::Upper),
        Coordinates::AlignCorners => (CoordinateTransformation::AlignCorners, Selector::Upper),
    };
    Resize { mode, coordinates, rounding, single_pixel }
}
