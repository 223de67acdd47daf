// What the generated code of a resident loop is made of (see `loops/resident.rs`). The parts of one round start at
// different warps, so each gets its own numbering of the threads.

extern __shared__ __align__(16) char memory[];

INLINE u32 thread_from(u32 first) { return (threadIdx.x + THREADS - first) % THREADS; }

template <class Visit> INLINE void each(u32 thread, u32 begin, u32 end, Visit visit) {
  _Pragma("unroll 1") for (u32 i = begin + thread; i < end; i += THREADS) visit(i);
}

// Where a block's share of `count` results starts. Shares are whole tiles.
INLINE u32 share_start(u32 count, u32 block) { return min(count, (count + 4 * BLOCKS - 1) / (4 * BLOCKS) * 4 * block); }

template <int GROUP, class T, class Combine> INLINE T across_group(T x, Combine combine) {
  UNROLL for (int distance = GROUP / 2; distance > 0; distance /= 2) x = combine(x, __shfl_xor_sync(~0u, x, distance));
  return x;
}

// GROUP threads share the steps of TILE neighbouring results. `absorb(first result, step, totals)` takes one step.
template <int GROUP, int TILE, class T, class Combine, class Absorb>
INLINE void fold(u32 thread, u32 begin, u32 end, u32 steps, T* results, T identity, Combine combine, Absorb absorb) {
  _Pragma("unroll 1") for (u32 of_warp = begin + thread / 32 * (32 / GROUP * TILE); of_warp < end; of_warp += THREADS / GROUP * TILE) {
    u32 wanted = of_warp + thread % 32 / GROUP * TILE, first = min(wanted, end - TILE), member = thread % GROUP;
    T totals[TILE];
    UNROLL for (int i = 0; i < TILE; i++) totals[i] = identity;
    _Pragma("unroll 4") for (u32 whole = 0; whole < steps / GROUP; whole++) absorb(first, whole * GROUP + member, totals);
    if (member < steps % GROUP) absorb(first, steps / GROUP * GROUP + member, totals);
    UNROLL for (int i = 0; i < TILE; i++) totals[i] = across_group<GROUP>(totals[i], combine);
    if (member == 0 && wanted < end) UNROLL for (int i = 0; i < TILE; i++) results[first + i] = totals[i];
  }
}

// A row that one warp works on. Each lane loads BATCH elements before it uses any.
template <int BATCH, class Load> struct Row {
  u32 cols;
  Load load;
  typedef decltype(load(0)) T;

  template <class Visit> INLINE void each(Visit visit) const {
    _Pragma("unroll 1") for (u32 first = 0; first < cols; first += 32 * BATCH) {
      T values[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) values[i] = load(min(first + 32 * i + threadIdx.x % 32, cols - 1));
      UNROLL for (int i = 0; i < BATCH; i++) visit(first + 32 * i + threadIdx.x % 32, values[i]);
    }
  }
  template <class Term> INLINE T sum(Term term) const {
    T total = 0;
    each([&](u32 col, T x) { total += col < cols ? term(x) : 0; });
    return across_group<32>(total, [](T a, T b) { return a + b; });
  }
  template <class Store, class Term> INLINE void map(Store store, Term term) const {
    each([&](u32 col, T x) {
      T y = term(x);
      if (col < cols) store(col, y);
    });
  }

  template <bool TAKES_LOG, class Store> INLINE void softmax(Store store) const {
    T centre = -INFINITY;
    each([&](u32, T x) { centre = fmax(centre, x); });
    centre = across_group<32>(centre, [](T a, T b) { return fmax(a, b); });
    T total = sum([&](T x) { return exp(x - centre); }), factor = TAKES_LOG ? log(total) : 1 / total;
    map(store, [&](T x) { return TAKES_LOG ? x - centre - factor : exp(x - centre) * factor; });
  }
  template <bool SUBTRACTS_MEAN, class Store> INLINE void normalize(Store store, float epsilon) const {
    T centre = SUBTRACTS_MEAN ? sum([](T x) { return x; }) / cols : 0;
    T factor = rsqrt(sum([&](T x) { return (x - centre) * (x - centre); }) / cols + epsilon);
    map(store, [&](T x) { return (x - centre) * factor; });
  }
  // A NaN beats any number.
  template <bool LARGEST, class Store> INLINE void find_extreme(Store store) const {
    T best = LARGEST ? lowest<T>() : highest<T>();
    auto better = [](T a, T b) { return LARGEST ? larger(a, b) : smaller(a, b); };
    each([&](u32, T x) { best = better(best, x); });
    best = across_group<32>(best, better);
    u32 position = ~0u;
    each([&](u32 col, T x) { position = min(position, (x == best) | (x != x) ? col : ~0u); });
    position = across_group<32>(position, [](u32 a, u32 b) { return min(a, b); });
    if (threadIdx.x % 32 == 0) store(0, position);
  }
};

template <int BATCH, class Load> INLINE Row<BATCH, Load> row_of(u32 cols, Load load) { return {cols, load}; }

// Blocks send results straight into each other's shared memory, where a barrier counts the bytes that arrive. Unlike
// the cluster's own barrier, that leaves the weights in the L1 cache.
//
// Every block also sends a token in every exchange. So none gets two iterations ahead of another, and two copies of
// the barriers and of the exchanged values are enough.
#if BLOCKS > 1
struct Mailbox {
  u64 barrier;
  u32 tokens[8];
};

struct Exchange {
  u32 barrier, phase;
  u32* tokens;

  INLINE Exchange(int number, u32 trip) {
    Mailbox& mailbox = reinterpret_cast<Mailbox*>(memory)[2 * number + trip % 2];
    barrier = shared_address(&mailbox.barrier), phase = trip / 2 % 2, tokens = mailbox.tokens;
  }
  template <class T> INLINE void send_to(u32 block, T* to, T value) const {
    union { T value; u32 narrow; u64 wide; } bits = {value};
    u32 address = address_in_block(block, shared_address(to)), counter = address_in_block(block, barrier);
    if constexpr (sizeof(T) == 4) asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(address), "r"(bits.narrow), "r"(counter) : "memory");
    else asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(address), "l"(bits.wide), "r"(counter) : "memory");
  }
  template <class T> INLINE void send(T* to, T value) const {
    UNROLL for (int block = 0; block < BLOCKS; block++) send_to(block, to, value);
  }
  // The last warp does this, as it is the least busy.
  INLINE void expect(u32 bytes) const {
    u32 block = THREADS - 1 - threadIdx.x;
    if (block < BLOCKS) send_to(block, tokens + blockIdx.y, 0u);
    if (block == 0) arrive_expecting(barrier, bytes + 4 * BLOCKS);
  }
  INLINE void wait() const { await_barrier(barrier, phase); }
};
#endif
