// The input of a first layer, whose pixels have up to four channels, for SPAN_H x SPAN_W of its results. It is computed by
// `Input`, and kept in shared memory with four elements for a pixel. A window is read as if IMAGE_TAPS pixels wide.

struct Image {
  static constexpr int STEPS = IMAGE_WINDOW[0];
  static constexpr u32 HEIGHT = (SPAN_H - 1) * IMAGE_STRIDE[0] + IMAGE_WINDOW[0], WIDTH = (SPAN_W - 1) * IMAGE_STRIDE[1] + IMAGE_TAPS;
  static constexpr u32 ROWS_PER_PASS = THREADS / WIDTH, PASSES = (HEIGHT + ROWS_PER_PASS - 1) / ROWS_PER_PASS;
  static_assert(ROWS_PER_PASS > 0 && PASSES <= 32);

  u8* pixels;
  // What was requested waits in registers, with a bit for each pass that lies inside the image.
  Input inputs[PASSES][IMAGE_CHANNELS];
  u32 is_inside;

  // `top` and `left` are those of the first result.
  INLINE void request(const Params& p, int image, int top, int left) {
    int y = top * IMAGE_STRIDE[0] - p.image_before[0] + threadIdx.x / WIDTH, x = left * IMAGE_STRIDE[1] - p.image_before[1] + threadIdx.x % WIDTH;
    is_inside = 0;
    UNROLL for (int pass = 0; pass < PASSES; pass++, y += ROWS_PER_PASS) {
      if (u32(y) >= p.image_size[0] || u32(x) >= p.image_size[1] || !has_pixel(pass)) continue;
      is_inside |= 1 << pass;
      UNROLL for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
        inputs[pass][channel].load(p, image, channel * p.image_steps[0] + y * p.image_steps[1] + x * p.image_steps[2]);
    }
  }

  static INLINE bool has_pixel(int pass) { return threadIdx.x < min(ROWS_PER_PASS, HEIGHT - pass * ROWS_PER_PASS) * WIDTH; }

  // Makes what was requested ready, once all threads have met. Gives what to pass to `note_overflow`.
  INLINE u32 receive(const Params& p) {
    Input::Columns columns[IMAGE_CHANNELS];
    UNROLL for (int channel = 0; channel < IMAGE_CHANNELS; channel++) columns[channel].load(p, channel * p.image_steps[0]);
    u32 overflow = 0;
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      Wide<Element> values[4] = {};
      UNROLL for (int channel = 0; channel < IMAGE_CHANNELS; channel++) {
        Wide<Element> value[1];
        inputs[pass][channel].get(p, columns[channel], value);
        values[channel] = value[0];
      }
      Pack<Element, 4> pixel;
      pixel.set(values);
      if (!(is_inside >> pass & 1)) pixel.clear();
      if constexpr (CHECKS_INPUT) overflow |= pixel.non_finite_bits();
      if (has_pixel(pass)) pixel.store(reinterpret_cast<Element*>(pixels) + (pass * ROWS_PER_PASS * WIDTH + threadIdx.x) * 4);
    }
    await_copies<0>();
    __syncthreads();
    return overflow;
  }

  // The operands of 16 successive results, counted row by row. A row of four taps is one step of the depth.
  INLINE void load(u32 (&operands)[STEPS][4], u32 first) const {
    UNROLL for (int h = 0; h < 2; h++) {
      u32 result = min(first + h * 8 + threadIdx.x % 32 / 4, SPAN_H * SPAN_W - 1u);
      u32 corner = result / SPAN_W * IMAGE_STRIDE[0] * WIDTH + result % SPAN_W * IMAGE_STRIDE[1] + threadIdx.x % 4;
      UNROLL for (int step = 0; step < STEPS; step++) {
        uint2 pixel = reinterpret_cast<const uint2*>(pixels)[corner + step * WIDTH];
        operands[step][h] = pixel.x, operands[step][2 + h] = pixel.y;
      }
    }
  }
};
