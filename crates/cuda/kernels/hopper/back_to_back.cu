// Two products in a row, of which the second is 1x1. A block takes its rows through all column tiles of the first.
// Each is finished in registers, where it already is an operand of the second product. With STORES_FIRST it goes to
// memory as well, for its other readers.
//
// A second warp feeds the second product's filters, whose depth was shuffled as the first one's filters were.

constexpr int TILE_BYTES = TILE_N * sizeof(Element), SECOND_STEPS = TILE_BYTES / 32;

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

// What the first epilogue reads for one tile.
struct Operands {
  First outputs[GROUPS][2];

  INLINE void load(const Params& p, const Tile& tile) {
    int row = tile.row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, col = tile.col + threadIdx.x % 4 * 8;
    UNROLL for (int i = 0; i < GROUPS * 2; i++) outputs[i / 2][i % 2].load(p, min(row + i % 2 * 8, p.rows - 1), col + i / 2 * 32);
  }

  template <class Epilogue = First> INLINE u32 finish(const Params& p, const Tile& tile, const Sums& sums, u32 (&results)[SECOND_STEPS][4]) {
    constexpr int WORDS = 2 * sizeof(Element);
    u32 overflow = 0;
    UNROLL for (int group = 0; group < GROUPS; group++) {
      int col = tile.col + group * 32 + threadIdx.x % 4 * 8;
      First::Columns columns;
      columns.load(p, col);
      UNROLL for (int h = 0; h < 2; h++) {
        const Epilogue& output = outputs[group][h];
        int row = tile.row + threadIdx.x / 32 * 16 + h * 8 + threadIdx.x % 32 / 4;
        float values[8];
        UNROLL for (int i = 0; i < 8; i++) values[i] = sum_at(sums, group, h, i);
        First::Result pack;
        u32 is_overflow = output.finish(p, columns, values, pack);
        if (row < p.rows) overflow |= is_overflow;
        if constexpr (STORES_FIRST) if (row < p.rows) output.put(p, columns, row, col, pack);
        UNROLL for (int i = 0; i < WORDS; i++) results[(group * WORDS + i) / 2][i % 2 * 2 + h] = pack.word(i);
      }
    }
    return overflow;
  }
};

INLINE void consume(const Params& p, Stages ring, SecondStages second) {
  await_inputs();
  Sums sums = {};
  Sum second_sums[1][SECOND_COLS / 8][4] = {};
  Operands operands;
  operands.load(p, Tile(p, first_tile(p)));
  u32 overflow = 0;
  for (u32 index = first_tile(p); index < p.tiles; index = next_tile(p, index), second.advance()) {
    Tile tile(p, index);
    multiply_tile(ring, p.slabs, sums);
    u32 results[SECOND_STEPS][4];
    overflow |= operands.finish(p, tile, sums, results);
    operands.load(p, Tile(p, min(next_tile(p, index), p.tiles - 1)));

    await_barrier(second.filled(), SECOND_FILTERS_STAY ? 0 : second.parity);
    u64 filters = describe_operand<SECOND_SLAB>(second.data());
    pin(results), pin(second_sums);
    begin_products();
    UNROLL for (int k = 0; k < SECOND_STEPS; k++)
      multiply_async(second_sums[0], results[k], filters + operand_offset<SECOND_SLAB, SECOND_COLS>(k * 32), tile.col > 0 || k > 0);
    commit_products();
    await_products<0>();
    pin(second_sums);
    if (!SECOND_FILTERS_STAY) report_drained(second.drained());

    if (tile.col + TILE_N < p.cols) continue;
    finish(p, second_sums, 0, p.out_cols, [&](int, int row) {
      row += tile.row + threadIdx.x / 32 * 16;
      return row < p.rows ? row : NO_ROW;
    });
  }
  p.check.note_overflow(overflow);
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
    consume(p, ring, second);
  } else {
    if constexpr (TRADES_REGISTERS) lower_registers<FEEDER_REGISTERS>();
    if (threadIdx.x == WARPS * 32) feed(p, ring, 0, p.slabs);
    if (threadIdx.x == WARPS * 32 + 32) feed_second(p, second);
  }
}
