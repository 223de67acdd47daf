//! Tilings for the kernels in `kernels/separable`.

use std::fmt;

use umiak_gpu::Properties;

use super::model::{memory_cycles, overlapped, residents};
use crate::step::{Separable, SmallLayer};

pub const TILE_WIDTH: usize = 16;
const MOST_REGISTERS: usize = 232;
/// `kernels/image.cuh` keeps a register for each channel in each pass.
const MOST_IMAGE_PASSES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub warps: usize,
    /// How many depthwise channels a block has in shared memory at a time.
    pub chunk: usize,
    pub height: usize,
}

/// One warp's part of a projection.
#[derive(Clone, Copy)]
pub struct Share {
    pub warps_across: usize,
    /// Of the tile.
    pub rows: usize,
    pub cols: usize,
}

/// What a tiling needs for a layer, at any size.
pub struct Layout {
    /// The height and width of a patch.
    pub span: [usize; 2],
    /// The pixels of a patch's row that have one phase.
    pub phase_width: usize,
    pub patch_bytes: usize,
    /// Of two patches, or of one and the input of its expansion.
    pub source_bytes: usize,
    /// The bytes from one octet of results to the next.
    pub result_plane: usize,
    weight_bytes: usize,
    pub projection: Option<Share>,
    pub shared_bytes: usize,
    /// How many blocks share one multiprocessor. Zero if the tiling does not fit.
    pub residents: usize,
}

/// How a layer's work is dealt out at one size. Each block keeps to one part of the channels.
pub struct Spread {
    pub parts: usize,
    pub part_chunks: usize,
    pub tiles_at_once: usize,
}

/// Those that fit the GPU, each with its layout.
pub fn tilings(layer: &Separable, gpu: Properties) -> impl Iterator<Item = (Tiling, Layout)> {
    const SHAPES: [(usize, usize, &[usize]); 4] = [
        (4, 32, &[14, 12, 8, 7, 6, 4, 3, 2]),
        (4, 16, &[16, 8, 4]),
        (8, 32, &[16, 14, 12, 8, 4]),
        (8, 64, &[8, 7, 6, 4, 3, 2]),
    ];
    let all = SHAPES.into_iter().flat_map(|(warps, chunk, heights)| {
        heights.iter().map(move |&height| Tiling { warps, chunk, height })
    });
    all.filter(|tiling| tiling.chunk <= layer.channels.next_power_of_two().max(16))
        .map(move |tiling| (tiling, tiling.layout(layer, gpu)))
        .filter(|(_, layout)| layout.residents > 0)
}

/// Offers each tiling with its time in clock cycles.
pub fn estimate(
    layer: &Separable,
    pixels: [usize; 3],
    gpu: Properties,
    mut offer: impl FnMut(usize, Tiling),
) {
    for (tiling, layout) in tilings(layer, gpu) {
        offer(tiling.cycles(layer, &layout, pixels, gpu), tiling);
    }
}

impl Tiling {
    /// Of the tile, for one warp of the depthwise convolution.
    fn rows(&self) -> usize {
        self.height * self.chunk / (8 * self.warps)
    }

    /// The one with the fewest products and loads.
    fn share(&self, filters: usize) -> Share {
        let share = |warps_across: usize| Share {
            warps_across,
            rows: self.height.div_ceil(self.warps / warps_across),
            cols: filters.div_ceil(32 * warps_across) * 32,
        };
        let shares = [1, 2, 4, 8].into_iter().filter(|&across| across <= self.warps).map(share);
        shares.min_by_key(Share::cycles_per_step).expect("a block has a warp")
    }

    /// That one block may have to go through. A depthwise convolution on its own gives each a single one.
    pub fn most_chunks(&self, layer: &Separable) -> usize {
        if layer.expansion.is_none() && layer.projection.is_none() {
            1
        } else {
            layer.channels.div_ceil(self.chunk)
        }
    }

    pub fn layout(&self, layer: &Separable, gpu: Properties) -> Layout {
        let (plane, tile, pixel_bytes) = (&layer.plane, [self.height, TILE_WIDTH], 2 * self.chunk);
        let span = [0, 1].map(|axis| (tile[axis] - 1) * plane.strides[axis] + plane.kernel[axis]);
        // An expansion writes all phases at once, so it spreads them over the banks.
        let phases = 2 * plane.strides[1];
        let phase_width = if layer.expansion.is_some() { 8 + 8 / phases } else { span[1].div_ceil(phases) };
        let patch_rows = span[0] + usize::from(layer.expansion.is_some());
        let patch_bytes = (patch_rows * phases * phase_width * pixel_bytes).next_multiple_of(128);
        let (input_bytes, image_passes, image_registers) = match layer.expansion {
            None => (patch_bytes, 0, 0),
            Some(SmallLayer::First(first)) => {
                let [height, width] = first.image(span);
                let passes = height.div_ceil(32 * self.warps / width);
                (8 * height * width, passes, passes * first.channels)
            }
            Some(pointwise) => (span[0] * span[1] * (32 * pointwise.steps() + 16), 0, 0),
        };
        let source_bytes = patch_bytes + input_bytes.next_multiple_of(128);
        // Each plane starts as many banks on as a warp reads of one when it stores them.
        let result_plane = self.height * TILE_WIDTH * 16 + 1024 / self.chunk;

        let (steps, chunks) = (layer.expansion.map_or(0, |layer| layer.steps()), self.most_chunks(layer));
        let slot_bytes =
            (plane.taps() + 16 * steps + layer.projection.unwrap_or(0).next_multiple_of(32)) * pixel_bytes;
        let weight_bytes = chunks * slot_bytes;
        let shared_bytes = source_bytes + self.chunk / 8 * result_plane + weight_bytes;

        let projection = layer.projection.map(|filters| self.share(filters));
        let kept = projection.map_or(0, |share| share.rows * share.cols / 2)
            + layer.expansion.map_or(0, |_| self.chunk / 4 + image_registers);
        let expanding = (steps + 2) * self.chunk.min(32) / 4 + 8 * steps;
        let registers = kept + (plane.taps() + 8 + 4 * self.rows()).max(expanding) + 48;
        let fits = registers <= MOST_REGISTERS && image_passes <= MOST_IMAGE_PASSES;
        let residents = if fits { residents(gpu, self.warps, registers, shared_bytes) } else { 0 };
        Layout {
            span,
            phase_width,
            patch_bytes,
            source_bytes,
            result_plane,
            weight_bytes,
            projection,
            shared_bytes,
            residents,
        }
    }

    /// Over a GPU that has room for this many blocks. A projection needs all channels, and an expansion shares its input.
    pub fn spread(&self, layer: &Separable, tiles: usize, room: usize) -> Spread {
        let chunks = layer.channels.div_ceil(self.chunk);
        let with = |part_chunks: usize| {
            let parts = chunks.div_ceil(part_chunks);
            Spread { parts, part_chunks, tiles_at_once: (room / parts).min(tiles).max(1) }
        };
        let fewest_chunks = if layer.projection.is_some() { chunks } else { 1 };
        let time = |spread: &Spread| tiles.div_ceil(spread.tiles_at_once) * (spread.part_chunks + 1);
        (fewest_chunks..=self.most_chunks(layer)).map(with).min_by_key(time).expect("a layer has a chunk")
    }

    fn cycles(
        &self,
        layer: &Separable,
        layout: &Layout,
        [images, height, width]: [usize; 3],
        gpu: Properties,
    ) -> usize {
        let [rows, cols] = layer.plane.kernel;
        let tiles = images * height.div_ceil(self.height) * width.div_ceil(TILE_WIDTH);
        let spread = self.spread(layer, tiles, layout.residents * gpu.multiprocessors);

        // The cycles of one warp for one chunk.
        let [stride_y, stride_x] = layer.plane.strides;
        let loads = ((self.rows() - 1) * stride_y + rows) * (cols + stride_x);
        let convolving = 17 * self.rows() * rows * cols / 10 + 2 * loads + 2 * self.rows();
        let pixels = layout.span[0] * layout.span[1];
        let providing = match layer.expansion {
            None => pixels * self.chunk / (87 * self.warps),
            Some(expansion) => {
                let loading =
                    8 * expansion.steps() + if matches!(expansion, SmallLayer::First(_)) { 38 } else { 0 };
                pixels.div_ceil(16 * self.warps)
                    * (self.chunk * (31 * expansion.steps() + 160) / 100 + loading)
            }
        };
        let projecting = layout.projection.map_or(0, |share| self.chunk * share.cycles_per_step() / 27);
        let ending = layout.projection.map_or(0, |share| share.rows * share.cols * 12 / 5);
        let work = spread.part_chunks * (convolving + providing + projecting + 182) + ending;

        let warps_per_quarter =
            (spread.tiles_at_once * spread.parts).div_ceil(gpu.multiprocessors) * self.warps / 4;
        let working = (tiles.div_ceil(spread.tiles_at_once) * work) as f64 * (warps_per_quarter as f64 + 2.0);
        let read = stride_y * stride_x * layer.expansion.map_or(layer.channels, |layer| layer.depth());
        let bytes = 2 * images * height * width * (read + layer.projection.unwrap_or(layer.channels));
        // A narrow chunk uses only part of each cache line that it fetches.
        let waste = if layer.expansion.is_none() { 7.5 / self.chunk as f64 } else { 0.0 };
        // The first tile runs with a cold instruction cache.
        let starting = 445 + 5 * convolving / 3;
        starting
            + overlapped([working, memory_cycles(bytes, gpu) * (1.0 + waste)]) as usize
            + layout.weight_bytes * 2 / (11 * self.warps)
    }
}

impl Share {
    fn cycles_per_step(&self) -> usize {
        self.rows * self.cols * 3 / 16 + 4 * self.rows + self.cols / 4
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{TILE_WIDTH} pixels of {}, {} warps", self.height, self.chunk, self.warps)
    }
}
