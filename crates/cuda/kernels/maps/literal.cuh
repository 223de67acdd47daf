// A small row-major tensor whose elements are arguments.

INLINE void compute(const Params& p, const Position& at, Result (&values)[1]) {
  int index = 0;
  UNROLL for (int d = 0; d < RANK; d++) index = index * p.extents[d].value + at[d];
  values[0] = p.elements[index];
}
