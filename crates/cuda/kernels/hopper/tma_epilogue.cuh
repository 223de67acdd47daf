// An epilogue that leaves memory to the copy engine, which moves whole lines, and for which nothing waits. Each warp
// has a buffer for its 16 rows of a tile. With a residual it has two: one is finished in place while the other fills.

// Where a warp's part of a tile starts. The last axis is that of the columns.
template <int RANK> struct Corner {
  int at[RANK];

  INLINE int col() const { return at[RANK - 1]; }
  INLINE Corner moved(int cols) const {
    Corner other = *this;
    other.at[RANK - 1] += cols;
    return other;
  }
};

template <class Epilogue, int COLS, bool HAS_RESIDUAL> struct TmaEpilogue {
  typedef typename Epilogue::Result Result;
  static constexpr int ELEMENT_BYTES = sizeof(Result) / 8, ROW_BYTES = COLS * ELEMENT_BYTES;
  static constexpr int SLAB_BYTES = ROW_BYTES % 128 == 0 ? 128 : ROW_BYTES % 64 == 0 ? 64 : 32;
  static constexpr int BUFFER_BYTES = 16 * ROW_BYTES, BUFFERS = HAS_RESIDUAL ? 2 : 1;

  u8* buffers;
  u32 barriers, turn = 0;

  // `memory` has the barriers of all warps, and from the next multiple of 1,024 bytes their buffers.
  INLINE explicit TmaEpilogue(u8* memory) {
    int warp = uniform_warp();
    buffers = memory + (1024 - shared_address(memory) % 1024) + warp * BUFFERS * BUFFER_BYTES;
    barriers = shared_address(memory) + warp * BUFFERS * 8;
    if (!HAS_RESIDUAL) return;
    if (is_copier()) init_barrier(barriers, 1), init_barrier(barriers + 8, 1), publish_shared_memory();
    __syncwarp();
  }

  static INLINE bool is_copier() { return threadIdx.x % 32 == 0; }
  INLINE u8* buffer(u32 of_turn) const { return buffers + of_turn % BUFFERS * BUFFER_BYTES; }

  template <class P, int RANK> INLINE void fetch_residual(const P& p, u32 of_turn, Corner<RANK> corner) const {
    if constexpr (HAS_RESIDUAL) {
      u32 barrier = barriers + of_turn % 2 * 8;
      arrive_expecting(barrier, BUFFER_BYTES);
      UNROLL for (int byte = 0; byte < ROW_BYTES; byte += SLAB_BYTES)
        copy_box(shared_address(buffer(of_turn)) + 16 * byte, p.residual_map, barrier, corner.moved(byte / ELEMENT_BYTES).at);
    }
  }

  template <class P, int RANK> INLINE void begin(const P& p, Corner<RANK> first) const {
    if (is_copier()) fetch_residual(p, 0, first);
  }

  // `is_inside` says whether the thread's upper and lower row exist. `keep(group, half_index, result)` sees each
  // result. Gives what to pass to `note_overflow`.
  template <class P, int RANK, class Sums, class Keep>
  INLINE u32 finish(const P& p, Corner<RANK> corner, const bool (&is_inside)[2], bool has_next, Corner<RANK> next,
                    const Sums& sums, Keep keep) {
    if (is_copier()) {
      await_stores();
      if (has_next) fetch_residual(p, turn + 1, next);
    }
    __syncwarp();
    if (HAS_RESIDUAL) await_barrier(barriers + turn % 2 * 8, turn / 2 % 2);

    u8* rows = buffer(turn++);
    u32 lane = threadIdx.x % 32, own = swizzled_offset<SLAB_BYTES>(lane / 4 * SLAB_BYTES + lane % 4 * sizeof(Result)), overflow = 0;
    UNROLL for (int group = 0; group < COLS / 32; group++) {
      int col = corner.col() + group * 32 + lane % 4 * 8, byte = group * 32 * ELEMENT_BYTES;
      auto place = [&](int h) {
        return reinterpret_cast<Result*>(rows + (byte / SLAB_BYTES * 16 + h * 8) * SLAB_BYTES + (own ^ byte % SLAB_BYTES));
      };
      typename Epilogue::Columns columns;
      columns.load(p, min(col, p.result_cols - 8));
      Epilogue outputs[2];
      UNROLL for (int h = 0; h < 2; h++)
        outputs[h].for_each_operand([&](auto& residual) { residual.load(reinterpret_cast<decltype(+residual.lane)>(place(h))); });
      UNROLL for (int h = 0; h < 2; h++) {
        Result result;
        u32 is_overflow = finish_sums(p, outputs[h], columns, sums, group, h, result);
        if (is_inside[h] && col < p.result_cols) overflow |= is_overflow;
        result.store(place(h)->lane);
        keep(group, h, result);
      }
    }

    publish_shared_memory();
    __syncwarp();
    if (is_copier()) {
      UNROLL for (int byte = 0; byte < ROW_BYTES; byte += SLAB_BYTES)
        store_box(shared_address(rows) + 16 * byte, p.result_map, corner.moved(byte / ELEMENT_BYTES).at);
      commit_stores();
    }
    return overflow;
  }

  // Shared memory must outlive the last store.
  INLINE void end() const {
    if (is_copier()) await_stores();
  }
};
