// Greedy suppression, with a block for each group. Boxes are taken 32 at a time, one for each lane. The warps share
// the comparisons with the boxes kept so far, and those among the 32, from which each then works out what stays.

constexpr int WARPS = THREADS / 32, SHARED_BOXES = 1024;

struct alignas(16) Box {
  float left, top, right, bottom;

  INLINE float area(float extra) const {
    return right < left || bottom < top ? 0 : __fmul_rn(right - left + extra, bottom - top + extra);
  }
  INLINE float overlap(const Box& other, const Params& p) const {
    if (other.left > right || other.right < left || other.top > bottom || other.bottom < top) return 0;
    float both = area(p.extra) + other.area(p.extra);
    float width = fminf(right, other.right) - fmaxf(left, other.left);
    float height = fminf(bottom, other.bottom) - fmaxf(top, other.top);
    float common = __fmul_rn(width + p.extra, height + p.extra);
    // Paddle's detection operators use the bare formula, even on swapped corners and where it is 0/0.
    if (p.empty_overlap == 0 && (width < 0 || height < 0 || !(common > 0))) return 0;
    return common / (both - common);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ Params p) {
  __shared__ Box loaded[THREADS], first_kept[SHARED_BOXES];
  // All are masks of lanes. `rivals` gives, for each of the 32 boxes, the earlier ones that would suppress it.
  __shared__ u32 candidates[WARPS], suppressed[WARPS], rivals[32];
  release_next_kernel();
  await_inputs();
  int group = blockIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32, count = p.boxes.size[1], kept_count = 0;
  Box* later_kept = reinterpret_cast<Box*>(p.scratch) + u64(group) * p.limit;
  u32 earlier_lanes = (1u << lane) - 1;
  float threshold = p.threshold;

  for (u32 first = 0; first < count; first += THREADS) {
    int index = first + threadIdx.x;
    bool is_candidate = index < count && kept_count < p.limit && *p.candidates.at({group, index}), keeps = false;
    auto edge = [&](int which) { return is_candidate ? float(*p.boxes.at({group, index, which})) : 0.f; };
    Box own = {edge(0), edge(1), edge(2), edge(3)};
    __syncthreads();
    loaded[threadIdx.x] = own;
    u32 own_candidates = __ballot_sync(~0u, is_candidate);
    if (lane == 0) candidates[warp] = own_candidates;
    __syncthreads();

    for (int tile = 0; tile < WARPS; tile++) {
      Box box = loaded[32 * tile + lane];
      for (u32 waiting = candidates[tile]; waiting && kept_count < p.limit;) {
        // While each kept box lowers the threshold, boxes go one by one.
        bool adapts = p.eta < 1 && threshold > 0.5f;
        u32 taken = adapts ? waiting & -waiting : waiting;
        waiting ^= taken;
        bool is_out = !(taken >> lane & 1);
        for (int i = warp; i < kept_count && !is_out; i += WARPS) {
          Box other = i < SHARED_BOXES ? first_kept[i] : later_kept[i];
          is_out = !(box.overlap(other, p) <= threshold);
        }
        u32 out = __ballot_sync(~0u, is_out);
        if (lane == 0) suppressed[warp] = out;
        for (int later = warp; later < 32; later += WARPS) {
          u32 found = __ballot_sync(~0u, lane < later && !(loaded[32 * tile + later].overlap(box, p) <= threshold));
          if (lane == 0) rivals[later] = found;
        }
        __syncthreads();

        u32 alive = ~0u, own_rivals = rivals[lane];
        UNROLL for (int other = 0; other < WARPS; other++) alive &= ~suppressed[other];
        // Each round settles at least one more lane, and only the greedy choice is stable.
        u32 kept = alive;
        for (u32 before = 0; kept != before;) before = kept, kept = alive & __ballot_sync(~0u, !(own_rivals & kept));
        int place = kept_count + __popc(kept & earlier_lanes);
        if (warp == tile && (kept >> lane & 1) && place < p.limit) {
          (place < SHARED_BOXES ? first_kept[place] : later_kept[place]) = box;
          keeps = true;
        }
        kept_count += __popc(kept);
        if (adapts && kept) threshold *= p.eta;
        __syncthreads();
      }
    }
    if (index < count) p.keeps[group * count + index] = keeps;
  }
}
