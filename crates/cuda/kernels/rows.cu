// Softmax and the norms: two statistics of each row, then each element. SHARERS threads work on a row. Each
// keeps CACHED vectors in registers, and reads any further ones again for each pass.

constexpr int THREADS = SHARERS < 128 ? 128 : SHARERS;

template <class Combine> INLINE Real across_row(Real x, Combine combine) {
  UNROLL for (int distance = min(SHARERS, 32) / 2; distance > 0; distance /= 2) x = combine(x, __shfl_xor_sync(~0u, x, distance));
  if (SHARERS <= 32) return x;
  __shared__ Real of_warp[THREADS / 32];
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = x;
  __syncthreads();
  const Real* of_row = of_warp + threadIdx.x / SHARERS * (SHARERS / 32);
  x = of_row[0];
  UNROLL for (int warp = 1; warp < SHARERS / 32; warp++) x = combine(x, of_row[warp]);
  return x;
}

INLINE Real exponential(Real x) { return IS_FAST ? fast_exp2(x * LOG2_E) : exp(x); }

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  int wanted_row = p.sweep.block() * (THREADS / SHARERS) + threadIdx.x / SHARERS, row = min(wanted_row, p.rows - 1);
  auto col_of = [](int item) { return int(item * SHARERS + threadIdx.x % SHARERS) * LANES; };
  Output::Columns columns[CACHED];
  UNROLL for (int item = 0; item < CACHED; item++) columns[item].load(p, min(col_of(item), p.cols - LANES));
  await_inputs();
  Real cache[CACHED][LANES];
  UNROLL for (int item = 0; item < CACHED; item++) read<Input>(p, row, min(col_of(item), p.cols - LANES), cache[item]);

  auto for_each_uncached = [&](auto visit) {
    for (int item = CACHED; OVERFLOWS && col_of(item) < p.cols; item++) {
      Real values[LANES];
      read<Input>(p, row, col_of(item), values);
      visit(col_of(item), values);
    }
  };
  auto fold = [&](Real total, auto term, auto combine) {
    auto visit = [&](int, const Real (&values)[LANES]) {
      UNROLL for (int i = 0; i < LANES; i++) total = combine(total, term(values[i]));
    };
    UNROLL for (int item = 0; item < CACHED; item++) if (col_of(item) < p.cols) visit(0, cache[item]);
    for_each_uncached(visit);
    return across_row(total, combine);
  };
  auto same = [](Real x) { return x; };
  auto add = [](Real a, Real b) { return a + b; };

  Real centre = 0, factor;
  if (IS_SOFTMAX) {
    centre = fold(-INFINITY, same, [](Real a, Real b) { return fmax(a, b); });
    Real sum = fold(0, [&](Real x) { return exponential(x - centre); }, add);
    factor = TAKES_LOG ? log(sum) : 1 / sum;
  } else {
    if (SUBTRACTS_MEAN) centre = fold(0, same, add) / p.cols;
    factor = rsqrt(fold(0, [&](Real x) { return (x - centre) * (x - centre); }, add) / p.cols + p.epsilon);
  }
  auto normalize = [&](Real (&values)[LANES]) {
    UNROLL for (int i = 0; i < LANES; i++) {
      Real x = values[i] - centre;
      values[i] = TAKES_LOG ? x - factor : (IS_SOFTMAX ? exponential(x) : x) * factor;
    }
  };

  if (wanted_row >= p.rows) return;
  u32 overflow = 0;
  UNROLL for (int item = 0; item < CACHED; item++) {
    if (col_of(item) >= p.cols) break;
    normalize(cache[item]);
    Output output;
    output.load(p, row, col_of(item));
    overflow |= output.store(p, columns[item], row, col_of(item), cache[item]);
  }
  p.check.note_overflow(overflow);
  for_each_uncached([&](int col, Real (&values)[LANES]) {
    normalize(values);
    write<Output>(p, row, col, values);
  });
}
