// A resident loop. `enter`, `iterate` and `leave` are generated, and `iterate` gives the loop's condition.

INLINE void await_all_blocks() {
#if BLOCKS > 1
  sync_cluster();
#else
  __syncthreads();
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) KERNEL(const __grid_constant__ Params p) {
#if BLOCKS > 1
  if (threadIdx.x < 2 * EXCHANGES) {
    init_barrier(shared_address(&reinterpret_cast<Mailbox*>(memory)[threadIdx.x].barrier), 1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
#endif
  // The next kernel is not released early, since its blocks would only crowd these multiprocessors meanwhile.
  await_inputs();
  enter(p, 0);
  __syncwarp();
  await_all_blocks();
  u32 trip = 0;
  bool goes_on = true;
  _Pragma("unroll 1") for (; goes_on && trip < p.most_iterations; trip++) goes_on = iterate(p, trip);
  await_all_blocks();
  leave(p, 0);
  if (threadIdx.x == 0 && blockIdx.y == 0) p.report[0] = trip, p.report[1] = goes_on;
}
