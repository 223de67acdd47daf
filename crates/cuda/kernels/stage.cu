// Writes a GEMM's input as [image, y, x, channel], with zeros around the image and after the channels.

extern "C" __global__ void __launch_bounds__(256) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  u32 index = blockIdx.x * blockDim.x + threadIdx.x, image = index;
  if (index >= p.vectors) return;
  int first = p.vectors_per_row.take(image) * LANES;
  int y = p.padded_height.take(image) - p.before[0];
  // A vector holds several whole pixels (PIXEL_LANES channels each), or a part of one.
  u32 first_x = first;
  int first_channel = p.padded_channels.take(first_x);
  Wide<Element> values[LANES];
  UNROLL for (int i = 0; i < LANES; i++) {
    int x = first_x + i / PIXEL_LANES - p.before[1], channel = first_channel + i % PIXEL_LANES;
    Wide<Element> value[1] = {};
    if (u32(y) < p.height && u32(x) < p.width && channel < p.channels)
      read<Input>(p, (image * p.height + y) * p.width + x, channel, value);
    values[i] = value[0];
  }
  Pack<Element, LANES> pack;
  pack.set(values);
  pack.store(p.to + index * LANES);
}
