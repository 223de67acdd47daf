INLINE void compute(const Params& p, const Position& at, Result (&values)[1]) {
  values[0] = *p.indices.at(at) == at[RANK - 1];
}
