// Attention with one query, as in a decoder's step. Tensor cores have nothing to share here, so a block spreads the keys
// of one head over its threads instead. SHARERS threads work on a key, each on four of its elements.

constexpr int TEAMS = THREADS / SHARERS;
constexpr int KEYS_IN_FLIGHT = 4;

INLINE void load_part(float (&values)[4], const Tensor<Element, 4>& from, const Element* matrix, int row) {
  int col = threadIdx.x % SHARERS * 4, count = from.size[3] - col;
  const Element* start = matrix + row * from.stride[2] + (count > 0 ? col : 0) * from.stride[3];
  Pack<Element, 4> pack;
  if (IS_ALIGNED) pack.load(start);
  else pack.gather(start, from.stride[3], max(count, 1));
  UNROLL for (int i = 0; i < 4; i++) values[i] = i < count ? float(pack.wide(i)) : 0;
}

// The share of what was summed relative to `score`, once `top` is the largest.
INLINE float weight(float score, float top) { return score == -INFINITY ? 0 : exp2f(score - top); }

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ Params p) {
  __shared__ float team_largest[TEAMS], team_total[TEAMS], team_sums[THREADS * 4];
  release_next_kernel();
  Head head(p, blockIdx.x);
  int team = threadIdx.x / SHARERS;
  const Element *keys = head.matrix(p, KEY, p.key), *values = head.matrix(p, VALUE, p.value), *mask = head.matrix(p, MASK, p.mask);
  await_inputs();

  float query[4], sums[4] = {}, largest = -INFINITY, total = 0;
  load_part(query, p.query, head.matrix(p, QUERY, p.query), 0);
  for (int first = 0; first < p.keys; first += TEAMS * KEYS_IN_FLIGHT) {
    float key[KEYS_IN_FLIGHT][4], value[KEYS_IN_FLIGHT][4], bias[KEYS_IN_FLIGHT];
    UNROLL for (int k = 0; k < KEYS_IN_FLIGHT; k++) {
      int row = min(first + k * TEAMS + team, p.keys - 1);
      load_part(key[k], p.key, keys, row);
      load_part(value[k], p.value, values, row);
      bias[k] = HAS_MASK ? mask_term(mask[row * p.mask.stride[3]]) : 0;
    }
    UNROLL for (int k = 0; k < KEYS_IN_FLIGHT; k++) {
      float score = 0;
      UNROLL for (int i = 0; i < 4; i++) score += query[i] * key[k][i];
      UNROLL for (int distance = SHARERS / 2; distance > 0; distance /= 2) score += __shfl_xor_sync(~0u, score, distance);
      if (first + k * TEAMS + team >= p.keys) continue;
      score = score * p.scale * LOG2_E + bias[k];
      float top = fmaxf(largest, score), earlier = weight(largest, top), own = weight(score, top);
      largest = top, total = total * earlier + own;
      UNROLL for (int i = 0; i < 4; i++) sums[i] = sums[i] * earlier + own * value[k][i];
    }
  }

  if (threadIdx.x % SHARERS == 0) team_largest[team] = largest, team_total[team] = total;
  UNROLL for (int i = 0; i < 4; i++) team_sums[threadIdx.x * 4 + i] = sums[i];
  __syncthreads();
  if (threadIdx.x >= p.out_cols) return;
  float top = -INFINITY, all = 0, sum = 0;
  _Pragma("unroll 8") for (int other = 0; other < TEAMS; other++) top = fmaxf(top, team_largest[other]);
  _Pragma("unroll 8") for (int other = 0; other < TEAMS; other++) {
    float share = weight(team_largest[other], top);
    all += share * team_total[other], sum += share * team_sums[other * SHARERS * 4 + threadIdx.x];
  }
  float result[1] = {sum / all};
  write<Output>(p, head.result_row(p, 0), threadIdx.x, result);
}
