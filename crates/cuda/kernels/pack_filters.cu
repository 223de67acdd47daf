// Lays filters [batch, filter, channel, y, x] out for the GEMM kernels, as [batch, filter, y, x, channel]
// padded with zeros. `p.fold` successive rows count as one, with their channels side by side.
//
// Groups too small for a tile share a batch. A filter then gets zeros for the channels of the other groups.
//
// A tensor core hands each thread columns 2q and 2q + 1 of every block of eight. Filters are shuffled
// within each 32 so that those columns are eight neighbouring output channels, which the thread can
// then finish and store as one vector without exchanging anything.

extern "C" __global__ void __launch_bounds__(256) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= p.count) return;
  u32 rest = index;
  u32 in_row = p.row_length.take(rest);
  int channel = p.channels.take(in_row), folded_row = p.fold.take(in_row), x = in_row;
  int y = p.height.take(rest) * p.fold.value + folded_row;
  int filter = shuffled_filter(p.filters.take(rest));
  channel -= p.group_filters.divide(filter) * p.from.size[2];
  bool inside = filter < p.from.size[1] && u32(channel) < p.from.size[2] && y < p.from.size[3] && x < p.from.size[4];
  p.to[index] = inside ? *p.from.at({int(rest), filter, channel, y, x}) : Element(0);
}
