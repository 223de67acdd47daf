// Two products in a row, of which the second is 1x1. A block takes its rows through all column tiles of the first.
// Each is finished in registers, where it already is an operand of the second product. With STORES_FIRST it goes to
// memory as well, for its other readers.
//
// A second warp feeds the second product's filters.

constexpr int TILE_BYTES = Chained<TILE_N>::ROW_BYTES;

typedef Ring<SECOND_COLS * TILE_BYTES> SecondStages;

INLINE void feed_second(const Params& p, SecondStages ring) {
  for (u32 index = first_tile(p); index < p.tiles; index = next_tile(p, index), ring.advance()) {
    ring.await_drained();
    arrive_expecting(ring.filled(), SECOND_COLS * TILE_BYTES);
    UNROLL for (int byte = 0; byte < TILE_BYTES; byte += SECOND_SLAB)
      copy_tile(ring.data() + byte * SECOND_COLS, p.second_map, ring.filled(), Tile(p, index).col + byte / sizeof(Element), 0);
    if (SECOND_FILTERS_STAY && ring.stage + 1 == ring.stages) return;
  }
}

template <class P> INLINE void consume(const P& p, Stages ring, SecondStages second, u8* memory) {
  TmaEpilogue<First, TILE_N, HAS_RESIDUAL> epilogue(memory);
  int warp = uniform_warp();
  await_inputs();
  epilogue.begin(p, Tile(p, first_tile(p)).corner(warp));
  Sums sums = {};
  Sum second_sums[1][SECOND_COLS / 8][4] = {};
  u32 overflow = 0;
  for (u32 index = first_tile(p); index < p.tiles; second.advance()) {
    multiply_tile(ring, p.slabs, sums);
    Tile tile(p, index), next(p, index = next_tile(p, index));
    int rows[2];
    UNROLL for (int h = 0; h < 2; h++) rows[h] = tile.own_row(h) < p.rows ? tile.own_row(h) : NO_ROW;
    Chained<TILE_N> results;
    if constexpr (STORES_FIRST)
      overflow |= epilogue.finish(p, tile.corner(warp), {rows[0] != NO_ROW, rows[1] != NO_ROW}, index < p.tiles, next.corner(warp), sums,
                                  [&](int group, int h, const auto& result) { results.keep(group, h, result); });
    else overflow |= results.finish<First>(p, sums, rows, tile.col);

    await_barrier(second.filled(), SECOND_FILTERS_STAY ? 0 : second.parity);
    results.multiply<SECOND_SLAB, SECOND_COLS>(second_sums[0], second.data(), tile.col > 0);
    await_products<0>();
    pin(second_sums);
    if (!SECOND_FILTERS_STAY) report_drained(second.drained());
    if (tile.col + TILE_N == p.cols) finish(p, second_sums, 0, p.out_cols, rows);
  }
  p.check.note_overflow(overflow);
  epilogue.end();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];
  release_next_kernel();
  u32 base = shared_address(shared), after_stages = base + p.stages * (INPUT_BYTES + FILTER_BYTES);
  u32 barriers = after_stages + p.second_stages * SECOND_COLS * TILE_BYTES;
  Stages ring{base, barriers, p.stages};
  SecondStages second{after_stages, barriers + RING_BARRIER_BYTES, p.second_stages};
  ring.init(WARPS);
  second.init(WARPS);
  if (threadIdx.x == WARPS * 32) prefetch_maps(p);
  __syncthreads();

  if (uniform_warp() < WARPS) {
    if constexpr (TRADES_REGISTERS) raise_registers<REGISTERS>();
    consume(p, ring, second, shared + (barriers - base) + 2 * RING_BARRIER_BYTES);
  } else {
    if constexpr (TRADES_REGISTERS) lower_registers<FEEDER_REGISTERS>();
    if (threadIdx.x == WARPS * 32) feed(p, ring, 0, p.slabs);
    if (threadIdx.x == WARPS * 32 + 32) feed_second(p, second);
  }
}
