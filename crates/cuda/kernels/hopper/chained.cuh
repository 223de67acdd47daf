// The results of one product as the first factor of the next, which takes it from registers. The depth of that one's
// filters is shuffled to match.

template <int COLS> struct Chained {
  static constexpr int ROW_BYTES = COLS * sizeof(Element), STEPS = ROW_BYTES / 32;
  u32 operands[STEPS][4];

  INLINE void keep(int group, int half_index, const Pack<Element, 8>& result) {
    constexpr int WORDS = 2 * sizeof(Element);
    UNROLL for (int i = 0; i < WORDS; i++) operands[(group * WORDS + i) / 2][i % 2 * 2 + half_index] = result.word(i);
  }

  // For results that go nowhere else. `rows` are the thread's two, or NO_ROW. Gives what to pass to `note_overflow`.
  template <class Epilogue, class Sums> INLINE u32 finish(const Params& p, const Sums& sums, const int (&rows)[2], int first_col) {
    u32 overflow = 0;
    UNROLL for (int group = 0; group < COLS / 32; group++) {
      int col = first_col + group * 32 + threadIdx.x % 4 * 8;
      typename Epilogue::Columns columns;
      columns.load(p, col);
      UNROLL for (int h = 0; h < 2; h++) {
        Epilogue output;
        output.load(p, max(rows[h], 0), col);
        typename Epilogue::Result result;
        u32 is_overflow = finish_sums(p, output, columns, sums, group, h, result);
        if (rows[h] != NO_ROW) overflow |= is_overflow;
        keep(group, h, result);
      }
    }
    return overflow;
  }

  // Starts the product with filters that lie slab by slab, each slab with FILTERS rows.
  template <int SLAB_BYTES, int FILTERS, class Sums> INLINE void multiply(Sums& sums, u32 filters, bool accumulates) {
    u64 first = describe_operand<SLAB_BYTES>(filters);
    pin(operands), pin(sums);
    begin_products();
    UNROLL for (int k = 0; k < STEPS; k++)
      multiply_async(sums, operands[k], first + operand_offset<SLAB_BYTES, FILTERS>(k * 32), accumulates || k > 0);
    commit_products();
  }
};
