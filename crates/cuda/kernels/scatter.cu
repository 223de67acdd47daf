// Every kind of scatter, onto a copy of the input. The operands are laid over the updates as in gather.cuh.
//
// Assignments run twice. The first run (CLAIMS) leaves in `claims` the number of the last update of each
// element, and the second lets only that update write, so that repeated indices end as they do on the CPU.

template <class T> INLINE void combine_atomically(const Check& check, T* target, T update) {
  typedef typename Word<sizeof(T) <= 4 ? 4 : 8>::Type Whole;
  Whole* word = reinterpret_cast<Whole*>(u64(target) & ~u64(sizeof(Whole) - 1));
  union { Whole whole; T parts[sizeof(Whole) / sizeof(T)]; u32 narrow; u64 wide; } seen, wanted;
  int part = target - reinterpret_cast<T*>(word);
  seen.whole = *word;
  for (bool done = false; !done;) {
    wanted.whole = seen.whole;
    Wide<T> a = seen.parts[part], b = update;
    if (CHECKS_OVERFLOW) check.note_overflow(overflows_half(float(COMBINE(a, b))));
    wanted.parts[part] = T(COMBINE(a, b));
    if (sizeof(Whole) == 4) {
      u32 found = atomicCAS(reinterpret_cast<u32*>(word), seen.narrow, wanted.narrow);
      done = found == seen.narrow, seen.narrow = found;
    } else {
      u64 found = atomicCAS(reinterpret_cast<u64*>(word), seen.wide, wanted.wide);
      done = found == seen.wide, seen.wide = found;
    }
  }
}

extern "C" __global__ void __launch_bounds__(256) KERNEL(const __grid_constant__ Params p) {
  release_next_kernel();
  await_inputs();
  int number = blockIdx.x * blockDim.x + threadIdx.x;
  if (number >= p.count) return;
  int at[RANK + 1] = {};
  u32 rest = number;
  UNROLL for (int d = RANK - 1; d >= 0; d--) at[d] = p.extents[d].take(rest);
  auto index = p.indices.at(at);
  auto target = p.x.at(at);
  UNROLL for (int i = 0; i < INDEXED; i++)
    target += p.check.resolve(index[i * p.entry_stride], p.indexed_size[i]) * p.indexed_stride[i];

  if (CLAIMS) atomicMax(p.claims + (target - p.x.data), number);
  else if (!ASSIGNS) combine_atomically(p.check, target, *p.updates.at(at));
  else if (p.claims[target - p.x.data] == number) *target = *p.updates.at(at);
}
