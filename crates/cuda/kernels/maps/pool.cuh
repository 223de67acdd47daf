// Max and average pooling, with fixed or adaptive windows.

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  constexpr int SPATIAL = RANK - 2;
  int start[SPATIAL], length[SPATIAL], taps = 1, divisor = 1;
  UNROLL for (int d = 0; d < SPATIAL; d++) {
    int extent = p.x.size[d + 2];
    if (IS_ADAPTIVE) {
      start[d] = i64(at[d + 2]) * extent / p.out_size[d];
      length[d] = (i64(at[d + 2] + 1) * extent + p.out_size[d] - 1) / p.out_size[d] - start[d];
    } else {
      start[d] = at[d + 2] * STRIDE[d] - p.before[d];
      length[d] = WINDOW[d];
    }
    taps *= length[d];
    divisor *= min(length[d], (extent + p.after[d] - start[d] + DILATION[d] - 1) / DILATION[d]);
  }

  Number best[LANES];
  int best_position[LANES], inside_count = 0;
  fill_lanes(best, IS_AVERAGE ? Number(0) : Number(p.floor));
  fill_lanes(best_position, -1);
  _Pragma("unroll 9") for (int tap = 0; tap < taps; tap++) {
    Position from = {at[0], at[1]};
    bool inside = true;
    int rest = tap, position = 0;
    UNROLL for (int d = SPATIAL - 1; d >= 0; rest /= length[d--]) {
      int coordinate = start[d] + rest % length[d] * DILATION[d];
      inside &= u32(coordinate) < p.x.size[d + 2];
      // Clamped, so that the loads of all taps can be in flight at once.
      from[d + 2] = max(min(coordinate, p.x.size[d + 2] - 1), 0);
    }
    UNROLL for (int d = 2; d < RANK; d++) position = position * p.x.size[d] + from[d];
    Number x[LANES];
    load_lanes(p.x.at(from), x);
    inside_count += inside;
    UNROLL for (int i = 0; i < LANES; i++) {
      if (GIVES_POSITION && inside && (x[i] > best[i] || best_position[i] < 0)) best_position[i] = position;
      if (inside) best[i] = IS_AVERAGE ? Number(best[i] + x[i]) : larger(best[i], x[i]);
    }
  }
  if (!COUNTS_PADDING) divisor = inside_count;
  UNROLL for (int i = 0; i < LANES; i++)
    values[i] = GIVES_POSITION ? Result(best_position[i]) : Result(IS_AVERAGE ? best[i] / divisor : best[i]);
}
