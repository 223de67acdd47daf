// The samples [image, channel, y, x, tap] that a deformable convolution multiplies with its filters.

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  int tap = at[4], index = at[1] / p.group_channels * WINDOW[0] * WINDOW[1] + tap;
  Result y = at[2] * STRIDE[0] - p.before[0] + tap / WINDOW[1] * DILATION[0];
  Result x = at[3] * STRIDE[1] - p.before[1] + tap % WINDOW[1] * DILATION[1];
  y += *p.offsets.at({at[0], 2 * index, at[2], at[3]});
  x += *p.offsets.at({at[0], 2 * index + 1, at[2], at[3]});
  fill_lanes(values, Result(0));
  add_bilinear(p.x, at[0], at[1], y, x, HAS_MASK ? Result(*p.mask.at({at[0], index, at[2], at[3]})) : 1, values);
}
