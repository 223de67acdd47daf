// Depthwise convolution on [image, y, x, channel]. A thread makes TILE_H x TILE_W pixels of LANES channels,
// so that it loads and converts each input that they share only once.

constexpr int SPAN_H = (TILE_H - 1) * STRIDE[0] + (WINDOW[0] - 1) * DILATION[0] + 1;
constexpr int SPAN_W = (TILE_W - 1) * STRIDE[1] + (WINDOW[1] - 1) * DILATION[1] + 1;

// The tap with which output `out` of the tile reads input `in` of the span, or -1.
constexpr int tap_between(int axis, int out, int in) {
  int distance = in - out * STRIDE[axis];
  return distance >= 0 && distance % DILATION[axis] == 0 && distance / DILATION[axis] < WINDOW[axis] ? distance / DILATION[axis] : -1;
}

extern "C" __global__ void __launch_bounds__(128) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  u32 image = p.sweep.block() * blockDim.x + threadIdx.x;
  bool active = image < p.threads;
  int channel = p.channel_vectors.take(image) * LANES;
  int first_x = p.tiles_x.take(image) * TILE_W, first_y = p.tiles_y.take(image) * TILE_H;
  int left = first_x * STRIDE[1] - p.before[1], top = first_y * STRIDE[0] - p.before[0];

  if (!p.filters_are_constant) await_inputs();
  Pack<Filter, LANES> filters[WINDOW[0]][WINDOW[1]];
  auto load_filters = [&](int y) {
    UNROLL for (int x = 0; x < WINDOW[1]; x++) filters[y][x].load(p.filters + (y * WINDOW[1] + x) * p.x.size[3] + channel);
  };
  constexpr bool LOADS_EARLY = sizeof(filters) <= 256;
  if (LOADS_EARLY) UNROLL for (int y = 0; y < WINDOW[0]; y++) load_filters(y);
  Output::Columns columns;
  columns.load(p, channel);
  await_inputs();
  if (!active) return;

  float sums[TILE_H][TILE_W][LANES] = {};
  const Element* corner = p.x.at({int(image), top, left, 0}) + channel;
  UNROLL for (int y = 0; y < SPAN_H; y++) {
    if (!LOADS_EARLY && tap_between(0, 0, y) >= 0) load_filters(tap_between(0, 0, y));
    Pack<Element, LANES> inputs[SPAN_W];
    UNROLL for (int x = 0; x < SPAN_W; x++) {
      inputs[x].clear();
      if (u32(top + y) < p.x.size[1] && u32(left + x) < p.x.size[2]) inputs[x].load(corner + y * p.x.stride[1] + x * p.x.stride[2]);
    }
    UNROLL for (int out_y = 0; out_y < TILE_H; out_y++) {
      int tap_y = tap_between(0, out_y, y);
      if (tap_y < 0) continue;
      UNROLL for (int tap_x = 0; tap_x < WINDOW[1]; tap_x++)
        UNROLL for (int out_x = 0; out_x < TILE_W; out_x++)
          UNROLL for (int i = 0; i < LANES; i++)
            sums[out_y][out_x][i] += float(inputs[out_x * STRIDE[1] + tap_x * DILATION[1]].wide(i)) * float(filters[tap_y][tap_x].wide(i));
    }
  }

  u32 overflow = 0;
  UNROLL for (int y = 0; y < TILE_H; y++) {
    UNROLL for (int x = 0; x < TILE_W; x++) {
      if (first_y + y >= p.out_height || first_x + x >= p.out_width) continue;
      int row = (image * p.out_height + first_y + y) * p.out_width + first_x + x;
      Output output;
      output.load(p, row, channel);
      overflow |= output.store(p, columns, row, channel, sums[y][x]);
    }
  }
  p.check.note_overflow(overflow);
}
