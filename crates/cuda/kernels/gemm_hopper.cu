// The implicit GEMM of gemm_warp.cu, for Hopper. One thread feeds a ring of stages through the tensor copy
// engine, which also gathers convolution windows. Each warpgroup multiplies 64 rows and finishes them
// straight from its registers, while the ring already fills with the block's next tile.
//
// With SPLITS > 1, the blocks of a cluster (blockIdx.y) share one tile's depth and add up their sums
// through each other's shared memory. That fills the GPU when there are few rows.

constexpr int TILE_M = 64 * WARPGROUPS;
constexpr int WARPS = 4 * WARPGROUPS;
constexpr int GROUPS = TILE_N / 32;
constexpr int SLAB_ELEMENTS = SLAB / sizeof(Element);
constexpr int INPUT_BYTES = TILE_M * SLAB, FILTER_BYTES = TILE_N * SLAB;
constexpr int MAX_STAGES = 16;
// How many column groups' operands (a residual, say) are loaded before they are needed: as many as fit in half
// of the registers that the sums and the addresses leave.
constexpr int FITTING = (REGISTERS - TILE_N / 2 - 24 - int(sizeof(Output::Columns)) / 4) / int(sizeof(Output) + 1);
constexpr int AHEAD = FITTING < 1 ? 1 : FITTING < GROUPS ? FITTING : GROUPS;

struct Ring {
  u32 base, barriers;
  int stage = 0;
  u32 parity = 0;

  INLINE u32 input() const { return base + stage * (INPUT_BYTES + FILTER_BYTES); }
  INLINE u32 filters() const { return input() + INPUT_BYTES; }
  INLINE u32 filled() const { return barriers + stage * 8; }
  INLINE u32 drained() const { return filled() + MAX_STAGES * 8; }
  INLINE void advance(const Params& p) {
    if (++stage == p.stages) stage = 0, parity ^= 1;
  }
};

// A position along the depth: a slab of the channels of one tap.
struct Slab {
  int channel, tap, x, y;

  INLINE Slab(const Params& p, u32 index) {
    channel = p.slabs_per_tap.take(index) * SLAB_ELEMENTS;
    tap = index;
    x = p.filter_width.take(index);
    y = index;
  }
  INLINE int depth(const Params& p) const { return tap * p.channels.value + channel; }
};

INLINE void feed(const Params& p, Ring ring, int first_slab, int end_slab) {
  if (!p.filters_are_constant) await_inputs();
  // The first round of filters is fetched while the previous kernel still runs.
  u32 first_tile = blockIdx.x;
  int first_col = p.tiles_n.take(first_tile) * TILE_N;
  int prefetched = min(p.stages, end_slab - first_slab);
  for (Ring early = ring; early.stage < prefetched; early.stage++) {
    arrive_expecting(early.filled(), INPUT_BYTES + FILTER_BYTES);
    copy_tile(early.filters(), p.filter_map, early.filled(), Slab(p, first_slab + early.stage).depth(p), first_col);
  }
  await_inputs();

  int issued = 0;
  for (u32 tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    u32 image = tile;
    int col = p.tiles_n.take(image) * TILE_N, row = image *= TILE_M;
    int x = p.out_width.take(image) * p.stride[1] - p.padding[1];
    int y = p.out_height.take(image) * p.stride[0] - p.padding[0];
    for (int index = first_slab; index < end_slab; index++, issued++, ring.advance(p)) {
      Slab slab(p, index);
      if (issued >= prefetched) {
        await_barrier(ring.drained(), ring.parity ^ 1);
        // When the ring is a whole number of tiles long, each stage gets the same filters every round.
        bool filters_stay = p.filters_stay && issued >= p.stages;
        arrive_expecting(ring.filled(), INPUT_BYTES + (filters_stay ? 0 : FILTER_BYTES));
        if (!filters_stay) copy_tile(ring.filters(), p.filter_map, ring.filled(), slab.depth(p), col);
      }
      if (IS_MATRIX) copy_tile(ring.input(), p.input_map, ring.filled(), slab.channel, row);
      else copy_windows(ring.input(), p.input_map, ring.filled(), slab.channel, x, y, image,
                        slab.x * p.dilation[1], slab.y * p.dilation[0]);
    }
  }
}

INLINE void multiply_tile(const Params& p, Ring& ring, int slabs, Sum (&sums)[TILE_N / 2]) {
  bool reports = threadIdx.x % 32 == 0;
  u32 in_use = 0;
  _Pragma("unroll 1") for (int slab = 0; slab < slabs; slab++, ring.advance(p)) {
    await_barrier(ring.filled(), ring.parity);
    u64 input = describe_operand<SLAB>(ring.input() + threadIdx.x / 128 * 64 * SLAB);
    u64 filters = describe_operand<SLAB>(ring.filters());
    begin_products();
    UNROLL for (int k = 0; k < SLAB / 32; k++) multiply_async(sums, input + 2 * k, filters + 2 * k, slab > 0 || k > 0);
    commit_products();
    await_products<1>();
    if (slab > 0 && reports) arrive(in_use);
    in_use = ring.drained();
  }
  await_products<0>();
  if (reports) arrive(in_use);
  UNROLL for (int i = 0; i < TILE_N / 2; i++) pin(sums[i]);
}

// A piece is what one warp holds of eight rows and 32 columns. Pieces are dealt out over the cluster.
INLINE int piece_index(int group, int half_index) { return (group * 2 + half_index) * WARPS + threadIdx.x / 32; }
INLINE bool owns(int group, int half_index) { return piece_index(group, half_index) % SPLITS == blockIdx.y; }
INLINE int sum_index(int group, int half_index, int i) { return (group * 4 + i / 2) * 4 + half_index * 2 + i % 2; }

// Leaves the whole sum of each piece with the block that owns it.
INLINE void add_across_cluster(Sum (&sums)[TILE_N / 2], uint4* exchange) {
  auto slot = [&](int piece, int sender) { return exchange + (piece / SPLITS * SPLITS + sender) * 64 + threadIdx.x % 32; };
  UNROLL for (int part = 0; part < GROUPS * 2; part++) {
    Pack<Sum, 8> values;
    UNROLL for (int i = 0; i < 8; i++) values.lane[i] = sums[sum_index(part / 2, part % 2, i)];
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
        Sum& sum = sums[sum_index(part / 2, part % 2, i)];
        sum = sender == 0 ? values.lane[i] : sum + values.lane[i];
      }
    }
  }
}

INLINE void consume(const Params& p, Ring ring, int slabs, uint4* exchange) {
  await_inputs();
  int lane = threadIdx.x % 32;
  Sum sums[TILE_N / 2] = {};
  for (u32 tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    u32 tile_m = tile;
    int first_col = p.tiles_n.take(tile_m) * TILE_N + lane % 4 * 8;
    int first_row = tile_m * TILE_M + threadIdx.x / 32 * 16 + lane / 4;
    // Loads beyond the edge are clamped rather than skipped, so that they need no branches.
    auto clamped_col = [&](int group) { return min(first_col + group * 32, (p.cols - 1) & ~7); };
    Output::Columns columns;
    Output outputs[AHEAD][2];
    auto load_operands = [&](int group) {
      UNROLL for (int h = 0; h < 2; h++)
        outputs[group % AHEAD][h].load(p, min(first_row + 8 * h, p.rows - 1), clamped_col(group));
    };
    columns.load(p, clamped_col(0));
    UNROLL for (int group = 0; group < AHEAD; group++) load_operands(group);

    multiply_tile(p, ring, slabs, sums);
    if (SPLITS > 1) add_across_cluster(sums, exchange);

    u32 overflow = 0;
    UNROLL for (int group = 0; group < GROUPS; group++) {
      UNROLL for (int h = 0; h < 2; h++) {
        float values[8];
        UNROLL for (int i = 0; i < 8; i++) values[i] = sums[sum_index(group, h, i)];
        int row = first_row + 8 * h, col = first_col + group * 32;
        bool is_wanted = row < p.rows && col < p.cols && (SPLITS == 1 || owns(group, h));
        if (is_wanted) overflow |= outputs[group % AHEAD][h].store(p, columns, row, col, values);
      }
      if (group + 1 < GROUPS) columns.load(p, clamped_col(group + 1));
      if (group + AHEAD < GROUPS) load_operands(group + AHEAD);
    }
    p.check.note_overflow(overflow);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];
  release_next_kernel();
  u8* after_stages = shared + p.stages * (INPUT_BYTES + FILTER_BYTES);
  Ring ring{shared_address(shared), shared_address(after_stages)};
  if (threadIdx.x < p.stages) {
    init_barrier(ring.filled() + threadIdx.x * 8, 1);
    init_barrier(ring.drained() + threadIdx.x * 8, WARPS);
    publish_barriers();
  }
  if (threadIdx.x == WARPS * 32) {
    prefetch_map(p.input_map);
    prefetch_map(p.filter_map);
  }
  if (SPLITS > 1) sync_cluster();
  else __syncthreads();

  int first_slab = p.slabs * blockIdx.y / SPLITS, end_slab = p.slabs * (blockIdx.y + 1) / SPLITS;
  // The shuffle tells the compiler that a warp takes one branch, or it would serialise the products.
  if (__shfl_sync(~0u, threadIdx.x / 32, 0) < WARPS) {
    if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
    consume(p, ring, end_slab - first_slab, reinterpret_cast<uint4*>(after_stages + 2 * MAX_STAGES * 8));
  } else {
    if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FEEDER_REGISTERS));
    if (threadIdx.x == WARPS * 32) feed(p, ring, first_slab, end_slab);
  }
}
