// Patches that an earlier convolution makes from an `Image`. Warps take turns with blocks of 16 pixels, counted row by
// row. The last block may reach into a spare row of the patch.

constexpr u32 PATCH_BLOCKS = (SPAN_H * SPAN_W + 15) / 16, WARP_BLOCKS = (PATCH_BLOCKS + WARPS - 1) / WARPS;
// How many octets' filters are in registers at a time.
constexpr u32 GROUP = OCTETS < 4 ? OCTETS : 4;

struct Source {
  static constexpr bool REQUESTS_EACH_CHUNK = false;
  u8* patch;
  Image image;
  Part part;
  Expanded::Columns columns[OCTETS];
  // A bit for each block in which the lane's pixel is padding.
  u32 is_padding;

  INLINE Source(const Params& p, u8* patch, Part part) : patch(patch), image{patch + PATCH_BYTES}, part(part) { load_columns(p, part.first); }

  static INLINE u32 first_pixel(u32 block) { return (block * WARPS + threadIdx.x / 32) * 16; }
  static INLINE bool has_block(u32 block) { return (block + 1) * WARPS <= PATCH_BLOCKS || first_pixel(block) < PATCH_BLOCKS * 16; }

  // The vector that this lane stores of an even octet and the next.
  static INLINE u32 own_offset(u32 block, u32 octet) {
    u32 pixel = first_pixel(block) + threadIdx.x % 16;
    return patch_offset(pixel / SPAN_W, pixel % SPAN_W, threadIdx.x % 32 / 16) ^ octet * 16;
  }

  INLINE void load_columns(const Params& p, u32 channel) {
    UNROLL for (u32 octet = 0; octet < OCTETS; octet++) columns[octet].load(p, own_channel(channel, octet));
  }

  INLINE void request(const Params& p, const Tile& tile, u32) { image.request(p, tile.image, tile.top(p), tile.left(p)); }

  INLINE void begin(const Params& p, const Tile& tile, u32& overflow) {
    is_padding = 0;
    UNROLL for (u32 block = 0; block < WARP_BLOCKS; block++) {
      u32 pixel = first_pixel(block) + threadIdx.x % 16;
      bool is_outside = tile.top(p) + pixel / SPAN_W >= p.height || tile.left(p) + pixel % SPAN_W >= p.width;
      if (is_outside && has_block(block)) is_padding |= 1 << block;
    }
    overflow |= image.receive(p);
  }

  // Gives the chunk's patch, once all threads have met.
  INLINE const u8* provide(const Params& p, u32 channel, const Weights& weights, u32& overflow) {
    UNROLL for (u32 first = 0; first < OCTETS; first += GROUP) {
      if (first > 0 && channel + first * 8 >= CHANNELS) break;
      FilterFragment filters[GROUP / 2][EXPAND_STEPS];
      UNROLL for (u32 i = 0; i < GROUP / 2 * EXPAND_STEPS; i++) filters[i / EXPAND_STEPS][i % EXPAND_STEPS].load(weights.expansion(), first / 2 * EXPAND_STEPS + i);
      // Each block's input is loaded before the one before it is stored, so that the two can overlap.
      u32 inputs[2][EXPAND_STEPS][4];
      image.load(inputs[0], first_pixel(0));
      UNROLL for (u32 block = 0; block < WARP_BLOCKS; block++) {
        if (!has_block(block)) break;
        if (block + 1 < WARP_BLOCKS) image.load(inputs[(block + 1) % 2], first_pixel(block + 1));
        float sums[GROUP][4];
        UNROLL for (u32 n = 0; n < GROUP; n++) start_sums(sums[n], columns[first + n]);
        UNROLL for (u32 k = 0; k < EXPAND_STEPS; k++)
          UNROLL for (u32 n = 0; n < GROUP; n += 2) filters[n / 2][k].multiply(sums + n, inputs[block % 2][k]);
        UNROLL for (u32 n = 0; n < GROUP; n += 2) {
          u32 pairs[4];
          UNROLL for (int i = 0; i < 4; i++) pairs[i] = finish_pair<Expanded>(p, columns[first + n + i / 2], sums[n + i / 2] + i % 2 * 2, overflow);
          store_fragments(shared_address(patch) + own_offset(block, first + n), pairs);
        }
      }
    }
    __syncwarp();
    if (is_padding) {
      UNROLL for (u32 i = 0; i < WARP_BLOCKS * OCTETS; i += 2)
        if (is_padding >> i / OCTETS & 1) *reinterpret_cast<uint4*>(patch + own_offset(i / OCTETS, i % OCTETS)) = uint4{};
    }
    if (!HAS_ONE_CHUNK) load_columns(p, part.after(channel));
    __syncthreads();
    return patch;
  }
};
