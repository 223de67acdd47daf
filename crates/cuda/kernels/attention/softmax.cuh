// Attention that never stores its scores. A warp owns 16 queries of one head and walks over the keys in tiles,
// rescaling its running softmax as it goes. DEPTH is the head size, padded to a multiple of 16.

typedef float Scores[KEYS / 8][4];

// The four threads of a quad hold one row of a fragment between them.
template <class Combine> INLINE float across_quad(float x, Combine combine) {
  x = combine(x, __shfl_xor_sync(~0u, x, 1));
  return combine(x, __shfl_xor_sync(~0u, x, 2));
}

// A warp's part of the mask for one tile. A constant one was packed (see pack_fragments.cu), and is loaded early.
struct Mask {
  const Element* matrix;
  int first_query;
  Pack<Element, 8> fragments[KEYS / 16];

  INLINE Mask(const Params& p, Head head, int first_query) : matrix(head.matrix(p, MASK, p.mask)), first_query(first_query) {}

  INLINE void load(const Params& p, int first_key) {
    if (!MASK_IS_PACKED) return;
    const Element* row = matrix + min(first_query >> 4, p.mask.size[2] - 1) * p.mask.stride[2] + threadIdx.x % 32 * 8;
    UNROLL for (int k = 0; k < KEYS / 16; k++) fragments[k].load(row + min((first_key >> 4) + k, p.keys - 1 >> 4) * 256);
  }

  INLINE float at(const Params& p, int first_key, int octet, int i) const {
    if (MASK_IS_PACKED) return fragments[octet / 2].wide(i / 2 * 4 + octet % 2 * 2 + i % 2);
    int lane = threadIdx.x % 32, row = MASK_HAS_ROWS ? min(first_query + i / 2 * 8 + lane / 4, p.queries - 1) : 0;
    return matrix[row * p.mask.stride[2] + min(first_key + octet * 8 + lane % 4 * 2 + i % 2, p.keys - 1) * p.mask.stride[3]];
  }
};

// What a thread knows of its two queries, eight rows apart.
struct Softmax {
  float largest[2] = {-INFINITY, -INFINITY}, total[2] = {};
  float sums[DEPTH / 8][4] = {};

  // Turns products into weights, as the operands of the product with the values.
  INLINE void absorb(const Params& p, Scores& scores, const Mask& mask, int first_key, u32 (&weights)[KEYS / 16][4]) {
    UNROLL for (int i = 0; i < KEYS / 2; i++) {
      scores[i / 4][i % 4] *= p.scale * LOG2_E;
      if (HAS_MASK) scores[i / 4][i % 4] += mask_term(mask.at(p, first_key, i / 4, i % 4));
    }
    if (first_key + KEYS > p.keys) {
      int left = p.keys - first_key - threadIdx.x % 4 * 2;
      UNROLL for (int i = 0; i < KEYS / 2; i++) if (i / 4 * 8 + i % 2 >= left) scores[i / 4][i % 4] = -INFINITY;
    }
    UNROLL for (int h = 0; h < 2; h++) {
      float top = largest[h];
      UNROLL for (int n = 0; n < KEYS / 8; n++) top = fmaxf(top, fmaxf(scores[n][2 * h], scores[n][2 * h + 1]));
      top = across_quad(top, [](float a, float b) { return fmaxf(a, b); });
      float base = top == -INFINITY ? 0 : top, correction = fast_exp2(largest[h] - base);
      largest[h] = top;
      total[h] *= correction;
      UNROLL for (int i = 0; i < DEPTH / 4; i++) sums[i / 2][2 * h + i % 2] *= correction;
      UNROLL for (int n = 0; n < KEYS / 8; n++) {
        float first = fast_exp2(scores[n][2 * h] - base), second = fast_exp2(scores[n][2 * h + 1] - base);
        total[h] += first + second;
        weights[n / 2][n % 2 * 2 + h] = pack_pair<Element>(first, second);
      }
    }
  }

  INLINE void store(const Params& p, Head head, int first_query) const {
    u32 lane = threadIdx.x % 32;
    UNROLL for (int h = 0; h < 2; h++) {
      float factor = fast_reciprocal(across_quad(total[h], [](float a, float b) { return a + b; }));
      int query = first_query + 8 * h + lane / 4;
      if (query >= p.queries) continue;
      UNROLL for (int n = 0; n < DEPTH / 8; n++) {
        float pair[2] = {sums[n][2 * h] * factor, sums[n][2 * h + 1] * factor};
        int col = n * 8 + lane % 4 * 2;
        if (n * 8 + 8 <= VALUE_DEPTH || col < VALUE_DEPTH) write<Output>(p, head.result_row(p, query), col, pair);
      }
    }
  }
};
