// The best k of each row, sorted: a radix selection, then a bitonic sort of the chosen. Each element has a key
// that is lower for better elements, and its position breaks ties.
//
// A long row is shared by several blocks. Each picks the best k of its part, and the last to finish goes on.

constexpr int KEY_BITS = sizeof(Wide<Element>) == 8 ? 64 : 32;
template <int BITS> struct Unsigned { typedef u32 Type; };
template <> struct Unsigned<64> { typedef u64 Type; };
typedef Unsigned<KEY_BITS>::Type Key;

struct alignas(2 * sizeof(Key)) Entry {
  u32 position;
  Key key;

  INLINE static Entry worst() { return {~0u, ~Key(0)}; }
  INLINE bool operator<(const Entry& other) const {
    if constexpr (KEY_BITS == 32) return (u64(key) << 32 | position) < (u64(other.key) << 32 | other.position);
    else return key < other.key || (key == other.key && position < other.position);
  }
};

// At the start of shared memory. Two counts for each thread follow it, then the entries if they fit, and the first keys.
struct alignas(16) Shared {
  int warp_totals[32];
  int digit, wanted, is_narrow, filled;
};

template <class T> INLINE Key key_of(T x) {
  constexpr Key SIGN = Key(1) << (KEY_BITS - 1);
  Key rising;
  if constexpr (is_real<T>) {
    Key bits = KEY_BITS == 64 ? Key(__double_as_longlong(x + 0.0)) : __float_as_uint(x + 0.f);
    rising = x != x ? ~Key(0) : bits & SIGN ? ~bits : bits | SIGN;
  } else {
    rising = Key(x) - Key(lowest<T>());
  }
  return LARGEST ? ~rising : rising;
}

// The sum of `own` over the threads before this one.
INLINE int sum_before(Shared& shared, int own) {
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, sum = own;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    int earlier = __shfl_up_sync(~0u, sum, distance);
    if (lane >= distance) sum += earlier;
  }
  if (lane == 31) shared.warp_totals[warp] = sum;
  __syncthreads();
  int others = lane < warp ? shared.warp_totals[lane] : 0;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) others += __shfl_xor_sync(~0u, others, distance);
  return others + sum - own;
}

// A bound that at least k and at most `most` entries do not exceed, found one digit at a time.
template <class At> INLINE Entry find_bound(const Params& p, Shared& shared, At entry_at, int count, int most) {
  int* counts = reinterpret_cast<int*>(&shared + 1);
  Entry low = {0, 0}, high = Entry::worst();
  if (count <= most) return high;
  int digit_bits = __ffs(blockDim.x), wanted = p.k;
  int key_bits = KEY_BITS, position_bits = 32 - __clz(p.x.size[1] - 1);
  high.position >>= 32 - position_bits;
  while (true) {
    bool is_key = key_bits > 0;
    int width = min(digit_bits, is_key ? key_bits : position_bits), mask = (1 << width) - 1;
    if (is_key) key_bits -= width;
    else position_bits -= width;
    counts[2 * threadIdx.x] = counts[2 * threadIdx.x + 1] = 0;
    __syncthreads();
    for (u32 first = threadIdx.x; first < count; first += 4 * blockDim.x) {
      Entry entries[4];
      UNROLL for (int i = 0; i < 4; i++) entries[i] = entry_at(min(first + i * blockDim.x, count - 1));
      UNROLL for (int i = 0; i < 4; i++) {
        int digit = (is_key ? entries[i].key >> key_bits : entries[i].position >> position_bits) & mask;
        if (first + i * blockDim.x < count && !(entries[i] < low) && !(high < entries[i])) atomicAdd(&counts[digit], 1);
      }
    }
    __syncthreads();
    int own[2] = {counts[2 * threadIdx.x], counts[2 * threadIdx.x + 1]};
    int left = wanted - sum_before(shared, own[0] + own[1]);
    UNROLL for (int i = 0; i < 2; left -= own[i++]) {
      if (left > 0 && left <= own[i]) shared.digit = 2 * threadIdx.x + i, shared.wanted = left, shared.is_narrow = own[i] - left <= most - p.k;
    }
    __syncthreads();
    int digit = shared.digit;
    if (is_key) low.key |= Key(digit) << key_bits, high.key ^= Key(mask - digit) << key_bits;
    else low.position |= digit << position_bits, high.position ^= (mask - digit) << position_bits;
    if (shared.is_narrow) return high;
    wanted = shared.wanted;
  }
}

// Fills all `most` places of `chosen`, in no order: with the best k entries, some next best, and else the worst.
template <class At> INLINE void choose(const Params& p, Shared& shared, At entry_at, int count, Entry* chosen, int most) {
  if (threadIdx.x == 0) shared.filled = 0;
  __syncthreads();
  Entry bound = find_bound(p, shared, entry_at, count, most);
  for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
    Entry entry = entry_at(i);
    if (!(bound < entry)) chosen[atomicAdd(&shared.filled, 1)] = entry;
  }
  __syncthreads();
  for (int i = shared.filled + threadIdx.x; i < most; i += blockDim.x) chosen[i] = Entry::worst();
  __syncthreads();
}

// The exchanges of a bitonic merge that stay within a warp, for the entry at `index`.
INLINE Entry merge_in_warp(Entry own, int index, int run) {
  UNROLL for (int distance = 16; distance > 0; distance /= 2) {
    if (distance >= run) continue;
    Entry other = {__shfl_xor_sync(~0u, own.position, distance), __shfl_xor_sync(~0u, own.key, distance)};
    if ((other < own) == (!(index & run) == !(index & distance))) own = other;
  }
  return own;
}

// `count` is a power of two, and at least 32.
INLINE void sort(Entry* entries, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    Entry own = entries[i];
    UNROLL for (int run = 2; run <= 32; run *= 2) own = merge_in_warp(own, i, run);
    entries[i] = own;
  }
  for (u32 run = 64; run <= count; run *= 2) {
    for (int distance = run / 2; distance >= 32; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < count / 2; pair += blockDim.x) {
        int i = 2 * pair - (pair & (distance - 1));
        Entry a = entries[i], b = entries[i + distance];
        if ((b < a) == !(i & run)) entries[i] = b, entries[i + distance] = a;
      }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) entries[i] = merge_in_warp(entries[i], i, run);
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(1024) KERNEL(const __grid_constant__ Params p) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  release_next_kernel();
  await_inputs();
  int row = blockIdx.x, part = blockIdx.y, parts = gridDim.y;
  // Each row has room for its chosen entries, and then for those of each part.
  Entry* spilled = reinterpret_cast<Entry*>(p.scratch) + u64(row) * p.scratch_per_row;
  Entry* entries = reinterpret_cast<Entry*>(reinterpret_cast<int*>(memory + 1) + 2 * blockDim.x);
  Entry* chosen = p.padded_k == p.shared_entries ? entries : spilled;
  Key* keys = reinterpret_cast<Key*>(entries + p.shared_entries);
  u32 first = u64(p.x.size[1]) * part / parts, end = u64(p.x.size[1]) * (part + 1) / parts;
  auto key_at = [&](u32 i) { return key_of(Wide<Element>(*p.x.at({row, int(first + i)}))); };
  auto in_row = [&](u32 i) { return Entry{first + i, i < p.shared_keys ? keys[i] : key_at(i)}; };
  _Pragma("unroll 4") for (u32 i = threadIdx.x; i < min(end - first, p.shared_keys); i += blockDim.x) keys[i] = key_at(i);
  if (parts == 1) {
    choose(p, shared, in_row, end, chosen, p.padded_k);
  } else {
    Entry* of_parts = spilled + p.padded_k;
    choose(p, shared, in_row, end - first, of_parts + part * p.padded_k, p.padded_k);
    if (!is_last_to_finish(p.counters + row)) return;
    choose(p, shared, [&](u32 i) { return of_parts[i]; }, parts * p.padded_k, chosen, p.padded_k);
  }
  sort(chosen, p.padded_k);
  for (int i = threadIdx.x; i < p.k; i += blockDim.x) {
    p.positions[row * p.k + i] = chosen[i].position;
    p.values[row * p.k + i] = *p.x.at({row, int(chosen[i].position)});
  }
}
