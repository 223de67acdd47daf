// Padding, in every mode.

INLINE int wrapped(int coordinate, int period) { return (coordinate % period + period) % period; }

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  Position from;
  bool inside = true;
  UNROLL for (int d = 0; d < RANK; d++) {
    int extent = p.x.size[d], coordinate = at[d] - p.before[d];
    if (u32(coordinate) >= extent) {
      inside = false;
      int period = max(2 * extent - 2, 1);
      if (REFLECTS) coordinate = min(wrapped(coordinate, period), period - wrapped(coordinate, period));
      coordinate = WRAPS ? wrapped(coordinate, extent) : max(min(coordinate, extent - 1), 0);
    }
    from[d] = coordinate;
  }
  if (IS_CONSTANT && !inside) fill_lanes(values, Result(*p.filler));
  else load_lanes(p.x.at(from), values);
}
