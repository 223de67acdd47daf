// What a tensor core ignores of each FP32 filter, as a TF32 number of its own.

extern "C" __global__ void __launch_bounds__(256) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= p.count) return;
  float whole = p.from[index], high = __uint_as_float(__float_as_uint(whole) & TF32_BITS);
  p.to[index] = __uint_as_float(nearest_tf32(whole - high));
}
