INLINE void compute(const Params& p, const Position& at, Result (&values)[1]) {
  values[0] = Result(p.start) + at[0] * Result(p.step);
}
