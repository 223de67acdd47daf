// Reading neighbouring elements, for the operators that map.cu frames.

typedef int Position[RANK + 1];

template <class T, class To> INLINE void load_lanes(const T* from, To (&values)[LANES]) {
  Pack<T, LANES> pack;
  pack.load(from);
  UNROLL for (int i = 0; i < LANES; i++) values[i] = pack.wide(i);
}

template <class T, class To> INLINE void add_lanes(const T* from, To weight, To (&sums)[LANES]) {
  To values[LANES];
  load_lanes(from, values);
  UNROLL for (int i = 0; i < LANES; i++) sums[i] += weight * values[i];
}

template <class T> INLINE void fill_lanes(T (&values)[LANES], T value) {
  UNROLL for (int i = 0; i < LANES; i++) values[i] = value;
}
