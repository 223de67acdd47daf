// The epilogue of a warp's tensor-core sums. Its filters were shuffled (see pack_filters.cu), so that of every 32
// columns a thread holds eight neighbours.

constexpr int NO_ROW = -1;

// The row of a pixel in a result that is images, or NO_ROW beyond their edges.
template <class P> INLINE int pixel_row(const P& p, int image, int y, int x) {
  return y < p.out_height && x < p.out_width ? (image * p.out_height + y) * p.out_width + x : NO_ROW;
}

// A part of one image of a result. They are numbered row by row.
template <int HEIGHT, int WIDTH> struct ImageTile {
  int image, y, x;

  template <class P> INLINE ImageTile(const P& p, u32 index) {
    index = p.sweep.at(index, p.tiles);
    x = p.tiles_x.take(index) * WIDTH, y = p.tiles_y.take(index) * HEIGHT, image = index;
  }
};

// The sum for column `i` of the thread's eight in this group of 32, in the upper or lower half of 16 rows.
template <class Sums> INLINE auto& sum_at(Sums& sums, int group, int half_index, int i) {
  return sums[group * 4 + i / 2][half_index * 2 + i % 2];
}

// Turns those eight into a result, without storing it. Gives what to pass to `note_overflow`.
template <class Epilogue, class Sums>
INLINE u32 finish_sums(const Params& p, const Epilogue& output, const typename Epilogue::Columns& columns, const Sums& sums, int group,
                       int half_index, typename Epilogue::Result& result) {
  float values[8];
  UNROLL for (int i = 0; i < 8; i++) values[i] = sum_at(sums, group, half_index, i);
  return output.finish(p, columns, values, result);
}

// `rows` are the thread's upper and lower row in each block of 16, or NO_ROW.
template <class T, int BLOCKS, int OCTETS>
INLINE void finish(const Params& p, const T (&sums)[BLOCKS][OCTETS][4], int first_col, int end_col, const int (&rows)[BLOCKS * 2]) {
  u32 lane = threadIdx.x % 32;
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

// `row_of(block, row)` gives the result's row for one of a block's 16, or NO_ROW.
template <class T, int BLOCKS, int OCTETS, class RowOf>
INLINE void finish_rows(const Params& p, const T (&sums)[BLOCKS][OCTETS][4], int first_col, int end_col, RowOf row_of) {
  int rows[BLOCKS * 2];
  UNROLL for (int m = 0; m < BLOCKS * 2; m++) rows[m] = row_of(m / 2, m % 2 * 8 + threadIdx.x % 32 / 4);
  finish(p, sums, first_col, end_col, rows);
}
