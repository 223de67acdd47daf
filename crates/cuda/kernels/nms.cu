// Greedy suppression, with a block for each group. Boxes are taken in order, and the threads share the
// comparisons of each with those kept so far.

struct Box {
  float left, top, right, bottom;

  INLINE Box(const Params& p, int index) {
    auto edge = [&](int which) { return float(*p.boxes.at({int(blockIdx.x), index, which})); };
    left = edge(0), top = edge(1), right = edge(2), bottom = edge(3);
  }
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

extern "C" __global__ void __launch_bounds__(128) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  int count = p.boxes.size[1], kept_count = 0;
  int* kept = p.scratch + blockIdx.x * count;
  float threshold = p.threshold;
  for (int index = 0; index < count; index++) {
    bool keeps = kept_count < p.limit && *p.candidates.at({int(blockIdx.x), index});
    if (keeps) {
      Box box(p, index);
      bool overlaps = false;
      // Each thread reads back only the entries of `kept` that it wrote.
      for (int i = threadIdx.x; i < kept_count; i += blockDim.x) overlaps |= !(box.overlap(Box(p, kept[i]), p) <= threshold);
      keeps = !__syncthreads_or(overlaps);
    }
    if (threadIdx.x == 0) p.keeps[blockIdx.x * count + index] = keeps;
    if (!keeps) continue;
    if (threadIdx.x == kept_count % blockDim.x) kept[kept_count] = index;
    kept_count++;
    if (p.eta < 1 && threshold > 0.5f) threshold *= p.eta;
  }
}
