// The tiles of softmax.cuh on Hopper. A warpgroup has 64 queries. A block goes through jobs, each of which is some queries
// of one head, and the copy engine stays two tiles of keys and values ahead, also from one job to the next. Several
// blocks share a multiprocessor, so that one's softmax overlaps another's products.

constexpr int QUERIES = 64 * WARPGROUPS;
constexpr int ROW_BYTES = DEPTH * sizeof(Element), SLABS = ROW_BYTES / SLAB;
constexpr int QUERY_BYTES = QUERIES * ROW_BYTES, TILE_BYTES = KEYS * ROW_BYTES;

struct Job {
  int first_query;
  Head head;

  INLINE Job(const Params& p, u32 index) : first_query(p.query_tiles.take(index) * QUERIES), head(p, index) {}
};

// A place among a block's tiles, and its buffers. There are two of each, which take turns.
struct Cursor {
  u32 shared, job = blockIdx.x, jobs_done = 0, tiles_done = 0;
  int first_key = 0;

  INLINE u32 queries() const { return shared + jobs_done % 2 * QUERY_BYTES; }
  INLINE u32 tile(Role role) const { return shared + 2 * QUERY_BYTES + buffer(role) * TILE_BYTES; }
  INLINE u32 barrier(Role role) const { return shared + 2 * QUERY_BYTES + 4 * TILE_BYTES + buffer(role) * 8; }
  INLINE u32 buffer(Role role) const { return tiles_done % 2 * 2 + (role == VALUE); }
  INLINE void await(Role role) const { await_barrier(barrier(role), tiles_done / 2 % 2); }
  INLINE void advance(const Params& p) {
    tiles_done++, first_key += KEYS;
    if (first_key >= p.keys) first_key = 0, jobs_done++, job += gridDim.x;
  }
};

template <int ROWS> INLINE void fetch(const Params& p, Head head, Role role, int first_row, u32 to, u32 barrier) {
  UNROLL for (int slab = 0; slab < SLABS; slab++)
    copy_box(to + slab * ROWS * SLAB, p.maps[role], barrier,
             {head.batch_of(p, role), head.head_of(p, role), first_row, slab * SLAB / int(sizeof(Element))});
}

// Queries come with their first keys.
INLINE void fetch_tile(const Params& p, const Cursor& at) {
  if (at.job >= p.jobs) return;
  Job job(p, p.sweep.at(at.job, p.jobs));
  arrive_expecting(at.barrier(KEY), TILE_BYTES + (at.first_key == 0 ? QUERY_BYTES : 0));
  if (at.first_key == 0) fetch<QUERIES>(p, job.head, QUERY, job.first_query, at.queries(), at.barrier(KEY));
  fetch<KEYS>(p, job.head, KEY, at.first_key, at.tile(KEY), at.barrier(KEY));
  arrive_expecting(at.barrier(VALUE), TILE_BYTES);
  fetch<KEYS>(p, job.head, VALUE, at.first_key, at.tile(VALUE), at.barrier(VALUE));
}

INLINE void attend_to_tile(const Params& p, const Cursor& at, Mask& mask, Softmax& softmax) {
  mask.load(p, at.first_key);
  at.await(KEY);
  u64 queries = describe_operand<SLAB>(at.queries() + threadIdx.x / 128 * 64 * SLAB), keys = describe_operand<SLAB>(at.tile(KEY));
  Scores scores;
  begin_products();
  UNROLL for (int byte = 0; byte < ROW_BYTES; byte += 32)
    multiply_async(scores, queries + operand_offset<SLAB, QUERIES>(byte), keys + operand_offset<SLAB, KEYS>(byte), byte > 0);
  commit_products();
  await_products<0>();
  pin(scores);

  u32 weights[KEYS / 16][4];
  softmax.absorb(p, scores, mask, at.first_key, weights);
  at.await(VALUE);
  u64 values = describe_operand<SLAB, 8, KEYS * SLAB>(at.tile(VALUE));
  pin(weights), pin(softmax.sums);
  begin_products();
  UNROLL for (int k = 0; k < KEYS / 16; k++) multiply_async(softmax.sums, weights[k], values + k * SLAB, true);
  commit_products();
  await_products<0>();
  pin(softmax.sums);
}

extern "C" __global__ void __launch_bounds__(128 * WARPGROUPS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];
  release_next_kernel();
  Cursor at{shared_address(shared)};
  // The last warp has the fewest queries to store.
  bool fetches = threadIdx.x == 128 * WARPGROUPS - 32;
  if (fetches) {
    UNROLL for (int i = 0; i < 4; i++) init_barrier(at.barrier(KEY) + i * 8, 1);
    publish_shared_memory();
    for (const TensorMap& map : p.maps) prefetch_map(map);
  }
  await_inputs();
  if (fetches) {
    Cursor ahead = at;
    UNROLL for (int i = 0; i < 2; i++, ahead.advance(p)) fetch_tile(p, ahead);
  }
  __syncthreads();

  while (at.job < p.jobs) {
    Job job(p, p.sweep.at(at.job, p.jobs));
    int first_query = job.first_query + threadIdx.x / 32 * 16;
    Mask mask(p, job.head, first_query);
    Softmax softmax;
    _Pragma("unroll 1") do {
      attend_to_tile(p, at, mask, softmax);
      at.advance(p);
      __syncthreads();
      if (fetches) {
        Cursor ahead = at;
        ahead.advance(p);
        fetch_tile(p, ahead);
      }
      __syncwarp();
    } while (at.first_key > 0);
    softmax.store(p, job.head, first_query);
  }
}
