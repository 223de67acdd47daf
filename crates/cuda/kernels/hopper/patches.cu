// A convolution of stride 1 on Hopper that fetches each patch of its input once, rather than once for every tap.
// The tensor cores read each tap's operand as a shifted view of that patch. With few filters, fetching is all the cost.
//
// The 64 rows of a product are a square of 8x8 pixels. A warpgroup has SQUARES of them, one below the other, and
// warpgroups lie side by side. One warp feeds a ring of patches, a slab of channels at a time, and another a ring
// of filters, a row of taps at a time. With FILTERS_STAY, that ring holds all of them, and is filled once.

constexpr int WARPS = 4 * WARPGROUPS;
constexpr int SLAB_ELEMENTS = SLAB / sizeof(Element);
constexpr int TAP_BYTES = TILE_N * SLAB;

typedef Ring<PATCH_STAGE_BYTES> Patches;
typedef Ring<WINDOW[1] * TAP_BYTES> Filters;

// `col` counts within the batch, which is a group of the convolution.
struct Tile {
  int col, batch, x, y, image;

  INLINE Tile(const Params& p, u32 index) {
    col = p.tiles_n.take(index) * TILE_N;
    batch = p.batches.take(index);
    index = p.sweep.at(index, p.tiles_down);
    x = p.tiles_x.take(index) * 8 * WARPGROUPS;
    y = p.tiles_y.take(index) * 8 * SQUARES;
    image = index;
  }
};

INLINE void feed_patches(const Params& p, Patches patches) {
  prefetch_map(p.input_map);
  await_inputs();
  for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    Tile tile(p, index);
    for (int channel = 0; channel < p.channels; channel += SLAB_ELEMENTS, patches.advance()) {
      patches.await_drained();
      arrive_expecting(patches.filled(), PATCH[0] * PATCH[1] * SLAB);
      copy_box(patches.data(), p.input_map, patches.filled(),
               {tile.image, tile.y - p.padding[0], tile.x - p.padding[1], tile.batch * p.channels + channel});
    }
  }
}

INLINE void feed_filters(const Params& p, Filters filters) {
  if (!p.filters_are_constant) await_inputs();
  for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    Tile tile(p, index);
    for (int channel = 0; channel < p.channels; channel += SLAB_ELEMENTS) {
      for (int y = 0; y < WINDOW[0]; y++, filters.advance()) {
        filters.await_drained();
        arrive_expecting(filters.filled(), WINDOW[1] * TAP_BYTES);
        for (int x = 0; x < WINDOW[1]; x++)
          copy_tile(filters.data() + x * TAP_BYTES, p.filter_map, filters.filled(), (y * WINDOW[1] + x) * p.channels + channel,
                    tile.batch * p.packed_cols + tile.col);
      }
    }
    if (FILTERS_STAY) return;
  }
}

INLINE void multiply_tile(const Params& p, Patches& patches, Filters& filters, Sum (&sums)[SQUARES][TILE_N / 8][4]) {
  // The barriers of what the products in flight are the last to read.
  u32 used_patch = 0, used_filters = 0;
  auto report_drained = [&] {
    if (threadIdx.x % 32 == 0 && used_patch) arrive(used_patch);
    if (threadIdx.x % 32 == 0 && used_filters) arrive(used_filters);
  };
  _Pragma("unroll 1") for (int channel = 0; channel < p.channels; channel += SLAB_ELEMENTS, patches.advance()) {
    patches.await_filled();
    _Pragma("unroll 1") for (int y = 0; y < WINDOW[0]; y++, filters.advance()) {
      await_barrier(filters.filled(), FILTERS_STAY ? 0 : filters.parity);
      u64 input = describe_operand<SLAB, PATCH[1]>(patches.data() + (y * DILATION[0] * PATCH[1] + threadIdx.x / 128 * 8) * SLAB);
      u64 taps = describe_operand<SLAB>(filters.data());
      begin_products();
      UNROLL for (int x = 0; x < WINDOW[1]; x++)
        UNROLL for (int k = 0; k < SLAB; k += 32)
          UNROLL for (int square = 0; square < SQUARES; square++)
            multiply_async(sums[square], input + ((square * 8 * PATCH[1] + x * DILATION[1]) * SLAB + k) / 16,
                           taps + (x * TAP_BYTES + k) / 16, channel > 0 || y > 0 || x > 0 || k > 0);
      commit_products();
      await_products<1>();
      report_drained();
      used_patch = y == WINDOW[0] - 1 ? patches.drained() : 0;
      used_filters = FILTERS_STAY ? 0 : filters.drained();
    }
  }
  await_products<0>();
  report_drained();
  pin(sums);
}

INLINE void consume(const Params& p, Patches patches, Filters filters) {
  await_inputs();
  int warp = threadIdx.x / 32;
  Sum sums[SQUARES][TILE_N / 8][4] = {};
  for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    multiply_tile(p, patches, filters, sums);
    Tile tile(p, index);
    int batch_col = tile.batch * p.cols;
    finish_rows(p, sums, batch_col + tile.col, batch_col + p.cols, [&](int square, int row) {
      int y = tile.y + square * 8 + warp % 4 * 2 + row / 8, x = tile.x + warp / 4 * 8 + row % 8;
      return pixel_row(p, tile.image, y, x);
    });
  }
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + 2), BLOCKS_PER_SM) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];
  release_next_kernel();
  u32 base = shared_address(shared), after_patches = base + p.patch_stages * PATCH_STAGE_BYTES;
  u32 barriers = after_patches + p.filter_stages * WINDOW[1] * TAP_BYTES;
  Patches patches{base, barriers, p.patch_stages};
  Filters filters{after_patches, barriers + RING_BARRIER_BYTES, p.filter_stages};
  patches.init(WARPS);
  filters.init(WARPS);
  __syncthreads();
  if (uniform_warp() < WARPS) consume(p, patches, filters);
  else if (threadIdx.x == WARPS * 32) feed_patches(p, patches);
  else if (threadIdx.x == WARPS * 32 + 32) feed_filters(p, filters);
}
