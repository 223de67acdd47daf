// FP32 products on tensor cores. Each factor is the sum of a high and a low TF32 number, and of the four products
// only low times low is left out, which is about 2^-23 of the whole. Tensor cores truncate their sums, so the
// large products leave them after a few steps, and are added up with proper rounding.

constexpr u32 TF32_BITS = 0xffffe000;

// The largest numbers are truncated, so that they stay finite.
INLINE u32 nearest_tf32(float x) { return __float_as_uint(x) + (fabsf(x) < 3.4e38f ? 0x1000 : 0) & TF32_BITS; }

struct SplitFragment {
  u32 high[4], low[4];

  INLINE void load(u32 from) {
    load_fragments(low, from);
    UNROLL for (int i = 0; i < 4; i++) {
      high[i] = nearest_tf32(__uint_as_float(low[i]));
      low[i] = __float_as_uint(__uint_as_float(low[i]) - __uint_as_float(high[i]));
    }
  }
};

// An infinite factor has no low part to speak of. The large product alone then gives what FP32 would.
template <class T, int N> INLINE void add_corrections(T (&sums)[N][4], const T (&corrections)[N][4]) {
  UNROLL for (int i = 0; i < N * 4; i++)
    if (fabsf(corrections[i / 4][i % 4]) < INFINITY) sums[i / 4][i % 4] += corrections[i / 4][i % 4];
}
