// A 1x1 convolution with few weights, whose input is computed by `Input` as it is loaded. Both factors go straight from
// memory to registers. A warp has BLOCKS times 16 pixels and all the filters, and each lane takes runs of RUN channels.

constexpr int RUN_STEPS = RUN / 4;
constexpr int RUNS = (DEPTH + 4 * RUN - 1) / (4 * RUN);

// Fills the upper or lower half of the operands of RUN_STEPS steps. Gives what to pass to `note_overflow`.
INLINE u32 load_run(const Params& p, int row, int run, u32 (&operands)[RUN_STEPS][4], int half_index) {
  int first = (run * 4 + threadIdx.x % 4) * RUN;
  float values[RUN];
  read<Input>(p, min(row, p.rows - 1), min(first, DEPTH - RUN), values);
  Pack<Element, RUN> pack;
  pack.set(values);
  if (DEPTH % (4 * RUN) != 0 && first >= DEPTH) pack.clear();
  UNROLL for (int i = 0; i < RUN / 2; i++) operands[i / 2][i % 2 * 2 + half_index] = pack.word(i);
  return CHECKS_INPUT ? pack.non_finite_bits() : 0;
}

extern "C" __global__ void __launch_bounds__(128) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  int first_row = (p.sweep.block() * 4 + threadIdx.x / 32) * BLOCKS * 16;
  await_inputs();

  float sums[BLOCKS][PACKED_COLS / 8][4] = {};
  u32 overflow = 0;
  _Pragma("unroll 4") for (int run = 0; run < RUNS; run++) {
    u32 input[BLOCKS][RUN_STEPS][4];
    UNROLL for (int m = 0; m < BLOCKS * 2; m++) overflow |= load_run(p, first_row + m * 8 + threadIdx.x % 32 / 4, run, input[m / 2], m % 2);
    UNROLL for (int step = 0; step < RUN_STEPS; step++) {
      UNROLL for (int n = 0; n < PACKED_COLS / 16; n++) {
        FilterFragment filters;
        filters.load(p.filters, (n * RUNS + run) * RUN_STEPS + step);
        UNROLL for (int m = 0; m < BLOCKS; m++) filters.multiply(sums[m] + 2 * n, input[m][step]);
      }
    }
  }
  p.check.note_overflow(overflow);
  finish_rows(p, sums, 0, p.out_cols, [&](int m, int row) { return first_row + m * 16 + row < p.rows ? first_row + m * 16 + row : NO_ROW; });
}
