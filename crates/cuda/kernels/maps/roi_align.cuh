// Averages samples over each bin of each box.

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  constexpr int MOST_SAMPLES = 4096;  // keeps a wild box from running for hours
  int image = p.check.resolve(*p.images.at({at[0]}), p.x.size[0]);
  Result start[2], spacing[2];
  int samples[2];
  UNROLL for (int d = 0; d < 2; d++) {
    auto edge = [&](int index) { return Result(*p.boxes.at({at[0], index})) * p.scale - Result(IS_ALIGNED ? 0.5 : 0); };
    Result low = edge(1 - d), length = edge(3 - d) - low;
    Result bin = (IS_ALIGNED ? length : fmax(length, Result(1))) / p.bins[d];
    samples[d] = p.samples ? p.samples : min(int(ceil(bin)), MOST_SAMPLES);
    start[d] = low + at[d + 2] * bin;
    spacing[d] = bin / samples[d];
  }
  fill_lanes(values, Result(0));
  Result weight = Result(1) / max(samples[0] * samples[1], 1), height = p.x.size[2], width = p.x.size[3];
  for (int i = 0; i < samples[0]; i++) {
    for (int j = 0; j < samples[1]; j++) {
      Result y = start[0] + (i + Result(0.5)) * spacing[0], x = start[1] + (j + Result(0.5)) * spacing[1];
      if (y < -1 || y > height || x < -1 || x > width) continue;
      add_bilinear(p.x, image, at[1], clip<Result>(y, 0, height - 1), clip<Result>(x, 0, width - 1), weight, values);
    }
  }
}
