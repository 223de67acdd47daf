// A chain of pointwise operators on its own, or a copy.

extern "C" __global__ void __launch_bounds__(256) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  u32 row = p.sweep.block() * blockDim.x + threadIdx.x;
  bool active = row < p.vectors;
  u32 col = p.vectors_per_row.take(row) * LANES;
  Output::Columns columns;
  columns.load(p, col);
  await_inputs();
  if (!active) return;
  Output output;
  output.load(p, row, col);
  float no_head[LANES] = {};
  p.check.note_overflow(output.store(p, columns, row, col, no_head));
}
