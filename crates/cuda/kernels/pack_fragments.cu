// Lays matrices out so that a warp loads a tensor-core operand of 16x16 elements with one instruction, straight into
// registers: [batch, head, row / 16, depth / 16, lane, 8], or with the depth first if IS_DEPTH_MAJOR. They come as
// [batch, head, row] and three axes that make the depth, each of which is padded with zeros.
//
// A lane's four words are two of row `lane / 4`, and two of the row eight below. Any order of the depth will do if both
// factors use it, so each lane of a quad gets runs of RUN neighbours, which the other factor loads as one vector.
// SHUFFLES_ROWS is the shuffle of pack_filters.cu.

extern "C" __global__ void __launch_bounds__(256) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  u32 index = blockIdx.x * blockDim.x + threadIdx.x, batch = index / 256, step, block;
  if (index >= p.count) return;
  if (IS_DEPTH_MAJOR) block = p.row_blocks.take(batch), step = p.steps.take(batch);
  else step = p.steps.take(batch), block = p.row_blocks.take(batch);
  u32 lane = index / 8 % 32, in_lane = step * 4 + index % 4, outer = (in_lane / RUN * 4 + lane % 4) * RUN + in_lane % RUN;
  int row = block * 16 + index / 4 % 2 * 8 + lane / 4, head = p.heads.take(batch);
  if (SHUFFLES_ROWS) row = shuffled_filter(row);
  int inner = p.inner.take(outer), middle = p.middle.take(outer);
  bool is_inside = row < p.from.size[2] && outer < p.from.size[3] && middle < p.from.size[4] && inner < p.from.size[5];
  p.to[index] = is_inside ? *p.from.at({int(batch), head, row, int(outer), middle, inner}) : Element(0);
}
