// The epilogue of a warp's tensor-core sums. Its filters were shuffled (see pack_filters.cu), so that of every 32
// columns a thread holds eight neighbours.

constexpr int NO_ROW = -1;

// The sum for column `i` of the thread's eight in this group of 32, in the upper or lower half of 16 rows.
template <class Sums> INLINE auto& sum_at(Sums& sums, int group, int half_index, int i) {
  return sums[group * 4 + i / 2][half_index * 2 + i % 2];
}

// `row_of(block, row)` gives the result's row for one of a block's 16, or NO_ROW.
template <class T, int BLOCKS, int OCTETS, class RowOf>
INLINE void finish(const Params& p, const T (&sums)[BLOCKS][OCTETS][4], int first_col, int end_col, RowOf row_of) {
  u32 lane = threadIdx.x % 32;
  int rows[BLOCKS * 2];
  UNROLL for (int m = 0; m < BLOCKS * 2; m++) rows[m] = row_of(m / 2, m % 2 * 8 + lane / 4);
  u32 overflow = 0;
  UNROLL for (int group = 0; group < OCTETS / 4; group++) {
    int col = first_col + group * 32 + lane % 4 * 8;
    if (col >= end_col) break;
    Output::Columns columns;
    columns.load(p, col);
    Output outputs[BLOCKS * 2];
    UNROLL for (int m = 0; m < BLOCKS * 2; m++) outputs[m].load(p, max(rows[m], 0), col);
    UNROLL for (int m = 0; m < BLOCKS * 2; m++) {
      float values[8];
      UNROLL for (int i = 0; i < 8; i++) values[i] = sum_at(sums[m / 2], group, m % 2, i);
      if (rows[m] != NO_ROW) overflow |= outputs[m].store(p, columns, rows[m], col, values);
    }
  }
  p.check.note_overflow(overflow);
}
