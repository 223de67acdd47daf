// Types and helpers that every kernel starts with. NVRTC has no headers, so this stands alone.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define INFINITY __int_as_float(0x7f800000)

// FP16 is a storage type only: all arithmetic on it is done in FP32.
struct half {
  unsigned short bits;
  half() = default;
  INLINE explicit half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  INLINE operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

// So is BF16, which only GPUs from Ampere on are given.
struct bfloat {
  unsigned short bits;
  bfloat() = default;
  INLINE explicit bfloat(float x) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  INLINE operator float() const { return __uint_as_float(u32(bits) << 16); }
};

template <class A, class B> constexpr bool same_type = false;
template <class A> constexpr bool same_type<A, A> = true;
template <class T> constexpr bool is_short_float = same_type<T, half> || same_type<T, bfloat>;

// Rounds two numbers to FP16 or BF16, side by side.
template <class T> INLINE u32 pack_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (same_type<T, half>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return T(low).bits | u32(T(high).bits) << 16;
#endif
}

// The same in FP16, after clipping them to [0, limit]. Rounding keeps their order, so it can come first.
template <bool HAS_LIMIT> INLINE u32 pack_rectified_pair(float low, float high, float limit) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  if (HAS_LIMIT) asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(pack_pair<half>(limit, limit)));
  return pair;
#else
  auto clip = [&](float x) { return x < 0 ? 0 : HAS_LIMIT && x > limit ? limit : x; };
  return pack_pair<half>(clip(low), clip(high));
#endif
}

template <int BYTES> struct Word { typedef uint4 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<2> { typedef unsigned short Type; };
template <> struct Word<1> { typedef u8 Type; };

// N neighbouring elements, moved with the widest accesses that their size allows.
template <class T, int N> struct Pack {
  typedef typename Word<sizeof(T) * N>::Type Chunk;
  static constexpr int CHUNKS = sizeof(T) * N / sizeof(Chunk);
  union {
    T lane[N];
    Chunk chunk[CHUNKS];
  };

  INLINE u32& word(int i) { return reinterpret_cast<u32*>(chunk)[i]; }
  INLINE u32 word(int i) const { return reinterpret_cast<const u32*>(chunk)[i]; }
  INLINE void load(const T* from) {
    UNROLL for (int i = 0; i < CHUNKS; i++) chunk[i] = reinterpret_cast<const Chunk*>(from)[i];
  }
  INLINE void store(T* to) const {
    UNROLL for (int i = 0; i < CHUNKS; i++) reinterpret_cast<Chunk*>(to)[i] = chunk[i];
  }
  // A lane as a float or an int, if it is narrower. Unpacking by hand keeps the pack whole in its registers
  // until then, and avoids the slow instruction that converts from 8 bits.
  INLINE auto wide(int i) const {
    if constexpr (same_type<T, half> && N % 2 == 0) {
      float x;
      u32 pair = word(i / 2);
      if (i % 2) asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }" : "=f"(x) : "r"(pair));
      else asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low; }" : "=f"(x) : "r"(pair));
      return x;
    } else if constexpr (same_type<T, bfloat> && N % 2 == 0) {
      return __uint_as_float(i % 2 ? word(i / 2) & 0xffff0000 : word(i / 2) << 16);
    } else if constexpr (same_type<T, i8> && N % 4 == 0) {
      int x;
      asm("prmt.b32 %0, %1, 0, %2;" : "=r"(x) : "r"(word(i / 4)), "r"(0x8880 + 0x1111 * (i % 4)));
      return x;
    } else {
      return lane[i];
    }
  }
  INLINE void clear() {
    UNROLL for (int i = 0; i < CHUNKS; i++) chunk[i] = Chunk{};
  }
  // For operands that are strided or unaligned. Lanes from `count` on repeat the last element.
  INLINE void gather(const T* from, int stride, int count) {
    UNROLL for (int i = 0; i < N; i++) lane[i] = from[min(i, count - 1) * stride];
  }
  INLINE void scatter(T* to, int stride, int count) const {
    UNROLL for (int i = 0; i < N; i++) if (i < count) to[i * stride] = lane[i];
  }
  template <class From> INLINE void set(const From (&values)[N]) {
    if constexpr (is_short_float<T> && N % 2 == 0) {
      UNROLL for (int i = 0; i < N / 2; i++) word(i) = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    } else {
      UNROLL for (int i = 0; i < N; i++) lane[i] = T(values[i]);
    }
  }
  template <bool HAS_LIMIT> INLINE void set_rectified(const float (&values)[N], float limit = 0) {
    UNROLL for (int i = 0; i < N / 2; i++) word(i) = pack_rectified_pair<HAS_LIMIT>(values[2 * i], values[2 * i + 1], limit);
  }
  // Not zero if an FP16 lane is infinite or NaN, since only those do not give zero when multiplied by it.
  INLINE u32 non_finite_bits() const {
    u32 bits = 0;
    UNROLL for (int i = 0; i < N / 2; i++)
      asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(bits) : "r"(word(i)), "r"(0));
    return bits;
  }
  // Rounds to int8 with saturation, four lanes at a time. A ReLU in this place costs no instruction.
  template <bool RECTIFIES> INLINE void set_quantized(const float (&steps)[N]) {
    auto step = [&](int i) { return RECTIFIES ? fmaxf(steps[i], 0) : steps[i]; };
    UNROLL for (int i = 0; i < N; i += 4)
      asm("{ .reg .s32 a, b, c, d, high;"
          " cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4;"
          " cvt.pack.sat.s8.s32.b32 high, d, c, 0; cvt.pack.sat.s8.s32.b32 %0, b, a, high; }"
          : "=r"(word(i / 4))
          : "f"(step(i)), "f"(step(i + 1)), "f"(step(i + 2)), "f"(step(i + 3)));
  }
};

// Division of numbers below 2^31 by a divisor that the host prepared.
struct Divisor {
  u32 value, multiplier, shift;
  INLINE u32 divide(u32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  // Returns n % value, and leaves n / value in n.
  INLINE u32 take(u32& n) const {
    u32 whole = n;
    n = divide(n);
    return whole - n * value;
  }
};

template <class T, int RANK> struct Tensor {
  T* data;
  int size[RANK ? RANK : 1];
  int stride[RANK ? RANK : 1];

  // Entries of `index` past the rank are ignored.
  template <int N> INLINE T* at(const int (&index)[N]) const {
    int offset = 0;
    UNROLL for (int axis = 0; axis < RANK; axis++) offset += index[axis] * stride[axis];
    return data + offset;
  }
};

// See src/sweep.rs.
struct Sweep {
  int is_backward, spends_input;

  INLINE u32 at(u32 index, u32 count) const { return is_backward ? count - 1 - index : index; }
  INLINE u32 block() const { return at(blockIdx.x, gridDim.x); }
};

struct alignas(64) TensorMap { u64 opaque[16]; };

// From Hopper on, a kernel starts while the one before it still runs. Until it has called
// `await_inputs`, it may read constants only, and write nothing.
INLINE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Whether this is the last to get here of the blocks that differ only in `y`. That one then sees what all have written.
// Their counter wraps to zero, ready for the next kernel.
INLINE bool is_last_to_finish(u32* counter) {
  u32 earlier = 0, others = gridDim.y - 1;
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(earlier) : "l"(counter), "r"(others) : "memory");
  return __syncthreads_or(threadIdx.x == 0 && earlier == others);
}

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// The filter at this position of a packed matrix (see pack_filters.cu).
INLINE int shuffled_filter(int position) { return (position & ~30) | (position >> 3 & 3) << 1 | (position >> 1 & 3) << 3; }

// The type in which elements of type T are computed with.
template <class T> struct Widened { typedef T Type; };
template <> struct Widened<half> { typedef float Type; };
template <> struct Widened<bfloat> { typedef float Type; };
template <class T> using Wide = typename Widened<T>::Type;

// Whether a finite number would become infinite in FP16.
INLINE bool overflows_half(float x) { return fabsf(x) >= 65520.f && fabsf(x) < INFINITY; }

template <class T, int N> INLINE bool overflows_half(const T (&values)[N]) {
  bool any = false;
  UNROLL for (int i = 0; i < N; i++) any |= overflows_half(values[i]);
  return any;
}

// Where kernels tell the host what went wrong. Steps are numbered from 1.
struct Fault {
  i64 step, index, extent;
  i64 overflowing_step;
};

struct Check {
  Fault* fault;
  i64 step;

  // An overflow spreads to later steps, so the first one keeps the blame.
  INLINE void note_overflow(u32 is_seen) const {
    if (is_seen && fault->overflowing_step == 0) fault->overflowing_step = step;
  }
  INLINE float rounded_to_half(float x) const {
    note_overflow(overflows_half(x));
    return half(x);
  }

  // An index that is out of range is reported, and becomes 0.
  INLINE int bounded(i64 index, int extent) const {
    if (index >= 0 && index < extent) return index;
    fault->step = step, fault->index = index, fault->extent = extent;
    return 0;
  }
  // The same, where a negative index counts from the end.
  INLINE int resolve(i64 index, int extent) const { return bounded(index < 0 && index >= -extent ? index + extent : index, extent); }
};

// `Input` and `Output` are generated from the pointwise operators fused before and after a kernel. Both
// address elements by row and column, and load their operands in two parts, which a kernel can do early:
// the constants that depend on the column only, and the rest. `Output::store` gives what to pass to
// `note_overflow`. It is `finish`, which computes a `Result`, and then `put`. These two functions do it all at once.
template <class Input, class P, class T, int N> INLINE void read(const P& p, u32 row, u32 col, T (&values)[N]) {
  typename Input::Columns columns;
  Input input;
  columns.load(p, col);
  input.load(p, row, col);
  input.get(p, columns, values);
}

template <class Output, class P, class T, int N> INLINE void write(const P& p, u32 row, u32 col, const T (&values)[N]) {
  typename Output::Columns columns;
  Output output;
  columns.load(p, col);
  output.load(p, row, col);
  p.check.note_overflow(output.store(p, columns, row, col, values));
}

// Finishes vectors in pieces of WIDTH lanes, for results whose lanes are not evenly spaced.
template <class Piece, int WIDTH, int N> struct PieceByPiece {
  struct Columns {
    template <class P> INLINE void load(const P&, u32) {}
  };
  template <class P> INLINE void load(const P&, u32, u32) {}
  template <class P, class T> INLINE u32 store(const P& p, const Columns&, u32 row, u32 col, const T (&values)[N]) const {
    UNROLL for (int first = 0; first < N; first += WIDTH) {
      if (col + first >= p.out_cols) break;
      T piece[WIDTH];
      UNROLL for (int i = 0; i < WIDTH; i++) piece[i] = values[first + i];
      write<Piece>(p, row, col + first, piece);
    }
    return 0;
  }
};
