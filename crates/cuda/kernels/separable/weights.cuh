// The weights of all layers, in shared memory, with a slot for each of a block's chunks.

constexpr u32 TAPS = WINDOW[0] * WINDOW[1];
constexpr u32 TAP_BYTES = TAPS * PIXEL_BYTES, EXPAND_BYTES = EXPAND_STEPS * 16 * PIXEL_BYTES, PROJECT_BYTES = PACKED_COLS * PIXEL_BYTES;
constexpr u32 SLOT_BYTES = TAP_BYTES + EXPAND_BYTES + PROJECT_BYTES;

struct Weights {
  const u8* slot;

  INLINE const u8* taps() const { return slot; }
  INLINE const u8* expansion() const { return slot + TAP_BYTES; }
  INLINE const u8* projection() const { return expansion() + EXPAND_BYTES; }
};

template <u32 BYTES> INLINE void fetch_packed(u32 to, const Element* filters, u32 channel) {
  const u8* from = reinterpret_cast<const u8*>(filters) + channel / CHUNK * BYTES;
  for (u32 byte = threadIdx.x * 16; byte < BYTES; byte += THREADS * 16) copy_async(to + byte, from + byte, true);
}

INLINE void fetch_weights(const Params& p, u32 to, Part part) {
  _Pragma("unroll 1") for (u32 first = part.first; first < part.end; first += CHUNK, to += SLOT_BYTES) {
    for (u32 i = threadIdx.x; i < TAPS * OCTETS; i += THREADS) {
      u32 channel = first + i % OCTETS * 8;
      copy_async(to + i * 16, p.filters + (i / OCTETS * CHANNELS + channel), channel < CHANNELS);
    }
    fetch_packed<EXPAND_BYTES>(to + TAP_BYTES, p.expand_filters, first);
    fetch_packed<PROJECT_BYTES>(to + TAP_BYTES + EXPAND_BYTES, p.project_filters, first);
  }
  commit_copies();
}
