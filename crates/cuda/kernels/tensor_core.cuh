// Warp-level tensor-core instructions, and the asynchronous copies that feed them.

// Copies 16 bytes to shared memory, or writes zeros there when `valid` is false. IS_REREAD keeps them in L1 too.
template <bool IS_REREAD = false> INLINE void copy_async(u32 to, const void* from, bool valid) {
#if __CUDA_ARCH__ >= 800
  if (IS_REREAD) asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0) : "memory");
  else asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0) : "memory");
#else
  uint4 x = valid ? *static_cast<const uint4*>(from) : uint4{};
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w) : "memory");
#endif
}

// The same, `offset` bytes past `to`. With `is_spent`, Hopper's L2 cache gives the bytes up first.
INLINE void copy_streamed(u32 to, u32 offset, const void* from, bool valid, bool is_spent) {
#if __CUDA_ARCH__ == 900
  // Up to NVRTC 13.3, a policy makes an illegal instruction if the address is a sum with a uniform register. The mask rules that out.
  constexpr u32 ALL_ADDRESSES = 0x7fffffff;
  asm volatile("{ .reg .b64 first, policy; .reg .pred spent; setp.ne.b32 spent, %3, 0;"
               " createpolicy.fractional.L2::evict_first.b64 first, 1.0; createpolicy.fractional.L2::evict_normal.b64 policy, 1.0;"
               " selp.b64 policy, first, policy, spent; cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, policy; }"
               ::"r"((to & ALL_ADDRESSES) + offset), "l"(from), "r"(valid ? 16 : 0), "r"(int(is_spent)) : "memory");
#else
  copy_async(to + offset, from, valid);
#endif
}

INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int STILL_PENDING> INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(STILL_PENDING) : "memory");
#endif
}

INLINE void load_fragments(u32 (&to)[4], u32 from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
}

INLINE void load_transposed_fragments(u32 (&to)[4], u32 from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(from) : "memory");
}

INLINE void load_fragments(u32 (&to)[2], u32 from) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "r"(from) : "memory");
}

// The reverse of `load_fragments`: each lane names one row of 16 bytes.
INLINE void store_fragments(u32 to, const u32 (&from)[4]) {
#if __CUDA_ARCH__ >= 900
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(to), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory");
#else
  UNROLL for (int i = 0; i < 4; i++)
    asm volatile("st.shared.u32 [%0], %1;" ::"r"(__shfl_sync(~0u, to, i * 8 + threadIdx.x % 32 / 4) + threadIdx.x % 4 * 4), "r"(from[i]) : "memory");
#endif
}

#define MMA(FORM, A, B, ...)                                                                      \
  asm("mma.sync.aligned." FORM " {%0, %1, %2, %3}, {" A "}, {" B "}, {%0, %1, %2, %3};"           \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : __VA_ARGS__)
#define SHORT_MMA(TYPE) MMA("m16n8k8.row.col.f32." TYPE "." TYPE ".f32", "%4, %5", "%6", "r"(a[0]), "r"(a[1]), "r"(b))
#define LONG_MMA(SHAPE, TYPE)                                                                     \
  MMA(SHAPE ".row.col.f32." TYPE "." TYPE ".f32", "%4, %5, %6, %7", "%8, %9", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// c (16x8) += a (16 rows of 16 bytes) * b (8 rows of 16 bytes), in FP16 or BF16.
INLINE void multiply_fragments(float (&c)[4], const u32 (&a)[2], u32 b) {
  if constexpr (same_type<Element, bfloat>) SHORT_MMA("bf16");
  else SHORT_MMA("f16");
}

// The same for rows of 32 bytes. FP32 elements count as TF32: their last 13 bits are ignored.
INLINE void multiply_fragments(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same_type<Element, float>) LONG_MMA("m16n8k8", "tf32");
  else if constexpr (same_type<Element, bfloat>) LONG_MMA("m16n8k16", "bf16");
  else LONG_MMA("m16n8k16", "f16");
#else
  multiply_fragments(c, {a[0], a[1]}, b0);
  multiply_fragments(c, {a[2], a[3]}, b1);
#endif
}

// The same in INT8.
INLINE void multiply_fragments(int (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  UNROLL for (int i = 0; i < 4; i++)
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i / 2 ? b1 : b0));
#endif
}
