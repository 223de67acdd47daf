// A depthwise convolution on tensor cores, perhaps with the convolution before it and the 1x1 convolution after it.
//
// A block makes tiles of TILE_H x 16 pixels, and goes through their depthwise channels CHUNK at a time:
// 1. A `Source` puts the chunk's patch of input in shared memory. It fetches it, or computes it.
// 2. Each warp convolves eight channels, and leaves the results in shared memory, in a plane for each octet.
// 3. A `Sink` stores them, or multiplies them by the next layer's filters and adds up.
//
// These kernels are limited by shared memory and by how many instructions they issue. Unsigned numbers make for the
// shortest index arithmetic.

constexpr u32 TILE_W = 16;
constexpr u32 OCTETS = CHUNK / 8, PIXEL_BYTES = OCTETS * 16;
constexpr u32 PHASES = 2 * STRIDE[1], PATCH_ROW_BYTES = PHASES * PHASE_WIDTH * PIXEL_BYTES;

// A row of results has its eight even pixels first. A row of the patch is sorted likewise, so that the pixels which eight
// results read for one tap are neighbours. The swizzle spreads the same octet of those over all banks.
INLINE u32 patch_offset(u32 y, u32 x, u32 octet) {
  u32 place = x % PHASES * PHASE_WIDTH + x / PHASES;
  return y * PATCH_ROW_BYTES + place * PIXEL_BYTES + (octet ^ place / (8 / OCTETS) % OCTETS) * 16;
}

struct Tile : ImageTile<TILE_H, TILE_W> {
  using ImageTile::ImageTile;

  // The corner of its patch.
  INLINE int top(const Params& p) const { return y * STRIDE[0] - p.before[0]; }
  INLINE int left(const Params& p) const { return x * STRIDE[1] - p.before[1]; }
  // The row of the result for a place in the tile.
  INLINE int row(const Params& p, int down, u32 place) const {
    int across = place % 8 * 2 + place / 8;
    bool is_inside = down < min(TILE_H, p.out_height - y) && across < p.out_width - x;
    return is_inside ? (image * p.out_height + y + down) * p.out_width + x + across : NO_ROW;
  }
};

// The channels that a block takes of each of its tiles.
struct Part {
  u32 first, end;

  INLINE u32 after(u32 channel) const { return channel + CHUNK < end ? channel + CHUNK : first; }
};

// Starts copying VECTORS vectors of each pixel of a patch, with zeros beyond the tensor's edges. A thread keeps to one
// column. `offset_of(x, vector)` is a place in the patch's first row. An expansion's input is too small to matter
// to the L2 cache, so it is not streamed.
template <u32 VECTORS, u32 ROW_BYTES, bool IS_STREAMED, class P, class OffsetOf>
INLINE void fetch_patch(const P& p, int image, int top, int left, u32 channel, u32 to, OffsetOf offset_of) {
  const Tensor<Element, 4>& from = p.x;
  constexpr u32 COLUMNS = SPAN_W * VECTORS, ROWS_PER_PASS = COLUMNS < THREADS ? THREADS / COLUMNS : 1;
  UNROLL for (u32 first = 0; first < COLUMNS; first += THREADS) {
    u32 item = first + threadIdx.x, y = item / COLUMNS, x = item % COLUMNS / VECTORS, vector = item % COLUMNS % VECTORS;
    if (y >= ROWS_PER_PASS) break;
    const Element* source = from.at({image, top + int(y), left + int(x), 0}) + (channel + vector * 8);
    u32 target = to + y * ROW_BYTES + offset_of(x, vector);
    u32 height = u32(left + x) < from.size[2] && channel + vector * 8 < from.size[3] ? from.size[1] : 0;
    UNROLL for (u32 down = 0; down < SPAN_H; down += ROWS_PER_PASS) {
      if (down + ROWS_PER_PASS > SPAN_H && y + down >= SPAN_H) continue;
      const Element* row = source + int(down) * from.stride[1];
      if (IS_STREAMED) copy_streamed(target, down * ROW_BYTES, row, top + y + down < height, p.sweep.spends_input);
      else copy_async(target + down * ROW_BYTES, row, top + y + down < height);
    }
  }
}

// Of the two channels that a lane has of an octet, an inner layer's sums start as its bias.
template <class Columns> INLINE void start_sums(float (&sums)[4], const Columns& columns) {
  UNROLL for (int i = 0; i < 4; i++) sums[i] = columns.bias(i % 2);
}

template <class Epilogue> INLINE u32 finish_pair(const Params& p, const typename Epilogue::Columns& columns, const float* sums, u32& overflow) {
  typename Epilogue::Result pair;
  float values[2] = {sums[0], sums[1]};
  overflow |= Epilogue().finish(p, columns, values, pair);
  return pair.word(0);
}

INLINE u32 own_channel(u32 first_channel, u32 octet) { return min(first_channel + octet * 8, CHANNELS - 8u) + threadIdx.x % 4 * 2; }
