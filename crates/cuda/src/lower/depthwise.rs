//! Depthwise convolution (`kernels/depthwise.cu`).

use std::sync::Arc;

use umiak_gpu::Geometry;
use umiak_ir::{Node, Result};

use super::conv::{Image, as_image, biased_sink, by_pixel};
use super::gemm::Plane;
use super::map::lanes_along;
use super::quantized::levels_or_value;
use crate::codegen::{Kernel, Launch, Layout, templates};
use crate::plan::fusion::Group;
use crate::plan::view::{View, channels_last};
use crate::plan::{Planner, Variant};

const THREADS: usize = 128;

/// The kernel is unrolled, which very large windows would make too long.
pub fn fits(plane: &Plane) -> bool {
    (0..2).all(|axis| (plane.kernel[axis] - 1) * plane.dilations[axis] < 40 && plane.strides[axis] <= 4)
        && plane.kernel[0] * plane.kernel[1] <= 81
}

struct Depthwise {
    /// `[image, y, x, channel]`
    x: View,
    filters: View,
    plane: Plane,
    output: Layout,
}

/// What one thread computes.
#[derive(Clone, Copy, PartialEq)]
struct Tile {
    lanes: usize,
    height: usize,
    width: usize,
}

pub fn lower(planner: &mut Planner, group: &Group, node: &Node, plane: Plane) -> Result<()> {
    let (stored, head) = levels_or_value(planner.graph, node.inputs[0], planner.graph.dtype(node.output()));
    let image = Image::new(planner, stored)?;
    let x = match image.source.as_view().filter(|view| view.strides[1] == 1) {
        Some(view) => view.clone(),
        None => planner.materialize(image.source, &image.shape, &channels_last(4))?,
    };
    let weight = planner.source(node.inputs[1])?.map_views(as_image);
    let filters =
        planner.materialize(weight, &[x.shape[1], 1, plane.kernel[0], plane.kernel[1]], &[1, 2, 3, 0])?;
    let output = by_pixel(&biased_sink(planner, group, head, node.inputs.get(2))?);

    let products = output.row_count() * filters.count();
    let problem = format!("depthwise {}{:?} {plane:?}", x.dtype, x.shape);
    let layer = Arc::new(Depthwise { x: x.permuted(&channels_last(4)), filters, plane, output });
    let variant = |tile: Tile| {
        let layer = layer.clone();
        Variant::new(format!("{}x{} pixels of {}", tile.height, tile.width, tile.lanes), move || {
            layer.launch(tile)
        })
    };
    let variants = layer.tiles(planner.target.multiprocessors).into_iter().map(variant).collect();
    planner.push_variants(problem, products as u64, variants);
    Ok(())
}

impl Depthwise {
    fn threads(&self, tile: Tile) -> usize {
        let [height, width] = self.plane.out;
        self.x.shape[0] * height.div_ceil(tile.height) * width.div_ceil(tile.width) * self.x.shape[3]
            / tile.lanes
    }

    /// Large tiles share the most work, so they come first, unless they would leave the GPU short of threads.
    fn tiles(&self, multiprocessors: usize) -> Vec<Tile> {
        let widest = lanes_along(&self.x, 3).min(16 / self.x.dtype.size());
        let large = if self.plane.kernel[1] > 3 {
            [(2, 3, 8), (4, 3, 4), (2, 6, 4), (4, 2, 4)]
        } else {
            [(4, 3, 4), (4, 2, 4), (8, 1, 4), (8, 2, 2)]
        };
        let sizes =
            large.into_iter().chain([(4, 2, 2), (2, 3, 4), (8, 1, 2), (4, 1, 2), (4, 1, 1), (2, 1, 1)]);
        let mut tiles = Vec::new();
        for (lanes, height, width) in sizes {
            let tile = Tile { lanes: widest.min(lanes), height, width };
            if !tiles.contains(&tile) {
                tiles.push(tile);
            }
        }
        tiles.sort_by_key(|&tile| std::cmp::Reverse(self.threads(tile).min(multiprocessors * 256)));
        tiles
    }

    fn launch(&self, tile: Tile) -> Launch {
        let (plane, threads) = (&self.plane, self.threads(tile));
        let mut kernel = Kernel::new();
        kernel.alias("Element", self.x.dtype).alias("Filter", self.filters.dtype);
        kernel.constant("LANES", tile.lanes).constant("TILE_H", tile.height).constant("TILE_W", tile.width);
        kernel
            .constants("WINDOW", &plane.kernel)
            .constants("STRIDE", &plane.strides)
            .constants("DILATION", &plane.dilations);
        kernel
            .tensor("x", &self.x)
            .pointer("filters", &self.filters)
            .int("filters_are_constant", self.filters.is_constant());
        kernel.ints("before", &plane.before).int("out_height", plane.out[0]).int("out_width", plane.out[1]);
        kernel
            .divisor("tiles_y", plane.out[0].div_ceil(tile.height))
            .divisor("tiles_x", plane.out[1].div_ceil(tile.width));
        kernel
            .divisor("channel_vectors", self.x.shape[3] / tile.lanes)
            .int("threads", threads)
            .output(&self.output, tile.lanes);
        kernel.finish(
            "depthwise",
            templates!("depthwise.cu"),
            Geometry::new(threads.div_ceil(THREADS), THREADS),
        )
    }
}
