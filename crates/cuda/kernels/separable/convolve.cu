// One tap of eight channels is a product with a diagonal matrix. That wastes seven eighths of the tensor cores, and is
// still faster than converting and multiplying each element. A row of the patch is loaded once for all that read it.

constexpr int ROWS = TILE_H / (WARPS / OCTETS), PATCH_ROWS = (ROWS - 1) * STRIDE[0] + WINDOW[0];
// A matrix is what the even results read for one tap. The odd ones read that of the tap one stride on.
constexpr int MATRICES = WINDOW[1] + STRIDE[1];
// Two taps this far apart make one product, whose four matrices then are those of one load.
constexpr int TAP_GAP = 2 / STRIDE[1];

// Where in a row's registers a matrix goes, and the reverse.
INLINE constexpr u32 load_order(u32 i) { return STRIDE[1] == 2 && (i % 4 == 1 || i % 4 == 2) ? i ^ 3 : i; }

INLINE void load_matrices(u32 (&matrices)[(MATRICES + 3) / 4][4], u32 row, u32 octet) {
  u32 lane = threadIdx.x % 32;
  UNROLL for (int first = 0; first < MATRICES; first += 4) {
    u32 from = row + patch_offset(0, lane % 8 * PHASES + min(load_order(first + lane / 8), MATRICES - 1u), octet);
    bool is_half_used = first + TAP_GAP >= MATRICES;
    if (is_half_used) load_fragments(reinterpret_cast<u32(&)[2]>(matrices[first / 4]), from);
    else load_fragments(matrices[first / 4], from);
  }
}

struct Convolver {
  u32 taps[WINDOW[0]][WINDOW[1]];
  Convolved::Columns columns;

  static INLINE u32 octet() { return threadIdx.x / 32 % OCTETS; }

  INLINE void load_columns(const Params& p, u32 channel) { columns.load(p, own_channel(channel, octet())); }

  INLINE void load_taps(const Weights& weights) {
    u32 lane = threadIdx.x % 32, diagonal = lane / 8 == lane % 4 ? 0xffffu << lane / 4 % 2 * 16 : 0;
    const u32* own = reinterpret_cast<const u32*>(weights.taps()) + octet() * 4 + lane % 4;
    UNROLL for (u32 i = 0; i < TAPS; i++) taps[i / WINDOW[1]][i % WINDOW[1]] = own[i * OCTETS * 4] & diagonal;
  }

  INLINE void convolve(const Params& p, const Tile& tile, u32 channel, const u8* patch, u8* results, u32& overflow) const {
    u32 lane = threadIdx.x % 32, first_row = threadIdx.x / 32 / OCTETS * ROWS;
    u32* to = reinterpret_cast<u32*>(results + octet() * RESULT_PLANE + first_row * TILE_W * 16) + lane;
    if (CHANNELS % CHUNK != 0 && channel + octet() * 8 >= CHANNELS) {
      UNROLL for (int i = 0; i < ROWS * 2; i++) to[i * 32] = 0;
      return;
    }
    float sums[ROWS][4];
    UNROLL for (int row = 0; row < ROWS; row++) start_sums(sums[row], columns);
    // A tap without a partner in its row has one in the row above, whose matrices wait here.
    u32 above[WINDOW[1]][2];
    UNROLL for (int y = 0; y < PATCH_ROWS; y++) {
      u32 matrices[(MATRICES + 3) / 4][4];
      load_matrices(matrices, shared_address(patch) + (first_row * STRIDE[0] + y) * PATCH_ROW_BYTES, octet());
      auto matrix = [&](int i) { return matrices[i / 4][load_order(i % 4)]; };
      auto for_each_reader = [&](auto multiply) {
        UNROLL for (int row = 0; row < ROWS; row++)
          if (int tap_y = y - row * STRIDE[0]; tap_y >= 0 && tap_y < WINDOW[0]) multiply(sums[row], tap_y);
      };
      // In the low images of text recognition, many rows are padding.
      bool may_be_padding = WINDOW[0] > 3 && (y < WINDOW[0] / 2 || y >= PATCH_ROWS - WINDOW[0] / 2);
      bool is_padding = may_be_padding && tile.top(p) + first_row * STRIDE[0] + y >= p.height;
      UNROLL for (int x = 0; x < WINDOW[1]; x++) {
        int other = x + TAP_GAP;
        if (x / TAP_GAP % 2 == 1 || other < WINDOW[1]) continue;
        u32 even = matrix(x), odd = matrix(x + STRIDE[1]);
        for_each_reader([&](float (&sums)[4], int tap_y) {
          if (tap_y % 2 == 1) multiply_fragments(sums, {above[x][0], above[x][1], even, odd}, taps[tap_y - 1][x], taps[tap_y][x]);
          else if (tap_y == WINDOW[0] - 1) multiply_fragments(sums, {even, odd}, taps[tap_y][x]);
        });
        above[x][0] = even, above[x][1] = odd;
      }
      if (is_padding) continue;
      UNROLL for (int x = 0; x < WINDOW[1]; x++) {
        int other = x + TAP_GAP;
        if (x / TAP_GAP % 2 == 1 || other >= WINDOW[1]) continue;
        for_each_reader([&](float (&sums)[4], int tap_y) {
          multiply_fragments(sums, {matrix(x), matrix(x + STRIDE[1]), matrix(other), matrix(other + STRIDE[1])}, taps[tap_y][x], taps[tap_y][other]);
        });
      }
    }
    UNROLL for (int i = 0; i < ROWS * 2; i++) to[i * 32] = finish_pair<Convolved>(p, columns, sums[i / 2] + i % 2 * 2, overflow);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) u8 shared[];
  release_next_kernel();
  u8* results = shared + SOURCE_BYTES;
  u32 index = blockIdx.x, first_channel = p.parts.take(index) * p.part_channels, overflow = 0;
  Part part{first_channel, min(first_channel + p.part_channels, u32(CHANNELS))};
  u8* slots = results + OCTETS * RESULT_PLANE;
  fetch_weights(p, shared_address(slots), part);
  Source source(p, shared, part);
  Convolver convolver;
  if (HAS_ONE_CHUNK) convolver.load_columns(p, part.first);
  Tile next(p, index);
  await_inputs();
  source.request(p, next, part.first);
  commit_copies();
  if (HAS_ONE_CHUNK) {
    await_copies<1>();
    __syncthreads();
    convolver.load_taps({slots});
  }

  _Pragma("unroll 1") while (index < p.tiles) {
    Tile tile = next;
    next = Tile(p, index += p.tiles_at_once);
    source.begin(p, tile, overflow);
    Sink sink;
    Weights weights{slots};
    _Pragma("unroll 1") for (u32 channel = part.first;; channel += CHUNK, weights.slot += SLOT_BYTES) {
      bool ends_tile = HAS_ONE_CHUNK || channel + CHUNK >= part.end;
      if (!HAS_ONE_CHUNK) convolver.load_columns(p, channel);
      const u8* patch = source.provide(p, channel, weights, overflow);
      if (ends_tile ? index < p.tiles : Source::REQUESTS_EACH_CHUNK) source.request(p, ends_tile ? next : tile, ends_tile ? part.first : channel + CHUNK);
      commit_copies();
      if (!HAS_ONE_CHUNK) convolver.load_taps(weights);
      convolver.convolve(p, tile, channel, patch, results, overflow);
      __syncthreads();
      sink.take(p, tile, channel, weights, results);
      if (ends_tile) break;
    }
    sink.end(p, tile);
  }
  p.check.note_overflow(overflow);
}
