// Samples an image or a volume at the places that a grid gives.

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  constexpr int SPATIAL = RANK - 2;
  Position in_grid = {at[0]};
  UNROLL for (int d = 0; d < SPATIAL; d++) in_grid[d + 1] = at[d + 2];
  Result place[SPATIAL];
  UNROLL for (int d = 0; d < SPATIAL; d++) {
    in_grid[RANK - 1] = SPATIAL - 1 - d;
    place[d] = to_pixels(*p.grid.at(in_grid), p.x.size[d + 2]);
  }
  u32 outer = at[0];
  int image = HAS_SPLIT_BATCH ? p.inner_batch.take(outer) : at[0], skipped = HAS_SPLIT_BATCH ? outer * p.outer_stride : 0;
  fill_lanes(values, Result(0));
  UNROLL for (int corner = 0; corner < (IS_NEAREST ? 1 : 1 << SPATIAL); corner++) {
    Position from = {image, at[1]};
    Result weight = 1;
    bool inside = true;
    UNROLL for (int d = 0; d < SPATIAL; d++) {
      from[d + 2] = IS_NEAREST ? int(rint(place[d])) : int(floor(place[d])) + (corner >> d & 1);
      if (!IS_NEAREST) weight *= 1 - fabs(place[d] - from[d + 2]);
      inside &= u32(from[d + 2]) < p.x.size[d + 2];
    }
    if (inside) add_lanes(p.x.at(from) + skipped, weight, values);
  }
}
