// A matrix product of any type, one result at a time. Both operands have the result's batch axes.

INLINE void compute(const Params& p, const Position& at, Result (&values)[1]) {
  Position in_a, in_b;
  UNROLL for (int d = 0; d < RANK; d++) in_a[d] = in_b[d] = at[d];
  in_a[RANK - 1] = in_b[RANK - 2] = 0;
  auto a = p.a.at(in_a);
  auto b = p.b.at(in_b);
  Result sum = 0;
  for (int k = 0; k < p.a.size[RANK - 1]; k++) sum += Result(a[k * p.a.stride[RANK - 1]]) * Result(b[k * p.b.stride[RANK - 2]]);
  values[0] = sum;
}
