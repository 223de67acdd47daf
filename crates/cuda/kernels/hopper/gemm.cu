// The implicit GEMM of gemm_warp.cu, for Hopper. Each warpgroup finishes its rows, straight from its registers or
// through tma_epilogue.cuh, while the ring of pipeline.cuh already fills with the block's next tile.
//
// The blocks of a cluster (blockIdx.y) can work together in one of two ways:
// - With SPLITS > 1, they share one tile's depth and add up their sums through each other's shared memory. That
//   fills the GPU when there are few rows.
// - With IS_PAIRED, two tiles lie one below the other, and each block fetches half of their filters for both.
//   Large products are limited by what L2 delivers.

// How many column groups' operands (a residual, say) are loaded before they are needed: as many as fit in half
// of the registers that the products and the addresses leave.
constexpr int FITTING = (REGISTERS - PRODUCT_REGISTERS - 24 - int(sizeof(Output::Columns)) / 4) / int(sizeof(Output) + 1);
constexpr int AHEAD = FITTING < 1 ? 1 : FITTING < GROUPS ? FITTING : GROUPS;

// The part of a tile's depth that this block adds up.
struct Depth {
  int first_slab, end_slab;
};

// The input is split in registers. The filters come whole, which counts as their high parts, and then as their low parts.
template <class T> INLINE void multiply_split_tile(Stages& ring, int slabs, T (&sums)[TILE_N / 8][4]) {
  int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
  T part[TILE_N / 8][4] = {};
  UNROLL for (int i = 0; i < TILE_N / 2; i++) sums[i / 4][i % 4] = 0;
  _Pragma("unroll 1") for (int slab = 0; slab < slabs; slab++, ring.advance()) {
    ring.await_filled();
    SplitFragment input[STEPS];
    UNROLL for (int k = 0; k < STEPS; k++) input[k].load(ring.data() + swizzled_offset<SLAB>(row * SLAB + k * 32 + lane / 16 * 16));
    u64 high = describe_operand<SLAB>(ring.data() + INPUT_BYTES), low = high + TILE_N * SLAB / 16;
    auto multiply = [&](auto step) {
      UNROLL for (int k = 0; k < STEPS; k++) pin(input[k].high), pin(input[k].low);
      pin(part);
      begin_products();
      UNROLL for (int k = 0; k < STEPS; k++) step(k);
      commit_products();
      await_products<0>();
      pin(part);
    };
    multiply([&](int k) { multiply_async(part, input[k].high, high + 2 * k, k > 0); });
    UNROLL for (int i = 0; i < TILE_N / 2; i++) sums[i / 4][i % 4] += part[i / 4][i % 4];
    pin(sums);
    multiply([&](int k) {
      multiply_async(part, input[k].low, high + 2 * k, k > 0);
      multiply_async(part, input[k].high, low + 2 * k, true);
    });
    report_drained(ring.drained());
    add_corrections(sums, part);
  }
}

template <class T> INLINE void multiply_gated_tile(const Params& p, const Tile& tile, Stages& ring, Depth depth, T (&sums)[TILE_N / 8][4]) {
  int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane % 16;
  Gate<STEPS> gate;
  gate.place(p, tile.own_row(0));
  gate.load(p, depth.first_slab * SLAB_ELEMENTS);
  u32 overflow = 0;
  UNROLL for (int i = 0; i < TILE_N / 2; i++) sums[i / 4][i % 4] = 0;
  _Pragma("unroll 1") for (int slab = depth.first_slab; slab < depth.end_slab; ring.advance()) {
    ring.await_filled();
    u32 input[STEPS][4];
    UNROLL for (int k = 0; k < STEPS; k++)
      load_fragments(input[k], ring.data() + swizzled_offset<SLAB>(row * SLAB + k * 32 + lane / 16 * 16));
    UNROLL for (int k = 0; k < STEPS; k++) overflow |= gate.apply(k, input[k]);
    u64 filters = describe_operand<SLAB>(ring.data() + INPUT_BYTES);
    pin(input), pin(sums);
    begin_products();
    UNROLL for (int k = 0; k < STEPS; k++) multiply_async(sums, input[k], filters + 2 * k, true);
    commit_products();
    gate.load(p, ++slab * SLAB_ELEMENTS);
    await_products<0>();
    pin(sums);
    report_drained(ring.drained());
  }
  p.check.note_overflow(overflow);
}

template <class T> INLINE void multiply(const Params& p, const Tile& tile, Stages& ring, Depth depth, T (&sums)[TILE_N / 8][4]) {
  if constexpr (SPLITS_OPERANDS) multiply_split_tile(ring, depth.end_slab - depth.first_slab, sums);
  else if constexpr (IS_GATED) multiply_gated_tile(p, tile, ring, depth, sums);
  else multiply_tile(ring, depth.end_slab - depth.first_slab, sums);
}

// A piece is what one warp holds of eight rows and 32 columns. Pieces are dealt out over the cluster.
INLINE int piece_index(int group, int half_index) { return (group * 2 + half_index) * WARPS + threadIdx.x / 32; }
INLINE bool owns(int group, int half_index) { return piece_index(group, half_index) % SPLITS == blockIdx.y; }

// Leaves the whole sum of each piece with the block that owns it.
INLINE void add_across_cluster(Sums& sums, uint4* exchange) {
  auto slot = [&](int piece, int sender) { return exchange + (piece / SPLITS * SPLITS + sender) * 64 + threadIdx.x % 32; };
  UNROLL for (int part = 0; part < GROUPS * 2; part++) {
    Pack<Sum, 8> values;
    UNROLL for (int i = 0; i < 8; i++) values.lane[i] = sum_at(sums, part / 2, part % 2, i);
    int piece = piece_index(part / 2, part % 2);
    UNROLL for (int i = 0; i < 2; i++)
      store_in_block(piece % SPLITS, shared_address(slot(piece, blockIdx.y) + 32 * i), values.chunk[i]);
  }
  sync_cluster();
  UNROLL for (int part = 0; part < GROUPS * 2; part++) {
    if (!owns(part / 2, part % 2)) continue;
    UNROLL for (int sender = 0; sender < SPLITS; sender++) {
      Pack<Sum, 8> values;
      UNROLL for (int i = 0; i < 2; i++) values.chunk[i] = slot(piece_index(part / 2, part % 2), sender)[32 * i];
      UNROLL for (int i = 0; i < 8; i++) {
        Sum& sum = sum_at(sums, part / 2, part % 2, i);
        sum = sender == 0 ? values.lane[i] : sum + values.lane[i];
      }
    }
  }
}

INLINE void consume_directly(const Params& p, Stages ring, Depth depth, uint4* exchange) {
  await_inputs();
  int lane = threadIdx.x % 32;
  Sums sums = {};
  for (u32 tile_index = first_tile(p); tile_index < p.tiles; tile_index = next_tile(p, tile_index)) {
    Tile tile(p, tile_index);
    int first_row = tile.own_row(0), first_col = tile.col + lane % 4 * 8, batch_col = tile.batch * p.cols;
    // Loads beyond the edge are clamped rather than skipped, so that they need no branches.
    auto clamped_col = [&](int group) { return batch_col + min(first_col + group * 32, (p.cols - 1) & ~7); };
    Output::Columns columns;
    Output outputs[AHEAD][2];
    auto load_operands = [&](int group) {
      UNROLL for (int h = 0; h < 2; h++)
        outputs[group % AHEAD][h].load(p, min(first_row + 8 * h, p.rows - 1), clamped_col(group));
    };
    columns.load(p, clamped_col(0));
    UNROLL for (int group = 0; group < AHEAD; group++) load_operands(group);

    multiply(p, tile, ring, depth, sums);
    if (SPLITS > 1) add_across_cluster(sums, exchange);

    u32 overflow = 0;
    UNROLL for (int group = 0; group < GROUPS; group++) {
      UNROLL for (int h = 0; h < 2; h++) {
        float values[8];
        UNROLL for (int i = 0; i < 8; i++) values[i] = sum_at(sums, group, h, i);
        int row = first_row + 8 * h, col = first_col + group * 32;
        bool is_wanted = row < p.rows && col < p.cols && (SPLITS == 1 || owns(group, h));
        if (is_wanted) overflow |= outputs[group % AHEAD][h].store(p, columns, row, batch_col + col, values);
      }
      if (group + 1 < GROUPS) columns.load(p, clamped_col(group + 1));
      if (group + AHEAD < GROUPS) load_operands(group + AHEAD);
    }
    p.check.note_overflow(overflow);
  }
}

// As a template, so that the branch not taken need not compile.
template <class Epilogue, class P> INLINE void consume(const P& p, Stages ring, Depth depth, u8* memory) {
  if constexpr (HAS_TMA_EPILOGUE) {
    TmaEpilogue<Epilogue, TILE_N, HAS_RESIDUAL> epilogue(memory);
    int warp = uniform_warp();
    await_inputs();
    epilogue.begin(p, Tile(p, first_tile(p)).corner(warp));
    Sums sums = {};
    u32 overflow = 0;
    for (u32 index = first_tile(p); index < p.tiles;) {
      multiply(p, Tile(p, index), ring, depth, sums);
      Tile tile(p, index), next(p, index = next_tile(p, index));
      overflow |= epilogue.finish(p, tile.corner(warp), {tile.own_row(0) < p.rows, tile.own_row(1) < p.rows}, index < p.tiles,
                                  next.corner(warp), sums, [](int, int, const auto&) {});
    }
    p.check.note_overflow(overflow);
    epilogue.end();
  } else {
    consume_directly(p, ring, depth, reinterpret_cast<uint4*>(memory));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];
  release_next_kernel();
  u8* after_stages = shared + p.stages * (INPUT_BYTES + FILTER_BYTES);
  Stages ring{shared_address(shared), shared_address(after_stages), p.stages};
  ring.init(WARPS * PARTNERS);
  if (threadIdx.x == WARPS * 32) prefetch_maps(p);
  if (SPLITS > 1 || IS_PAIRED) sync_cluster();
  else __syncthreads();

  int split = SPLITS > 1 ? blockIdx.y : 0, first_slab = p.slabs * split / SPLITS, end_slab = p.slabs * (split + 1) / SPLITS;
  if (uniform_warp() < WARPS) {
    if constexpr (TRADES_REGISTERS) raise_registers<REGISTERS>();
    consume<Output>(p, ring, {first_slab, end_slab}, after_stages + RING_BARRIER_BYTES);
  } else {
    if constexpr (TRADES_REGISTERS) lower_registers<FEEDER_REGISTERS>();
    if (threadIdx.x == WARPS * 32) feed(p, ring, first_slab, end_slab);
  }
}
