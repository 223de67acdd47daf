// The tensor-core operand of 16 filters at one step of their depth, as pack_fragments.cu lays it out.

struct FilterFragment {
  Pack<Element, 8> pack;

  INLINE void load(const void* filters, u32 index) { pack.load(static_cast<const Element*>(filters) + (index * 32 + threadIdx.x % 32) * 8); }
  // `sums` are those of the first eight filters and of the second.
  INLINE void multiply(float (*sums)[4], const u32 (&input)[4]) const {
    UNROLL for (int n = 0; n < 2; n++) multiply_fragments(sums[n], input, pack.word(2 * n), pack.word(2 * n + 1));
  }
};
