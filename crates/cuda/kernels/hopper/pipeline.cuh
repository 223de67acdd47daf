// The main loop of a GEMM. One thread feeds a ring of stages through the tensor copy engine, which also gathers
// convolution windows, and each warpgroup multiplies 64 rows.

constexpr int TILE_M = 64 * WARPGROUPS;
constexpr int WARPS = 4 * WARPGROUPS;
constexpr int GROUPS = TILE_N / 32;
constexpr int STEPS = SLAB / 32;
constexpr int SLAB_ELEMENTS = SLAB / sizeof(Element);
constexpr int PARTNERS = IS_PAIRED ? 2 : 1;
constexpr int INPUT_BYTES = TILE_M * SLAB, FILTER_BYTES = TILE_N * SLAB * (SPLITS_OPERANDS ? 2 : 1);

typedef Ring<INPUT_BYTES + FILTER_BYTES> Stages;
typedef Sum Sums[TILE_N / 8][4];

// `col` counts within the batch, which is a group of a convolution.
struct Tile {
  int row, col, batch = 0;

  INLINE Tile(const Params& p, u32 index) {
    col = p.tiles_n.take(index) * TILE_N;
    if (HAS_BATCHES) batch = p.batches.take(index);
    index = p.sweep.at(index, (p.rows - 1u) / (TILE_M * PARTNERS) + 1);
    row = (IS_PAIRED ? 2 * index + blockIdx.y : index) * TILE_M;
  }

  INLINE Corner<2> corner(int warp) const { return {row + warp * 16, col}; }
  // The thread's upper or lower row.
  INLINE int own_row(int half_index) const { return row + threadIdx.x / 32 * 16 + half_index * 8 + threadIdx.x % 32 / 4; }
};

// Tiles are numbered row by row. With TAKES_WHOLE_ROWS they are dealt out by rows, and otherwise one by one.
INLINE u32 first_tile(const Params& p) { return TAKES_WHOLE_ROWS ? blockIdx.x * p.tiles_n.value : blockIdx.x; }

INLINE u32 next_tile(const Params& p, u32 index) {
  if (!TAKES_WHOLE_ROWS) return index + gridDim.x;
  u32 row = index;
  return p.tiles_n.take(row) + 1 < p.tiles_n.value ? index + 1 : (row + gridDim.x) * p.tiles_n.value;
}

// A position along the depth: a slab of the channels of one tap.
struct Slab {
  int channel, tap, x, y;

  INLINE Slab(const Params& p, u32 index) {
    channel = p.slabs_per_tap.take(index) * SLAB_ELEMENTS;
    tap = index;
    x = p.filter_width.take(index);
    y = index;
  }
};

INLINE void prefetch_maps(const Params& p) {
  prefetch_map(p.input_map);
  for (const TensorMap& map : p.filter_maps) prefetch_map(map);
}

INLINE void fetch_filters(const Params& p, const Stages& ring, const Tile& tile, const Slab& slab) {
  int depth = slab.tap * p.channels.value + slab.channel, own = IS_PAIRED ? blockIdx.y * (TILE_N / 2) : 0;
  int filter = tile.batch * p.packed_cols + tile.col + own;
  UNROLL for (int part = 0; part < (SPLITS_OPERANDS ? 2 : 1); part++) {
    u32 to = ring.data() + INPUT_BYTES + (part * TILE_N + own) * SLAB;
    if (IS_PAIRED) copy_tile_to_pair(to, p.filter_maps[part], ring.filled(), depth, filter);
    else copy_tile(to, p.filter_maps[part], ring.filled(), depth, filter);
  }
}

INLINE void feed(const Params& p, Stages ring, int first_slab, int end_slab) {
  if (!p.filters_are_constant) await_inputs();
  // The first round of filters is fetched while the previous kernel still runs.
  int prefetched = min(p.stages, end_slab - first_slab);
  for (Stages early = ring; early.stage < prefetched; early.stage++) {
    arrive_expecting(early.filled(), INPUT_BYTES + FILTER_BYTES);
    fetch_filters(p, early, Tile(p, first_tile(p)), Slab(p, first_slab + early.stage));
  }
  await_inputs();

  int issued = 0;
  for (u32 tile_index = first_tile(p); tile_index < p.tiles; tile_index = next_tile(p, tile_index)) {
    Tile tile(p, tile_index);
    u32 image = tile.row;
    int x = p.out_width.take(image) * p.stride[1] - p.padding[1];
    int y = p.out_height.take(image) * p.stride[0] - p.padding[0];
    for (int index = first_slab; index < end_slab; index++, issued++, ring.advance()) {
      Slab slab(p, index);
      if (issued >= prefetched) {
        ring.await_drained();
        // When the ring is a whole number of tiles long, each stage gets the same filters every round.
        bool filters_stay = p.filters_stay && issued >= p.stages;
        arrive_expecting(ring.filled(), INPUT_BYTES + (filters_stay ? 0 : FILTER_BYTES));
        if (!filters_stay) fetch_filters(p, ring, tile, slab);
      }
      int channel = tile.batch * p.channels.value + slab.channel;
      if (IS_MATRIX && p.sweep.spends_input) copy_spent_tile(ring.data(), p.input_map, ring.filled(), channel, tile.row);
      else if (IS_MATRIX) copy_tile(ring.data(), p.input_map, ring.filled(), channel, tile.row);
      else copy_windows(ring.data(), p.input_map, ring.filled(), channel, x, y, image,
                        slab.x * p.dilation[1], slab.y * p.dilation[0]);
    }
  }
  // The block must outlive its partner's last reports.
  if (IS_PAIRED) for (int stage = 0; stage < p.stages; stage++, ring.advance()) ring.await_drained();
}

INLINE void report_drained(u32 barrier) {
  if (threadIdx.x % 32 >= PARTNERS) return;
  if (IS_PAIRED) arrive_in_block(threadIdx.x % 32, barrier);
  else arrive(barrier);
}

template <class T> INLINE void multiply_tile(Stages& ring, int slabs, T (&sums)[TILE_N / 8][4]) {
  u32 in_use;
  auto multiply_slab = [&](bool is_first) {
    ring.await_filled();
    u64 input = describe_operand<SLAB>(ring.data() + threadIdx.x / 128 * 64 * SLAB);
    u64 filters = describe_operand<SLAB>(ring.data() + INPUT_BYTES);
    begin_products();
    UNROLL for (int k = 0; k < STEPS; k++) multiply_async(sums, input + 2 * k, filters + 2 * k, !is_first || k > 0);
    commit_products();
    if (!is_first) await_products<1>(), report_drained(in_use);
    in_use = ring.drained();
    ring.advance();
  };
  // With the first apart, the compiler sees that the last tile's sums are dead, and can finish them in place.
  multiply_slab(true);
  _Pragma("unroll 1") for (int slab = 1; slab < slabs; slab++) multiply_slab(false);
  await_products<0>();
  report_drained(in_use);
  pin(sums);
}
