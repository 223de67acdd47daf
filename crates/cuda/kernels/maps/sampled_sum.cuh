// Deformable attention: a weighted sum of points that are sampled from several images. A position is
// [image, head, channel, query]. FOR_EACH_LEVEL names each image and its grid, and counts its points.

template <int POINTS, class Image, class Grid>
INLINE void add_level(const Params& p, const Image& x, const Grid& grid, int first, const Position& at, Result (&sums)[LANES]) {
  _Pragma("unroll 4") for (int point = 0; point < POINTS; point++) {
    Result weight = *p.weights.at({at[0], at[1], 0, at[3], first + point}), place[2];
    UNROLL for (int d = 0; d < 2; d++) place[d] = to_pixels(*grid.at({at[0], at[1], at[3], point, 1 - d}), x.size[d + 3]);
    UNROLL for (int corner = 0; corner < (IS_NEAREST ? 1 : 4); corner++) {
      int from[5] = {at[0], at[1], at[2]};
      Result share = weight;
      bool inside = true;
      UNROLL for (int d = 0; d < 2; d++) {
        int pixel = IS_NEAREST ? int(rint(place[d])) : int(floor(place[d])) + (corner >> d & 1);
        if (!IS_NEAREST) share *= 1 - fabs(place[d] - pixel);
        inside &= u32(pixel) < x.size[d + 3];
        // Clamped, so that the loads of all corners can be in flight at once.
        from[d + 3] = max(min(pixel, x.size[d + 3] - 1), 0);
      }
      Result values[LANES];
      load_lanes(x.at(from), values);
      UNROLL for (int i = 0; i < LANES; i++) sums[i] += inside ? share * values[i] : 0;
    }
  }
}

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  fill_lanes(values, Result(0));
  int first = 0;
#define ADD_LEVEL(x, grid, points) add_level<points>(p, p.x, p.grid, first, at, values), first += points;
  FOR_EACH_LEVEL(ADD_LEVEL)
}
