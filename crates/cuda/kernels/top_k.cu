// The best k of each row, sorted, with a block for each row: a radix selection, then a bitonic sort of
// the chosen. Each element has a key that is lower for better elements, and its position breaks ties.

constexpr int KEY_BYTES = sizeof(Wide<Element>);

struct Entry {
  u64 key;
  u32 position;

  INLINE bool operator<(const Entry& other) const { return key < other.key || (key == other.key && position < other.position); }
};

template <class T> INLINE u64 key_of(T x) {
  constexpr u64 SIGN = 1ull << (8 * KEY_BYTES - 1), ALL = SIGN | (SIGN - 1);
  u64 rising;
  if constexpr (is_real<T>) {
    u64 bits = KEY_BYTES == 8 ? u64(__double_as_longlong(x + 0.0)) : __float_as_uint(x + 0.f);
    rising = x != x ? ALL : bits & SIGN ? ~bits : bits | SIGN;
  } else {
    rising = u64(x) - u64(lowest<T>());
  }
  return (LARGEST ? ~rising : rising) & ALL;
}

INLINE Entry entry_at(const Params& p, u32 position) {
  return {key_of(Wide<Element>(*p.x.at({int(blockIdx.x), int(position)}))), position};
}

// A bound that exactly k entries do not exceed, found one byte at a time.
INLINE Entry select_bound(const Params& p) {
  __shared__ int counts[256], chosen, wanted, is_exact;
  Entry low = {0, 0}, high = {~0ull >> (64 - 8 * KEY_BYTES), ~0u};
  if (threadIdx.x == 0) wanted = p.k;
  for (int byte = KEY_BYTES + 3; byte >= 0; byte--) {
    for (int i = threadIdx.x; i < 256; i += blockDim.x) counts[i] = 0;
    __syncthreads();
    for (u32 i = threadIdx.x; i < p.x.size[1]; i += blockDim.x) {
      Entry entry = entry_at(p, i);
      if (!(entry < low) && !(high < entry)) atomicAdd(&counts[(byte >= 4 ? entry.key >> 8 * (byte - 4) : i >> 8 * byte) & 255], 1);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      int digit = 0, left = wanted;
      while (counts[digit] < left) left -= counts[digit++];
      chosen = digit, wanted = left, is_exact = counts[digit] == left;
    }
    __syncthreads();
    if (byte >= 4) low.key |= u64(chosen) << 8 * (byte - 4), high.key ^= u64(255 - chosen) << 8 * (byte - 4);
    else low.position |= chosen << 8 * byte, high.position ^= (255 - chosen) << 8 * byte;
    if (is_exact) break;
  }
  return high;
}

extern "C" __global__ void __launch_bounds__(1024) KERNEL(const __grid_constant__ Params p) {
  __shared__ int filled;
  release_next_kernel();
  await_inputs();
  Entry* entries = reinterpret_cast<Entry*>(p.scratch) + u64(blockIdx.x) * p.padded_k;
  if (threadIdx.x == 0) filled = 0;
  Entry bound = select_bound(p);
  for (u32 i = threadIdx.x; i < p.x.size[1]; i += blockDim.x) {
    Entry entry = entry_at(p, i);
    if (!(bound < entry)) entries[atomicAdd(&filled, 1)] = entry;
  }
  for (int i = p.k + threadIdx.x; i < p.padded_k; i += blockDim.x) entries[i] = {~0ull, ~0u};

  for (int run = 2; run <= p.padded_k; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < p.padded_k / 2; pair += blockDim.x) {
        int i = 2 * pair - (pair & (distance - 1));
        Entry a = entries[i], b = entries[i + distance];
        if ((b < a) == !(i & run)) entries[i] = b, entries[i + distance] = a;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < p.k; i += blockDim.x) {
    p.positions[blockIdx.x * p.k + i] = entries[i].position;
    p.values[blockIdx.x * p.k + i] = *p.x.at({int(blockIdx.x), int(entries[i].position)});
  }
}
