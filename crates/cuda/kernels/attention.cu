// FP16 attention that never stores its scores. A warp owns 16 queries of one head and walks over the keys
// in tiles, rescaling its running softmax as it goes. DEPTH is the head size, padded to a multiple of 16.

constexpr int THREADS = WARPS * 32;
constexpr int QUERIES = WARPS * 16;
constexpr int PITCH = DEPTH + 8;  // keeps the rows that one fragment load reads on different banks

// Copies rows of one head to shared memory, with zeros beyond the tensor's edges.
template <int ROWS> INLINE void fetch(half* to, const Tensor<half, 4>& from, int batch, int head, int first_row) {
  const half* start = from.at({batch, head, 0, 0});
  constexpr int WIDTH = IS_ALIGNED ? 8 : 1;
  _Pragma("unroll 8") for (int i = threadIdx.x; i < ROWS * DEPTH / WIDTH; i += THREADS) {
    int row = i / (DEPTH / WIDTH), col = i % (DEPTH / WIDTH) * WIDTH;
    bool valid = first_row + row < from.size[2] && col < from.size[3];
    const half* element = start + (valid ? (first_row + row) * from.stride[2] + col * from.stride[3] : 0);
    if (IS_ALIGNED) copy_async(shared_address(to + row * PITCH + col), element, valid);
    else to[row * PITCH + col].bits = valid ? element->bits : 0;
  }
  commit_copies();
}

// The four threads of a quad hold one row of a fragment between them.
template <class Combine> INLINE float across_quad(float x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0u, x, 1));
  return combine(x, __shfl_xor_sync(~0u, x, 2));
}

// What a thread knows of its two queries, eight rows apart.
struct Softmax {
  float largest[2] = {-INFINITY, -INFINITY}, total[2] = {};
  float sums[DEPTH / 8][4] = {};

  // Turns scores, in powers of two, into weights.
  INLINE void absorb(float (&scores)[KEYS / 8][4]) {
    UNROLL for (int h = 0; h < 2; h++) {
      float top = largest[h];
      UNROLL for (int n = 0; n < KEYS / 8; n++) top = fmaxf(top, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
      top = across_quad(top, [](float a, float b) { return fmaxf(a, b); });
      float base = top == -INFINITY ? 0 : top, correction = fast_exp2(largest[h] - base);
      largest[h] = top;
      total[h] *= correction;
      UNROLL for (int i = 0; i < DEPTH / 4; i++) sums[i / 2][2 * h + i % 2] *= correction;
      UNROLL for (int i = 0; i < KEYS / 4; i++) {
        float& score = scores[i / 2][2 * h + i % 2];
        score = fast_exp2(score - base);
        total[h] += score;
      }
    }
  }
};

INLINE void score(float (&scores)[KEYS / 8][4], const half* queries, const half* keys) {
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

INLINE void add_values(float (&sums)[DEPTH / 8][4], const float (&weights)[KEYS / 8][4], const half* values) {
  int lane = threadIdx.x % 32;
  UNROLL for (int k = 0; k < KEYS / 16; k++) {
    u32 a[4], b[4];
    UNROLL for (int i = 0; i < 4; i++) a[i] = pack_halves(weights[2 * k + i / 2][i % 2 * 2], weights[2 * k + i / 2][i % 2 * 2 + 1]);
    UNROLL for (int n = 0; n < DEPTH / 8; n += 2) {
      load_transposed_fragments(b, shared_address(values + (k * 16 + lane % 16) * PITCH + n * 8 + lane / 16 * 8));
      multiply_fragments(sums[n], a, b[0], b[1]);
      multiply_fragments(sums[n + 1], a, b[2], b[3]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(16) half queries[];
  half* keys = queries + QUERIES * PITCH;
  half* values = keys + KEYS * PITCH;
  release_next_kernel();
  u32 batch = blockIdx.x;
  int first_query = p.query_tiles.take(batch) * QUERIES, head = p.heads.take(batch);
  int lane = threadIdx.x % 32, warp_query = threadIdx.x / 32 * 16, query = first_query + warp_query + lane / 4;
  int key_count = p.key.size[2];
  await_inputs();

  fetch<QUERIES>(queries, p.query, batch, head, first_query);
  fetch<KEYS>(keys, p.key, batch, head, 0);
  Softmax softmax;
  for (int first_key = 0; first_key < key_count; first_key += KEYS) {
    fetch<KEYS>(values, p.value, batch, head, first_key);
    await_copies<1>();
    __syncthreads();
    float scores[KEYS / 8][4] = {};
    score(scores, queries + warp_query * PITCH, keys);
    __syncthreads();
    if (first_key + KEYS < key_count) fetch<KEYS>(keys, p.key, batch, head, first_key + KEYS);
    else commit_copies();

    UNROLL for (int i = 0; i < KEYS / 2; i++) {
      int key = first_key + i / 4 * 8 + lane % 4 * 2 + i % 2, row = MASK_HAS_ROWS ? min(query + i % 4 / 2 * 8, p.query.size[2] - 1) : 0;
      float& score = scores[i / 4][i % 4];
      score *= p.scale * LOG2_E;
      if (HAS_MASK) score += LOG2_E * fmaxf(*p.mask.at({int(batch), head, row, min(key, key_count - 1)}), -1e38f);
      if (key >= key_count) score = -INFINITY;
    }
    softmax.absorb(scores);
    await_copies<1>();
    __syncthreads();
    add_values(softmax.sums, scores, values);
    __syncthreads();
  }

  UNROLL for (int h = 0; h < 2; h++) {
    float factor = 1 / across_quad(softmax.total[h], [](float a, float b) { return a + b; });
    if (query + 8 * h >= p.query.size[2]) continue;
    UNROLL for (int n = 0; n < DEPTH / 8; n++) {
      float pair[2] = {softmax.sums[n][2 * h] * factor, softmax.sums[n][2 * h + 1] * factor};
      int col = n * 8 + lane % 4 * 2;
      if (col < p.value.size[3]) write<Output>(p, (batch * p.heads.value + head) * p.query.size[2] + query + 8 * h, col, pair);
    }
  }
}
