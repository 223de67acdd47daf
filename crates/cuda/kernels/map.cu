// The frame of operators that compute each result from its position. The operator's own file, which comes
// before this one, defines `compute` for LANES neighbours along the last axis in ORDER.

extern "C" __global__ void __launch_bounds__(256) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  u32 row = p.sweep.block() * blockDim.x + threadIdx.x;
  bool active = row < p.vectors;
  u32 col = p.vectors_per_row.take(row) * LANES;
  int at[RANK + 1] = {};
  at[ORDER[RANK ? RANK - 1 : 0]] = col;
  u32 rest = row;
  UNROLL for (int i = RANK - 2; i >= 0; i--) at[ORDER[i]] = i == 0 ? rest : p.extents[i].take(rest);
  await_inputs();
  if (!active) return;
  Result values[LANES];
  compute(p, at, values);
  write<Output>(p, row, col, values);
}
