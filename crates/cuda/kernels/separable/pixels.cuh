// The input of a 1x1 expansion for one patch, in shared memory. It does what image.cuh does for a first layer.

struct Image {
  static constexpr int STEPS = EXPAND_STEPS;
  // An odd number of vectors keeps eight neighbours on different banks.
  static constexpr u32 PITCH = STEPS * 32 + 16;
  u8* pixels;

  INLINE void request(const Params& p, int image, int top, int left) {
    fetch_patch<2 * STEPS, SPAN_W * PITCH, false>(p, image, top, left, 0, shared_address(pixels),
                                                  [](u32 x, u32 vector) { return x * PITCH + vector * 16; });
  }

  INLINE u32 receive(const Params&) {
    await_copies<0>();
    __syncthreads();
    return 0;
  }

  INLINE void load(u32 (&operands)[STEPS][4], u32 first) const {
    u32 own = shared_address(pixels) + min(first + threadIdx.x % 16, SPAN_H * SPAN_W - 1u) * PITCH + threadIdx.x % 32 / 16 * 16;
    UNROLL for (int step = 0; step < STEPS; step++) load_fragments(operands[step], own + step * 32);
  }
};
