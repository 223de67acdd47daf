// Convolution and matrix product as one implicit GEMM, for any GPU: rows are output pixels, columns are
// filters, and the depth runs over taps and channels. It uses warp-level tensor-core instructions. FP32 does
// so with split operands (see tf32.cuh) if SPLITS_OPERANDS, and uses plain multiply-adds otherwise.
//
// The depth is walked in slabs of SLAB bytes, with STAGES of them in flight. blockIdx.y is the batch or group.

constexpr int THREADS = WARPS_M * WARPS_N * 32;
constexpr int CHUNKS = SLAB / 16;
constexpr int CHUNK_ELEMENTS = 16 / sizeof(Element);
constexpr int ROWS_PER_PASS = THREADS / CHUNKS;
constexpr int INPUT_PASSES = TILE_M / ROWS_PER_PASS;
constexpr int BLOCKS_M = TILE_M / WARPS_M / 16;
constexpr int BLOCKS_N = TILE_N / WARPS_N / 8;
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * SLAB;

// Spreads the same chunk of eight successive rows over all banks.
INLINE int swizzled(int row, int chunk) { return row * SLAB + (chunk ^ row / (128 / SLAB) % CHUNKS) * 16; }

// The top left corner of the window that makes one output row.
struct Window {
  int offset, y, x;

  INLINE void place(const Params& p, u32 row) {
    if (IS_MATRIX) {
      offset = row * p.input.stride[2];
    } else {
      x = p.out_width.take(row) * p.stride[1] - p.padding[1];
      y = p.out_height.take(row) * p.stride[0] - p.padding[0];
      offset = row * p.input.stride[0] + y * p.input.stride[1] + x * p.input.stride[2];
    }
  }
};

INLINE void fetch_input(const Params& p, const Window (&windows)[INPUT_PASSES], int slab, u32 stage) {
  const Element* input = p.input.data + blockIdx.y * p.input_batch_stride;
  int chunk = threadIdx.x % CHUNKS;
  u32 depth = (slab * CHUNKS + chunk) * CHUNK_ELEMENTS;
  int offset = depth, dy = 0, dx = 0;
  if (!IS_MATRIX) {
    u32 tap = depth;
    int channel = p.channels.take(tap);
    dx = p.filter_width.take(tap) * p.dilation[1];
    dy = tap * p.dilation[0];
    offset = dy * p.input.stride[1] + dx * p.input.stride[2] + channel;
  }
  UNROLL for (int pass = 0; pass < INPUT_PASSES; pass++) {
    const Window& window = windows[pass];
    bool valid = depth < p.depth;
    if (!IS_MATRIX) valid &= u32(window.y + dy) < p.input.size[1] && u32(window.x + dx) < p.input.size[2];
    int row = pass * ROWS_PER_PASS + threadIdx.x / CHUNKS;
    copy_async<WINDOWS_OVERLAP>(stage + swizzled(row, chunk), input + (valid ? window.offset + offset : 0), valid);
  }
}

INLINE void fetch_filters(const Params& p, int first_col, int slab, u32 stage) {
  const Element* filters = p.filters + blockIdx.y * p.filter_batch_stride;
  int chunk = threadIdx.x % CHUNKS;
  int depth = (slab * CHUNKS + chunk) * CHUNK_ELEMENTS;
  UNROLL for (int first = 0; first < TILE_N; first += ROWS_PER_PASS) {
    int row = first + threadIdx.x / CHUNKS;
    if (TILE_N % ROWS_PER_PASS != 0 && row >= TILE_N) break;
    bool valid = depth < p.depth && first_col + row < p.packed_cols;
    const Element* from = filters + (valid ? (first_col + row) * p.depth + depth : 0);
    copy_async(stage + TILE_M * SLAB + swizzled(row, chunk), from, valid);
  }
}

typedef Gate<CHUNKS / 2> Gates[BLOCKS_M];

// Gives what to pass to `note_overflow`.
template <class Sum>
INLINE u32 multiply_on_tensor_cores(Sum (&sums)[BLOCKS_M][BLOCKS_N][4], const Gates& gates, u32 stage, int row, int col) {
  int lane = threadIdx.x % 32;
  u32 overflow = 0;
  UNROLL for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
    u32 a[BLOCKS_M][4], b[4];
    UNROLL for (int m = 0; m < BLOCKS_M; m++) {
      load_fragments(a[m], stage + swizzled(row + m * 16 + lane % 16, chunk + lane / 16));
      overflow |= gates[m].apply(chunk / 2, a[m]);
    }
    UNROLL for (int n = 0; n < BLOCKS_N; n += 2) {
      int filter = col + n * 8 + lane / 16 * 8 + lane % 8;
      load_fragments(b, stage + TILE_M * SLAB + swizzled(filter, chunk + lane / 8 % 2));
      UNROLL for (int m = 0; m < BLOCKS_M; m++) {
        multiply_fragments(sums[m][n], a[m], b[0], b[1]);
        multiply_fragments(sums[m][n + 1], a[m], b[2], b[3]);
      }
    }
  }
  return overflow;
}

// Each thread owns the same sums as it would on tensor cores.
template <class Sum> INLINE void multiply_in_fp32(Sum (&sums)[BLOCKS_M][BLOCKS_N][4], const u8* stage, int row, int col) {
  int lane = threadIdx.x % 32;
  _Pragma("unroll 1") for (int chunk = 0; chunk < CHUNKS; chunk++) {
    float4 a[BLOCKS_M * 2];
    UNROLL for (int m = 0; m < BLOCKS_M * 2; m++)
      a[m] = *reinterpret_cast<const float4*>(stage + swizzled(row + m * 8 + lane / 4, chunk));
    UNROLL for (int n = 0; n < BLOCKS_N * 2; n++) {
      int filter = col + n / 2 * 8 + lane % 4 * 2 + n % 2;
      float4 b = *reinterpret_cast<const float4*>(stage + TILE_M * SLAB + swizzled(filter, chunk));
      UNROLL for (int m = 0; m < BLOCKS_M * 2; m++) {
        Sum& sum = sums[m / 2][n / 2][m % 2 * 2 + n % 2];
        sum = fmaf(a[m].w, b.w, fmaf(a[m].z, b.z, fmaf(a[m].y, b.y, fmaf(a[m].x, b.x, sum))));
      }
    }
  }
}

// The small products add up in `corrections`, where the tensor cores' truncation does no harm.
template <class Sum> INLINE void multiply_split(Sum (&sums)[BLOCKS_M][BLOCKS_N][4], Sum (&corrections)[BLOCKS_M][BLOCKS_N][4],
                                                u32 stage, int row, int col) {
  static_assert(CHUNKS == 4);
  int lane = threadIdx.x % 32;
  SplitFragment a[BLOCKS_M][2], b;
  UNROLL for (int i = 0; i < BLOCKS_M * 2; i++)
    a[i / 2][i % 2].load(stage + swizzled(row + i / 2 * 16 + lane % 16, i % 2 * 2 + lane / 16));
  UNROLL for (int n = 0; n < BLOCKS_N; n++) {
    b.load(stage + TILE_M * SLAB + swizzled(col + n * 8 + lane % 8, lane / 8));
    UNROLL for (int m = 0; m < BLOCKS_M; m++) {
      Sum part[4] = {};
      UNROLL for (int k = 0; k < 2; k++) {
        multiply_fragments(part, a[m][k].high, b.high[2 * k], b.high[2 * k + 1]);
        multiply_fragments(corrections[m][n], a[m][k].low, b.high[2 * k], b.high[2 * k + 1]);
        multiply_fragments(corrections[m][n], a[m][k].high, b.low[2 * k], b.low[2 * k + 1]);
      }
      UNROLL for (int i = 0; i < 4; i++) sums[m][n][i] += part[i];
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) u8 stages[];
  release_next_kernel();
  u32 tile = p.sweep.block();
  int first_col = p.tiles_n.take(tile) * TILE_N, first_row = tile * TILE_M;
  int warp = threadIdx.x / 32;
  int warp_row = warp / WARPS_N * BLOCKS_M * 16, warp_col = warp % WARPS_N * BLOCKS_N * 8;
  int slabs = (p.depth * sizeof(Element) + SLAB - 1) / SLAB;
  u32 base = shared_address(stages);

  Window windows[INPUT_PASSES];
  UNROLL for (int pass = 0; pass < INPUT_PASSES; pass++)
    windows[pass].place(p, min(first_row + pass * ROWS_PER_PASS + int(threadIdx.x) / CHUNKS, p.rows - 1));

  if (!p.filters_are_constant) await_inputs();
  for (int slab = 0; slab < min(STAGES - 1, slabs); slab++) fetch_filters(p, first_col, slab, base + slab * STAGE_BYTES);
  await_inputs();
  _Pragma("unroll 1") for (int slab = 0; slab < STAGES - 1; slab++) {
    if (slab < slabs) fetch_input(p, windows, slab, base + slab * STAGE_BYTES);
    commit_copies();
  }

  Gates gates;
  UNROLL for (int m = 0; m < BLOCKS_M; m++) gates[m].place(p, first_row + warp_row + m * 16 + threadIdx.x % 32 / 4), gates[m].load(p, 0);
  u32 overflow = 0;
  Sum sums[BLOCKS_M][BLOCKS_N][4] = {}, corrections[BLOCKS_M][BLOCKS_N][4] = {};
  _Pragma("unroll 1") for (int slab = 0; slab < slabs; slab++) {
    await_copies<STAGES - 2>();
    __syncthreads();
    int ahead = slab + STAGES - 1;
    if (ahead < slabs) {
      fetch_filters(p, first_col, ahead, base + ahead % STAGES * STAGE_BYTES);
      fetch_input(p, windows, ahead, base + ahead % STAGES * STAGE_BYTES);
    }
    commit_copies();
    int offset = slab % STAGES * STAGE_BYTES;
    if constexpr (SPLITS_OPERANDS) multiply_split(sums, corrections, base + offset, warp_row, warp_col);
    else if constexpr (same_type<Element, float>) multiply_in_fp32(sums, stages + offset, warp_row, warp_col);
    else overflow |= multiply_on_tensor_cores(sums, gates, base + offset, warp_row, warp_col);
    UNROLL for (int m = 0; m < BLOCKS_M; m++) gates[m].load(p, (slab + 1) * CHUNKS * CHUNK_ELEMENTS);
  }
  p.check.note_overflow(overflow);
  if constexpr (SPLITS_OPERANDS) UNROLL for (int m = 0; m < BLOCKS_M; m++) add_corrections(sums[m], corrections[m]);

  int batch_col = blockIdx.y * p.batch_cols;
  finish_rows(p, sums, batch_col + first_col + warp_col, batch_col + p.cols, [&](int m, int row) {
    row += first_row + warp_row + m * 16;
    return row < p.rows ? int(blockIdx.y) * p.batch_rows + row : NO_ROW;
  });
}
