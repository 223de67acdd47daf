// Hopper's barriers, tensor copy engine, clusters and warpgroup tensor-core instructions.

INLINE void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

INLINE void publish_barriers() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory"); }

INLINE void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

INLINE void await_barrier(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra retry; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

INLINE void copy_tile(u32 to, const TensorMap& map, u32 barrier, int col, int row) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(col), "r"(row) : "memory");
}

// Copies one tap (dy, dx) of successive windows, the first of which has its corner at (image, y, x).
INLINE void copy_windows(u32 to, const TensorMap& map, u32 barrier, int channel, int x, int y, int image, int dx, int dy) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
               ::"r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(short(dx)), "h"(short(dy))
               : "memory");
}

INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

INLINE void store_in_block(int rank, u32 address, const uint4& x) {
  asm volatile("{ .reg .u32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
               " st.shared::cluster.v4.u32 [remote], {%2, %3, %4, %5}; }"
               ::"r"(address), "r"(rank), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w) : "memory");
}

// Describes rows of ROW_BYTES bytes in shared memory, swizzled as the copy engine writes them.
template <int ROW_BYTES> INLINE u64 describe_operand(u32 address) {
  constexpr u64 SWIZZLE = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | 1ull << 16 | u64(8 * ROW_BYTES >> 4) << 32 | SWIZZLE << 62;
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_PENDING> INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_PENDING) : "memory");
}

// Keeps the compiler from moving a use of an accumulator across the wait for it.
INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
INLINE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
