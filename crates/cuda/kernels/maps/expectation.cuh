// The mean of `p.values` under the softmax of the BINS elements along AXIS.

INLINE void compute(const Params& p, const Position& at, Result (&results)[LANES]) {
  auto bins = p.x.at(at);
  Result logits[BINS], largest = -INFINITY, total = 0, sum = 0;
  UNROLL for (int bin = 0; bin < BINS; bin++) largest = fmax(largest, logits[bin] = bins[bin * p.x.stride[AXIS]]);
  UNROLL for (int bin = 0; bin < BINS; bin++) {
    Result weight = exp(logits[bin] - largest);
    total += weight;
    sum += weight * Result(p.values[bin]);
  }
  results[0] = sum / total;
}
