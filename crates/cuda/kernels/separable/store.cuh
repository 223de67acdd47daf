// Depthwise results that go to memory, in whole vectors.

struct Sink {
  INLINE void take(const Params& p, const Tile& tile, u32 first_channel, const Weights&, const u8* results) {
    constexpr u32 ROWS_PER_PASS = THREADS / OCTETS / TILE_W;
    u32 octet = threadIdx.x % OCTETS, pixel = threadIdx.x / OCTETS, channel = first_channel + octet * 8;
    if (channel >= CHANNELS) return;
    Output::Columns columns;
    columns.load(p, channel);
    UNROLL for (u32 down = 0; down < TILE_H; down += ROWS_PER_PASS) {
      int row = tile.row(p, down + pixel / TILE_W, pixel % TILE_W);
      if (row == NO_ROW) continue;
      Output::Result vector;
      vector.load(reinterpret_cast<const Element*>(results + octet * RESULT_PLANE + (down * TILE_W + pixel) * 16));
      Output output;
      output.load(p, row, channel);
      output.put(p, columns, row, channel, vector);
    }
  }

  INLINE void end(const Params&, const Tile&) {}
};
