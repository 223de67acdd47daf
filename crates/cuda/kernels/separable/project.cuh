// Depthwise results that a 1x1 convolution reads. A warp has PROJECT_ROWS rows of the tile, and PROJECT_COLS filters.

struct Sink {
  float sums[PROJECT_ROWS][PROJECT_COLS / 8][4] = {};

  static INLINE u32 first_row() { return threadIdx.x / 32 / WARPS_N * PROJECT_ROWS; }
  static INLINE u32 first_col() { return threadIdx.x / 32 % WARPS_N * PROJECT_COLS; }

  INLINE void take(const Params&, const Tile&, u32 channel, const Weights& weights, const u8* results) {
    UNROLL for (u32 k = 0; k < CHUNK / 16; k++) {
      if (CHANNELS % CHUNK != 0 && k * 16 >= CHANNELS % CHUNK && channel + CHUNK > CHANNELS) break;
      u32 input[PROJECT_ROWS][4];
      UNROLL for (u32 m = 0; m < PROJECT_ROWS; m++) {
        u32 pixel = min(first_row() + m, TILE_H - 1u) * TILE_W + threadIdx.x % 16;
        load_fragments(input[m], shared_address(results) + (2 * k + threadIdx.x % 32 / 16) * RESULT_PLANE + pixel * 16);
      }
      UNROLL for (u32 n = 0; n < PROJECT_COLS / 16; n++) {
        // A warp may have more filters than there are.
        FilterFragment filters;
        filters.load(weights.projection(), k * (PACKED_COLS / 16) + min(first_col() / 16 + n, PACKED_COLS / 16 - 1u));
        UNROLL for (u32 m = 0; m < PROJECT_ROWS; m++) filters.multiply(sums[m] + 2 * n, input[m]);
      }
    }
  }

  INLINE void end(const Params& p, const Tile& tile) {
    finish_rows(p, sums, first_col(), p.out_cols, [&](int m, int x) { return tile.row(p, first_row() + m, x); });
  }
};
