// A residual bottleneck whose weights all stay in shared memory: a convolution of stride 1, the 1x1 one that widens it
// and adds the residual, and perhaps the 1x1 one with which the next bottleneck narrows that again. Only the wide
// result and the narrow one reach memory, and the products run while it is busy.
//
// Each warpgroup works alone, on squares of 8x8 pixels, and reads their patches as patches.cu does.

typedef ImageTile<8, 8> Square;

constexpr int TAPS = WINDOW[0] * WINDOW[1], TAP_BYTES = INNER_COLS * PIXEL_BYTES;
constexpr int INNER_BYTES = Chained<INNER_COLS>::ROW_BYTES, TILE_BYTES = Chained<TILE_N>::ROW_BYTES;
constexpr int NARROW_SLAB = TILE_BYTES < 128 ? TILE_BYTES : 128;

// Offsets in shared memory.
constexpr int WIDE_FILTERS = TAPS * TAP_BYTES, NARROW_FILTERS = WIDE_FILTERS + WIDE_COLS * INNER_BYTES;
constexpr int PATCHES = NARROW_FILTERS + NARROW_COLS * WIDE_COLS * sizeof(Element);
constexpr int BARRIERS = PATCHES + WARPGROUPS * PATCH_STAGE_BYTES, EPILOGUE = BARRIERS + 256;

template <class P> INLINE void fetch_filters(const P& p, u32 shared, u32 barrier) {
  arrive_expecting(barrier, PATCHES);
  for (int tap = 0; tap < TAPS; tap++) copy_tile(shared + tap * TAP_BYTES, p.inner_map, barrier, tap * PIXEL_BYTES / sizeof(Element), 0);
  for (int col = 0; col < WIDE_COLS; col += TILE_N) copy_tile(shared + WIDE_FILTERS + col * INNER_BYTES, p.wide_map, barrier, 0, col);
  if constexpr (NARROW_COLS > 0)
    for (int byte = 0; byte < WIDE_COLS * sizeof(Element); byte += NARROW_SLAB)
      copy_tile(shared + NARROW_FILTERS + byte * NARROW_COLS, p.narrow_map, barrier, byte / sizeof(Element), 0);
}

// A warpgroup's input.
struct Patch {
  u32 data, filled, drained, parity = 0;

  INLINE void fetch(const Params& p, const Square& square) const {
    arrive_expecting(filled, PATCH[0] * PATCH[1] * PIXEL_BYTES);
    copy_box(data, p.input_map, filled, {square.image, square.y - p.padding[0], square.x - p.padding[1], 0});
  }

  INLINE void convolve(u32 filters, Sum (&sums)[INNER_COLS / 8][4]) const {
    await_barrier(filled, parity);
    u64 input = describe_operand<PIXEL_BYTES, PATCH[1]>(data), taps = describe_operand<PIXEL_BYTES>(filters);
    pin(sums);
    begin_products();
    UNROLL for (int tap = 0; tap < TAPS; tap++) {
      int pixel = tap / WINDOW[1] * DILATION[0] * PATCH[1] + tap % WINDOW[1] * DILATION[1];
      UNROLL for (int k = 0; k < PIXEL_BYTES; k += 32)
        multiply_async(sums, input + (pixel * PIXEL_BYTES + k) / 16, taps + (tap * TAP_BYTES + k) / 16, tap > 0 || k > 0);
    }
    commit_products();
    await_products<0>();
    pin(sums);
    if (threadIdx.x % 32 == 0) arrive(drained);
  }
};

template <class P> INLINE void work(const P& p, u8* memory, Patch patch, u32 filters_barrier) {
  TmaEpilogue<Widening, TILE_N, HAS_RESIDUAL> epilogue(memory + EPILOGUE);
  u32 shared = shared_address(memory), index = uniform_warp() / 4 * gridDim.x + blockIdx.x, overflow = 0;
  int first_y = uniform_warp() % 4 * 2;
  auto corner = [&](const Square& square) { return Corner<4>{square.image, square.y + first_y, square.x, 0}; };
  bool is_fetcher = threadIdx.x % 128 == 0;
  if (index >= p.tiles) return;
  await_inputs();
  if (is_fetcher) patch.fetch(p, Square(p, index));
  epilogue.begin(p, corner(Square(p, index)));
  await_barrier(filters_barrier, 0);

  for (bool has_next = true; has_next; patch.parity ^= 1) {
    Square square(p, index), next(p, index += WARPGROUPS * gridDim.x);
    has_next = index < p.tiles;
    int rows[2];
    UNROLL for (int h = 0; h < 2; h++) {
      int y = square.y + first_y + h, x = square.x + threadIdx.x % 32 / 4;
      rows[h] = pixel_row(p, square.image, y, x);
    }
    Sum inner_sums[INNER_COLS / 8][4] = {};
    patch.convolve(shared, inner_sums);
    Chained<INNER_COLS> inner;
    overflow |= inner.finish<Inner>(p, inner_sums, rows, 0);
    if (is_fetcher && has_next) await_barrier(patch.drained, patch.parity), patch.fetch(p, next);
    __syncwarp();

    Sum sums[TILE_N / 8][4] = {}, narrow_sums[1][NARROW_COLS ? NARROW_COLS / 8 : 1][4] = {};
    Chained<TILE_N> wide;
    UNROLL for (int col = 0; col < WIDE_COLS; col += TILE_N) {
      inner.multiply<INNER_BYTES, TILE_N>(sums, shared + WIDE_FILTERS + col * INNER_BYTES, false);
      // That is also the end of the last tile's narrowing product.
      await_products<0>();
      pin(sums);
      bool is_last = col + TILE_N == WIDE_COLS;
      overflow |= epilogue.finish(p, corner(square).moved(col), {rows[0] != NO_ROW, rows[1] != NO_ROW}, !is_last || has_next,
                                  is_last ? corner(next) : corner(square).moved(col + TILE_N), sums,
                                  [&](int group, int h, const auto& result) { if constexpr (NARROW_COLS > 0) wide.keep(group, h, result); });
      if constexpr (NARROW_COLS > 0)
        wide.multiply<NARROW_SLAB, NARROW_COLS>(narrow_sums[0], shared + NARROW_FILTERS + col * sizeof(Element) * NARROW_COLS, col > 0);
    }
    if constexpr (NARROW_COLS > 0) {
      await_products<0>();
      pin(narrow_sums);
      finish(p, narrow_sums, 0, p.out_cols, rows);
    }
  }
  p.check.note_overflow(overflow);
  epilogue.end();
}

extern "C" __global__ void __launch_bounds__(128 * WARPGROUPS, 1) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 memory[];
  release_next_kernel();
  u32 shared = shared_address(memory), warpgroup = uniform_warp() / 4, filters_barrier = shared + BARRIERS;
  u32 own_barriers = filters_barrier + 16 * (warpgroup + 1);
  Patch patch{shared + PATCHES + warpgroup * PATCH_STAGE_BYTES, own_barriers, own_barriers + 8};
  if (threadIdx.x % 128 == 0) init_barrier(patch.filled, 1), init_barrier(patch.drained, 4), publish_shared_memory();
  if (threadIdx.x == 0) init_barrier(filters_barrier, 1), publish_shared_memory(), fetch_filters(p, shared, filters_barrier);
  __syncthreads();
  work(p, memory, patch, filters_barrier);
}
