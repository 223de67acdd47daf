// Hopper's barriers, tensor copy engine, clusters and warpgroup tensor-core instructions.

INLINE void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Lets the copy engine see what this thread has written.
INLINE void publish_shared_memory() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

// The same place in the shared memory of another block of the cluster.
INLINE u32 address_in_block(u32 rank, u32 address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

INLINE void arrive_in_block(int rank, u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(rank, barrier)) : "memory");
}

INLINE void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

INLINE void await_barrier(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra retry; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

constexpr int MAX_STAGES = 16;
constexpr int RING_BARRIER_BYTES = 2 * MAX_STAGES * 8;

// One thread's place in a ring of buffers that the copy engine fills and warps drain.
template <int STAGE_BYTES> struct Ring {
  u32 base, barriers;
  int stages;
  int stage = 0;
  u32 parity = 0;

  INLINE u32 data() const { return base + stage * STAGE_BYTES; }
  INLINE u32 filled() const { return barriers + stage * 8; }
  INLINE u32 drained() const { return filled() + MAX_STAGES * 8; }
  INLINE void await_filled() const { await_barrier(filled(), parity); }
  INLINE void await_drained() const { await_barrier(drained(), parity ^ 1); }
  INLINE void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  // All threads call this, and then meet.
  INLINE void init(int draining_warps) const {
    if (threadIdx.x >= stages) return;
    init_barrier(filled() + threadIdx.x * 8, 1);
    init_barrier(drained() + threadIdx.x * 8, draining_warps);
    publish_shared_memory();
  }
};

// Going through a shuffle tells the compiler that a warp takes one branch, or it would serialise the products.
INLINE int uniform_warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

template <int COUNT> INLINE void raise_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> INLINE void lower_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

INLINE void copy_tile(u32 to, const TensorMap& map, u32 barrier, int col, int row) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(col), "r"(row) : "memory");
}

// The same for a tile that the L2 cache should give up first. Any policy slows a copy, so others have none.
INLINE void copy_spent_tile(u32 to, const TensorMap& map, u32 barrier, int col, int row) {
  asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
               " cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1, {%3, %4}], [%2], policy; }"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(col), "r"(row) : "memory");
}

// The same, to this address in both blocks of a cluster.
INLINE void copy_tile_to_pair(u32 to, const TensorMap& map, u32 barrier, int col, int row) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%3, %4}], [%2], %5;"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(col), "r"(row), "h"(short(3)) : "memory");
}

// `corner` lists the outermost axis first.
INLINE void copy_box(u32 to, const TensorMap& map, u32 barrier, const int (&corner)[4]) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(corner[3]), "r"(corner[2]), "r"(corner[1]), "r"(corner[0]) : "memory");
}

INLINE void copy_box(u32 to, const TensorMap& map, u32 barrier, const int (&corner)[2]) { copy_tile(to, map, barrier, corner[1], corner[0]); }

// The reverse. What lies beyond the tensor's edges is left out.
INLINE void store_box(u32 from, const TensorMap& map, const int (&corner)[2]) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];"
               ::"r"(from), "l"(&map), "r"(corner[1]), "r"(corner[0]) : "memory");
}

INLINE void store_box(u32 from, const TensorMap& map, const int (&corner)[4]) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];"
               ::"r"(from), "l"(&map), "r"(corner[3]), "r"(corner[2]), "r"(corner[1]), "r"(corner[0]) : "memory");
}

INLINE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until this thread's stores have read their shared memory.
INLINE void await_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Copies one tap (dy, dx) of successive windows, the first of which has its corner at (image, y, x).
INLINE void copy_windows(u32 to, const TensorMap& map, u32 barrier, int channel, int x, int y, int image, int dx, int dy) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(short(dx)), "h"(short(dy))
               : "memory");
}

INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

INLINE void store_in_block(int rank, u32 address, const uint4& x) {
  asm volatile("st.shared::cluster.v4.u32 [%0], {%1, %2, %3, %4};"
               ::"r"(address_in_block(rank, address)), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w) : "memory");
}

// Describes rows of ROW_BYTES bytes in shared memory, swizzled as the copy engine writes them. They come in eights,
// which start PITCH rows apart. The swizzle follows from the address alone, so an operand may start at any row.
// A transposed operand that is wider than a row continues SLAB_DISTANCE bytes on.
template <int ROW_BYTES, int PITCH = 8, int SLAB_DISTANCE = 16> INLINE u64 describe_operand(u32 address) {
  constexpr u64 SWIZZLE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | u64(SLAB_DISTANCE >> 4) << 16 | u64(PITCH * ROW_BYTES >> 4) << 32 | SWIZZLE << 62;
}

// What to add to a description for this byte of the first row, in a matrix that is stored slab by slab.
template <int SLAB_BYTES, int ROWS> INLINE int operand_offset(int byte) { return (byte / SLAB_BYTES * ROWS * SLAB_BYTES + byte % SLAB_BYTES) / 16; }

// Where the copy engine puts what would be at this offset without a swizzle.
template <int ROW_BYTES> INLINE u32 swizzled_offset(u32 offset) { return offset ^ (offset >> 3 & ROW_BYTES - 16); }

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_PENDING> INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_PENDING) : "memory");
}

// Keeps the compiler from moving a use of a product's register across its start or the wait for it.
INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
INLINE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
INLINE void pin(u32& operand) { asm volatile("" : "+r"(operand)::"memory"); }
template <class T, int N> INLINE void pin(T (&all)[N]) {
  UNROLL for (int i = 0; i < N; i++) pin(all[i]);
}
