// A first layer of stride 2, and the 3x3 max pooling of stride 2 after it. The layer's epilogue never falls as its sum
// rises, so the sums are pooled, and only a quarter as many are finished.
//
// A warp keeps 32 filters in registers, and goes down a strip of 16 results, which make 7 pooled ones. The eight even
// results are the upper rows of its products, and the odd ones the lower, so each lane has two of a window's three.

constexpr int STRIP = 7, STRIPS = 2, STEPS = sizeof(Element);

typedef ImageTile<ROWS * WARPS_DOWN, STRIP * STRIPS> Tile;
// What a lane holds of one row of a window.
typedef Pack<Element, 8> TwoPixels;
typedef Sum Sums[4][4];

struct Convolver {
  TwoPixels filters[IMAGE_WINDOW[0]][4];

  INLINE Convolver(const Params& p, int first_col) {
    u32 lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < IMAGE_WINDOW[0] * 4; i++)
      filters[i / 4][i % 4].load(p.filters + ((first_col + i % 4 * 8 + lane / 4) * IMAGE_WINDOW[0] + i / 4) * 32 + lane % 4 * 8);
  }

  // Makes COUNT successive rows of results, of which the first is row `y`. Those that do not exist get the lowest sum.
  template <int COUNT> INLINE void convolve(const Params& p, const TwoPixels* corner, int y, Sums (&sums)[COUNT]) const {
    UNROLL for (int i = 0; i < COUNT * 16; i++) sums[i / 16][i / 4 % 4][i % 4] = 0;
    UNROLL for (int down = 0; down < IMAGE_WINDOW[0] + 2 * (COUNT - 1); down++) {
      TwoPixels even, odd;
      even.load(corner[down * Image::WIDTH / 2].lane), odd.load(corner[down * Image::WIDTH / 2 + 1].lane);
      UNROLL for (int k = 0; k < 2 * STEPS; k += 2) {
        UNROLL for (int row = 0; row < COUNT; row++) {
          int tap = down - 2 * row;
          if (tap < 0 || tap >= IMAGE_WINDOW[0]) continue;
          UNROLL for (int n = 0; n < 4; n++)
            multiply_fragments(sums[row][n], {even.word(k), odd.word(k), even.word(k + 1), odd.word(k + 1)},
                               filters[tap][n].word(k), filters[tap][n].word(k + 1));
        }
      }
    }
    UNROLL for (int row = 0; row < COUNT; row++)
      if (u32(y + row) >= p.convolved_size[0]) UNROLL for (int i = 0; i < 16; i++) sums[row][i / 4][i % 4] = lowest<Sum>();
  }
};

// Pools and stores ROWS rows of a strip, from pooled pixel (y, x) on. Gives what to pass to `note_overflow`.
INLINE u32 pool_strip(const Params& p, const Convolver& convolver, const TwoPixels* corner, int image, int y, int x, int first_col) {
  u32 lane = threadIdx.x % 32, overflow = 0;
  int col = first_col + lane % 4 * 8, own_x = x + lane / 4, even_x = 2 * own_x - p.pool_before[1];
  bool is_wanted = lane / 4 < STRIP && own_x < p.out_width && col < p.out_cols;
  Convolved::Columns columns;
  columns.load(p, min(col, p.out_cols - 8));
  Sums above[1];
  convolver.convolve(p, corner, 2 * y - p.pool_before[0], above);
  corner += Image::WIDTH;

  _Pragma("unroll 1") for (int end = min(y + ROWS, p.out_height); y < end; y++, corner += 2 * Image::WIDTH) {
    Sums below[2];
    convolver.convolve(p, corner, 2 * y + 1 - p.pool_before[0], below);
    float pooled[8];
    UNROLL for (int i = 0; i < 8; i++) {
      Sum tallest[2];
      UNROLL for (int h = 0; h < 2; h++) {
        tallest[h] = larger(larger(sum_at(above[0], 0, h, i), sum_at(below[0], 0, h, i)), sum_at(below[1], 0, h, i));
        if (u32(even_x + h) >= p.convolved_size[1]) tallest[h] = lowest<Sum>();
        sum_at(above[0], 0, h, i) = sum_at(below[1], 0, h, i);
      }
      pooled[i] = larger(larger(tallest[0], tallest[1]), __shfl_sync(~0u, tallest[0], (lane + 4) % 32));
    }
    if (!is_wanted) continue;
    Convolved::Result finished;
    overflow |= Convolved().finish(p, columns, pooled, finished);
    UNROLL for (int i = 0; i < 8; i++) pooled[i] = finished.wide(i);
    write<Output>(p, (image * p.out_height + y) * p.out_width + own_x, col, pooled);
  }
  return overflow;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ Params p) {
  // The last strip's unused result reads two pixels past the end.
  __shared__ TwoPixels pixels[Image::HEIGHT * Image::WIDTH / 2 + 1];
  release_next_kernel();
  u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, overflow = 0;
  int across = warp % STRIPS * STRIP, down = warp / STRIPS % WARPS_DOWN * ROWS, first_col = warp / STRIPS / WARPS_DOWN * 32;
  Convolver convolver(p, first_col);
  const TwoPixels* corner = pixels + down * 2 * Image::WIDTH + (across + lane / 4) * 2 + lane % 4;
  await_inputs();

  Image image{reinterpret_cast<u8*>(pixels)};
  auto request = [&](u32 index) {
    Tile tile(p, index);
    image.request(p, tile.image, 2 * tile.y - p.pool_before[0], 2 * tile.x - p.pool_before[1]);
  };
  request(blockIdx.x);
  for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    __syncthreads();
    overflow |= image.receive(p);
    if (index + gridDim.x < p.tiles) request(index + gridDim.x);
    Tile tile(p, index);
    overflow |= pool_strip(p, convolver, corner, tile.image, tile.y + down, tile.x + across, first_col);
  }
  p.check.note_overflow(overflow);
}
