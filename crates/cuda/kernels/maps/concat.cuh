// A concatenation in one pass. FOR_EACH_PART names the operands.

INLINE void compute(const Params& p, const Position& at, Result (&values)[LANES]) {
  Position from;
  UNROLL for (int d = 0; d < RANK; d++) from[d] = at[d];
  const Element* source = nullptr;
#define TRY_PART(part) if (from[AXIS] >= 0) source = p.part.at(from), from[AXIS] -= p.part.size[AXIS];
  FOR_EACH_PART(TRY_PART)
  load_lanes(source, values);
}
