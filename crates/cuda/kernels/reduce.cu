// Reductions, and the position of an extreme.
//
// With LANES_ARE_KEPT, a thread's lanes are neighbouring results and the input's rows are reduced. Otherwise
// each row gives one result. `p.sharers` threads of a block work on the same results. When that would leave
// the GPU idle, several blocks (blockIdx.y) do so too, and the last of them to finish adds up their parts.

constexpr int THREADS = 256;
constexpr int RESULTS = LANES_ARE_KEPT ? LANES : 1;
// How many of its steps a thread loads before it waits for any.
constexpr int AT_ONCE = sizeof(Input) + sizeof(Input::Columns) <= 40 ? 8 : 2;

template <bool WITH_POSITION> struct Partial {
  Number value;

  static INLINE Partial of(Number value, int) { return {value}; }
  INLINE void absorb(const Partial& other) { value = COMBINE(value, other.value); }
  INLINE Result result() const { return value; }
};

template <> struct Partial<true> {
  Number value;
  int position;

  static INLINE Partial of(Number value, int position) { return {value, position}; }
  INLINE void absorb(const Partial& other) {
    Number a = value, b = other.value;
    value = COMBINE(a, b);
    bool is_tie = a == b || (a != a && b != b);
    if (is_tie ? other.position < position : value == b || b != b) position = other.position;
  }
  INLINE Result result() const { return position; }
};

typedef Partial<FINDS_POSITION> State;

INLINE void reset(State (&states)[RESULTS]) {
  UNROLL for (int i = 0; i < RESULTS; i++) states[i] = State::of(IDENTITY, 0x7fffffff);
}

// `totals` has a row of `width` results for each sharer, and `place` is this thread's in it. Adds up the first
// `sharers` rows, a power of two, in the first.
INLINE void reduce_in_block(State* totals, int width, int sharers, int place, const State (&states)[RESULTS]) {
  UNROLL for (int i = 0; i < RESULTS; i++) totals[place + i] = states[i];
  __syncthreads();
  for (int distance = sharers * width / 2; distance >= width; distance /= 2) {
    _Pragma("unroll 1") for (int i = threadIdx.x; i < distance; i += THREADS) totals[i].absorb(totals[i + distance]);
    __syncthreads();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const __grid_constant__ Params p) {
  __shared__ __align__(16) State totals[THREADS * RESULTS];
  release_next_kernel();
  int owners = p.owners.value, width = owners * RESULTS, first_kept = p.sweep.block() * width;
  u32 slower = threadIdx.x, faster = (LANES_ARE_KEPT ? p.owners : p.sharers).take(slower);
  int sharer = LANES_ARE_KEPT ? slower : faster, owner = LANES_ARE_KEPT ? faster : slower, sharers = p.sharers.value;
  int kept = first_kept + owner * RESULTS, place = (sharer * owners + owner) * RESULTS;
  bool active = kept < p.kept;
  await_inputs();

  State states[RESULTS];
  reset(states);
  int end = active ? p.steps : 0;
  for (int first = blockIdx.y * sharers + sharer, stride = gridDim.y * sharers; first < end; first += AT_ONCE * stride) {
    Input inputs[AT_ONCE];
    Input::Columns columns[AT_ONCE];
    // Were these loads unconditional, the compiler would move each down to its use, behind the wait for the last.
    UNROLL for (int k = 0; k < AT_ONCE; k++) {
      if (k * stride >= end - first) continue;
      int step = first + k * stride, col = LANES_ARE_KEPT ? kept : step * LANES;
      columns[k].load(p, col);
      inputs[k].load(p, LANES_ARE_KEPT ? step : kept, col);
    }
    UNROLL for (int k = 0; k < AT_ONCE; k++) {
      int step = first + k * stride;
      if (k * stride >= end - first) break;
      Number values[LANES];
      inputs[k].get(p, columns[k], values);
      UNROLL for (int i = 0; i < LANES; i++) states[i % RESULTS].absorb(State::of(values[i], LANES_ARE_KEPT ? step : step * LANES + i));
    }
    if (AT_ONCE * stride >= end - first) break;
  }
  reduce_in_block(totals, width, sharers, place, states);

  int count = min(width, p.kept - first_kept);
  if (gridDim.y > 1) {
    State* parts = reinterpret_cast<State*>(p.parts);
    _Pragma("unroll 1") for (int i = threadIdx.x; i < count; i += THREADS) parts[blockIdx.y * p.kept + first_kept + i] = totals[i];
    if (!is_last_to_finish(p.counters + blockIdx.x)) return;
    reset(states);
    for (int part = sharer; active && part < gridDim.y; part += sharers)
      UNROLL for (int i = 0; i < RESULTS; i++) states[i].absorb(parts[part * p.kept + kept + i]);
    reduce_in_block(totals, width, min(sharers, 2 << 31 - __clz(gridDim.y - 1)), place, states);
  }

  // A thread for each result, since one would take a mean's divisions one after the other.
  _Pragma("unroll 1") for (int i = threadIdx.x; i < count; i += THREADS) write<Output>(p, 0, first_kept + i, {totals[i].result()});
}
