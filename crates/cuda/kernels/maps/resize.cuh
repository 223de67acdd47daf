// Nearest (1 tap on each axis), linear (2) and cubic (4) interpolation.

INLINE Result cubic_weight(Result distance) {
  constexpr Result A = -0.75;
  return distance <= 1 ? ((A + 2) * distance - (A + 3)) * distance * distance + 1
                       : ((A * distance - 5 * A) * distance + 8 * A) * distance - 4 * A;
}

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  constexpr int SPATIAL = RANK - 2;
  int first[SPATIAL], taps = 1;
  float fraction[SPATIAL];
  UNROLL for (int d = 0; d < SPATIAL; d++) {
    // Not fused into one multiply-add, so that nearest neighbours are those that the CPU picks.
    float place = __fmul_rn(at[d + 2] + p.shift[d], p.step[d]) - p.shift[d];
    first[d] = floorf(place + (ROUNDS_HALF_UP ? 0.5f : 0.f));
    fraction[d] = place - first[d];
    taps *= TAPS;
  }
  fill_lanes(values, Result(0));
  _Pragma("unroll 4") for (int tap = 0; tap < taps; tap++) {
    Position from = {at[0], at[1]};
    Result weight = 1;
    int rest = tap;
    UNROLL for (int d = SPATIAL - 1; d >= 0; d--, rest /= TAPS) {
      int offset = rest % TAPS - TAPS / 4;
      from[d + 2] = max(min(first[d] + offset, p.x.size[d + 2] - 1), 0);
      Result distance = fabsf(fraction[d] - offset);
      if constexpr (TAPS > 1) weight *= TAPS == 2 ? 1 - distance : cubic_weight(distance);
    }
    if (TAPS == 1) load_lanes(p.x.at(from), values);
    else add_lanes(p.x.at(from), weight, values);
  }
}
