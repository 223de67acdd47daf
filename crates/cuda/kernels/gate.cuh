// With IS_GATED, a 1x1 layer multiplies its input by a factor for each image and channel, as squeeze-and-excite does.
// That happens in the registers of a warp's 16 rows, for STEPS steps of 16 channels at a time.

template <int STEPS> struct Gate {
  // Of the thread's upper and lower row.
  int offsets[2];
  u32 factors[STEPS][4];

  template <class P> INLINE void place(const P& p, int upper_row) {
    if constexpr (IS_GATED)
      UNROLL for (int h = 0; h < 2; h++)
        offsets[h] = p.gated_pixels.divide(min(upper_row + 8 * h, p.rows - 1)) * p.gate_stride + threadIdx.x % 4 * 2;
  }

  // Past the last channel the input is zero, so any factor will do.
  template <class P> INLINE void load(const P& p, u32 first_channel) {
    if constexpr (IS_GATED)
      UNROLL for (int i = 0; i < STEPS * 4; i++) {
        int channel = min(first_channel + i / 2 * 8, p.channels.value - 8);
        factors[i / 4][i % 4] = *reinterpret_cast<const u32*>(p.gate + (offsets[i % 2] + channel));
      }
  }

  // Gives what to pass to `note_overflow`.
  INLINE u32 apply(int step, u32 (&operands)[4]) const {
    if constexpr (!IS_GATED) return 0;
    constexpr u32 NEGATIVE_ZEROS = 0x80008000;
    Pack<half, 8> products;
    UNROLL for (int i = 0; i < 4; i++) {
      if constexpr (same_type<Element, bfloat>)
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(operands[i]) : "r"(factors[step][i]), "r"(NEGATIVE_ZEROS));
      else asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(operands[i]) : "r"(factors[step][i]));
      products.word(i) = operands[i];
    }
    return CHECKS_INPUT ? products.non_finite_bits() : 0;
  }
};
