// Writes a GEMM's input as [image, y, x, channel], with zeros around the image and after the channels.
// FOLD successive rows become one, with their channels side by side.

extern "C" __global__ void __launch_bounds__(256) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  u32 index = p.sweep.block() * blockDim.x + threadIdx.x, image = index;
  if (index >= p.vectors) return;
  int first = p.vectors_per_row.take(image) * LANES;
  int first_y = p.padded_height.take(image) * FOLD - p.before[0];
  // A vector holds several whole pixels (PIXEL_LANES channels each), or a part of one.
  u32 first_pixel = first;
  int first_channel = p.padded_channels.take(first_pixel);
  Wide<Element> values[LANES];
  UNROLL for (int i = 0; i < LANES; i++) {
    u32 pixel = first_pixel + i / PIXEL_LANES;
    int y = first_y + pixel % FOLD, x = pixel / FOLD - p.before[1], channel = first_channel + i % PIXEL_LANES;
    Wide<Element> value[1] = {};
    if (u32(y) < p.height && u32(x) < p.width && channel < p.channels)
      read<Input>(p, (image * p.height + y) * p.width + x, channel, value);
    values[i] = value[0];
  }
  if (CHECKS_OVERFLOW) p.check.note_overflow(overflows_half(values));
  Pack<Element, LANES> pack;
  pack.set(values);
  pack.store(p.to + index * LANES);
}
