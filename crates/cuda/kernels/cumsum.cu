// Running sums, with a warp for each row.

extern "C" __global__ void __launch_bounds__(128) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= p.rows) return;
  Number carried = 0;
  for (int first = 0; first < p.cols; first += 32) {
    bool active = first + lane < p.cols;
    int col = REVERSES ? p.cols - 1 - first - lane : first + lane;
    Number value[1] = {};
    if (active) read<Input>(p, row, col, value);
    Number sum = value[0];
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      Number earlier = __shfl_up_sync(~0u, sum, distance);
      if (lane >= distance) sum += earlier;
    }
    Number before = __shfl_up_sync(~0u, sum, 1);
    value[0] = carried + (!IS_EXCLUSIVE ? sum : lane > 0 ? before : 0);
    if (active) write<Output>(p, row, col, value);
    carried += __shfl_sync(~0u, sum, 31);
  }
}
