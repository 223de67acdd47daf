// The tiles of softmax.cuh on any GPU, with warp-level tensor-core instructions.

constexpr int THREADS = WARPS * 32;
constexpr int QUERIES = WARPS * 16;
constexpr int PITCH = DEPTH + 8;  // keeps the rows that one fragment load reads on different banks

// Copies rows of one head to shared memory, with zeros beyond the tensor's edges.
template <int ROWS> INLINE void fetch(Element* to, const Tensor<Element, 4>& from, const Element* matrix, int first_row) {
  constexpr int WIDTH = IS_ALIGNED ? 8 : 1;
  _Pragma("unroll 8") for (int i = threadIdx.x; i < ROWS * DEPTH / WIDTH; i += THREADS) {
    int row = i / (DEPTH / WIDTH), col = i % (DEPTH / WIDTH) * WIDTH;
    bool valid = first_row + row < from.size[2] && col < from.size[3];
    const Element* element = matrix + (valid ? (first_row + row) * from.stride[2] + col * from.stride[3] : 0);
    if (IS_ALIGNED) copy_async(shared_address(to + row * PITCH + col), element, valid);
    else to[row * PITCH + col].bits = valid ? element->bits : 0;
  }
  commit_copies();
}

INLINE void score(Scores& scores, const Element* queries, const Element* keys) {
  int lane = threadIdx.x % 32;
  UNROLL for (int k = 0; k < DEPTH; k += 16) {
    u32 a[4], b[4];
    load_fragments(a, shared_address(queries + lane % 16 * PITCH + k + lane / 16 * 8));
    UNROLL for (int n = 0; n < KEYS / 8; n += 2) {
      load_fragments(b, shared_address(keys + (n * 8 + lane / 16 * 8 + lane % 8) * PITCH + k + lane / 8 % 2 * 8));
      multiply_fragments(scores[n], a, b[0], b[1]);
      multiply_fragments(scores[n + 1], a, b[2], b[3]);
    }
  }
}

INLINE void add_values(float (&sums)[DEPTH / 8][4], const u32 (&weights)[KEYS / 16][4], const Element* values) {
  int lane = threadIdx.x % 32;
  UNROLL for (int k = 0; k < KEYS / 16; k++) {
    UNROLL for (int n = 0; n < DEPTH / 8; n += 2) {
      u32 b[4];
      load_transposed_fragments(b, shared_address(values + (k * 16 + lane % 16) * PITCH + n * 8 + lane / 16 * 8));
      multiply_fragments(sums[n], weights[k], b[0], b[1]);
      multiply_fragments(sums[n + 1], weights[k], b[2], b[3]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(16) Element queries[];
  Element* keys = queries + QUERIES * PITCH;
  Element* values = keys + KEYS * PITCH;
  release_next_kernel();
  u32 index = p.sweep.block();
  int first_query = p.query_tiles.take(index) * QUERIES, warp_query = threadIdx.x / 32 * 16;
  Head head(p, index);
  Mask mask(p, head, first_query + warp_query);
  const Element *all_keys = head.matrix(p, KEY, p.key), *all_values = head.matrix(p, VALUE, p.value);
  await_inputs();

  fetch<QUERIES>(queries, p.query, head.matrix(p, QUERY, p.query), first_query);
  fetch<KEYS>(keys, p.key, all_keys, 0);
  fetch<KEYS>(values, p.value, all_values, 0);
  await_copies<1>();
  __syncthreads();
  Softmax softmax;
  bool has_queries = first_query + warp_query < p.queries;
  // Each buffer is filled again while the other is in use.
  for (int first_key = 0;; first_key += KEYS) {
    bool is_last = first_key + KEYS >= p.keys;
    u32 weights[KEYS / 16][4];
    if (has_queries) {
      Scores scores = {};
      mask.load(p, first_key);
      score(scores, queries + warp_query * PITCH, keys);
      softmax.absorb(p, scores, mask, first_key, weights);
    }
    await_copies<0>();
    __syncthreads();
    if (!is_last) fetch<KEYS>(keys, p.key, all_keys, first_key + KEYS);
    if (has_queries) add_values(softmax.sums, weights, values);
    if (is_last) break;
    await_copies<0>();
    __syncthreads();
    fetch<KEYS>(values, p.value, all_values, first_key + KEYS);
  }
  softmax.store(p, head, first_query + warp_query);
}
