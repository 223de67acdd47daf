// Patches that are in memory. The next one is on its way while one is convolved.

struct Source {
  static constexpr bool REQUESTS_EACH_CHUNK = true;
  u8* patches;
  u32 requested = 0;

  INLINE Source(const Params&, u8* patches, Part) : patches(patches) {}

  INLINE void request(const Params& p, const Tile& tile, u32 channel) {
    requested ^= PATCH_BYTES;
    fetch_patch<OCTETS, PATCH_ROW_BYTES, true>(p, tile.image, tile.top(p), tile.left(p), channel, shared_address(patches) + requested,
                                               [](u32 x, u32 octet) { return patch_offset(0, x, octet); });
  }

  INLINE void begin(const Params&, const Tile&, u32&) {}

  // Gives the chunk's patch, once all threads have met.
  INLINE const u8* provide(const Params&, u32, const Weights&, u32&) {
    await_copies<0>();
    __syncthreads();
    return patches + requested;
  }
};
