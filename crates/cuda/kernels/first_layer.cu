// A first layer on its own. A block makes tiles of SPAN_H x 16 pixels, and keeps the filters in registers.

constexpr int ROWS = SPAN_H / (THREADS / 32);

typedef ImageTile<SPAN_H, SPAN_W> Tile;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ Params p) {
  __shared__ __align__(16) u8 pixels[Image::HEIGHT * Image::WIDTH * 8];
  release_next_kernel();
  FilterFragment filters[PACKED_COLS / 16][Image::STEPS];
  UNROLL for (int i = 0; i < PACKED_COLS / 16 * Image::STEPS; i++) filters[i / Image::STEPS][i % Image::STEPS].load(p.filters, i);
  await_inputs();

  Image image{pixels};
  Tile next(p, blockIdx.x);
  image.request(p, next.image, next.y, next.x);
  for (u32 index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    Tile tile = next;
    p.check.note_overflow(image.receive(p));
    next = Tile(p, index + gridDim.x);
    if (index + gridDim.x < p.tiles) image.request(p, next.image, next.y, next.x);

    u32 first_row = threadIdx.x / 32 * ROWS;
    float sums[ROWS][PACKED_COLS / 8][4] = {};
    UNROLL for (int m = 0; m < ROWS; m++) {
      u32 input[Image::STEPS][4];
      image.load(input, (first_row + m) * SPAN_W);
      UNROLL for (int k = 0; k < Image::STEPS; k++)
        UNROLL for (int n = 0; n < PACKED_COLS / 16; n++) filters[n][k].multiply(sums[m] + 2 * n, input[k]);
    }
    __syncthreads();
    finish_rows(p, sums, 0, p.out_cols, [&](int m, int across) {
      int y = tile.y + first_row + m, x = tile.x + across;
      return pixel_row(p, tile.image, y, x);
    });
  }
}
