// Where in an image a grid's coordinate lies.

INLINE Result to_pixels(Result place, int extent) {
  place = ALIGNS_CORNERS ? (place + 1) * Result(0.5) * (extent - 1) : (place + 1) * Result(0.5) * extent - Result(0.5);
  if (REFLECTS) {
    Result margin = ALIGNS_CORNERS ? 0 : 0.5, period = 2 * (ALIGNS_CORNERS ? extent - 1 : extent);
    Result folded = period > 0 ? fmod(fabs(place + margin), period) : 0;
    place = fmin(folded, period - folded) - margin;
  }
  // Even unclamped places are kept small enough for an int.
  return CLAMPS ? clip<Result>(place, 0, extent - 1) : clip<Result>(place, -2, extent + 1);
}
