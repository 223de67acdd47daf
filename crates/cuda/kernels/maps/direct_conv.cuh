// Any convolution or transposed convolution, one result at a time, for the forms that are no GEMM.

INLINE void compute(const Params& p, const Position& at, Result (&values)[1]) {
  int group = at[1] / p.group_filters, taps = 1;
  UNROLL for (int d = 0; d < RANK - 2; d++) taps *= WINDOW[d];
  Result sum = 0;
  _Pragma("unroll 1") for (int tap = 0; tap < taps; tap++) {
    Position from = {at[0], group * p.group_channels};
    Position in_weight = {IS_TRANSPOSED ? from[1] : at[1], IS_TRANSPOSED ? at[1] % p.group_filters : 0};
    bool inside = true;
    int rest = tap;
    UNROLL for (int d = RANK - 3; d >= 0; rest /= WINDOW[d--]) {
      in_weight[d + 2] = rest % WINDOW[d];
      int reach = in_weight[d + 2] * DILATION[d] - p.before[d];
      if (IS_TRANSPOSED) inside &= (at[d + 2] - reach) % STRIDE[d] == 0;
      from[d + 2] = IS_TRANSPOSED ? (at[d + 2] - reach) / STRIDE[d] : at[d + 2] * STRIDE[d] + reach;
      inside &= u32(from[d + 2]) < p.x.size[d + 2];
    }
    if (!inside) continue;
    auto x = p.x.at(from);
    auto weight = p.weight.at(in_weight);
    for (int c = 0; c < p.group_channels; c++)
      sum += Result(x[c * p.x.stride[1]]) * Result(weight[c * p.weight.stride[IS_TRANSPOSED ? 0 : 1]]);
  }
  values[0] = sum;
}
