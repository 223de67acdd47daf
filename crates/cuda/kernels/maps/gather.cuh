// Every kind of gather. `x` and `indices` are laid over the result, so that each has stride 0 along the
// axes that do not move it; the INDEXED entries of an index then move `x` along its indexed axes.

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  auto index = p.indices.at(at);
  auto from = p.x.at(at);
  UNROLL for (int i = 0; i < INDEXED; i++)
    from += p.check.resolve(index[i * p.entry_stride], p.indexed_size[i]) * p.indexed_stride[i];
  load_lanes(from, values);
}
