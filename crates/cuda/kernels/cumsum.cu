// Running sums, with a warp for each row. It loads AT_ONCE times 32 elements before it waits for any.

constexpr int AT_ONCE = 8;

extern "C" __global__ void __launch_bounds__(128) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= p.rows) return;
  auto col_of = [&](int position) { return REVERSES ? p.cols - 1 - position : position; };
  Number carried = 0;
  for (int first = 0; first < p.cols; first += 32 * AT_ONCE) {
    Number values[AT_ONCE][1];
    UNROLL for (int i = 0; i < AT_ONCE; i++) read<Input>(p, row, col_of(min(first + 32 * i + lane, p.cols - 1)), values[i]);
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      int position = first + 32 * i + lane;
      Number sum = position < p.cols ? values[i][0] : 0;
      UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        Number earlier = __shfl_up_sync(~0u, sum, distance);
        if (lane >= distance) sum += earlier;
      }
      Number before = __shfl_up_sync(~0u, sum, 1);
      values[i][0] = carried + (!IS_EXCLUSIVE ? sum : lane > 0 ? before : 0);
      if (position < p.cols) write<Output>(p, row, col_of(position), values[i]);
      carried += __shfl_sync(~0u, sum, 31);
    }
  }
}
