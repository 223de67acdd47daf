// The IR's pointwise functions, where C++ has none or another meaning.

template <class T> constexpr bool is_real = same_type<T, float> || same_type<T, double>;

template <class T> INLINE T lowest() {
  if constexpr (is_real<T>) return -INFINITY;
  else if constexpr (T(-1) > T(0)) return T(0);
  else return T(1ull << (8 * sizeof(T) - 1));
}

template <class T> INLINE T highest() {
  if constexpr (is_real<T>) return INFINITY;
  else return T(~i64(lowest<T>()));
}

// These two pass a NaN on.
template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }

INLINE int larger(int a, int b) { return max(a, b); }

#if __CUDA_ARCH__ >= 800
INLINE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

INLINE float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

template <class T> INLINE T clip(T x, T low, T high) { return smaller(larger(x, low), high); }
template <class T> INLINE T sign(T x) { return x != x ? x : T((x > 0) - (x < 0)); }

template <class T> INLINE T magnitude(T x) {
  if constexpr (is_real<T>) return fabs(x);
  else return x < 0 ? T(-x) : x;
}

template <class T> INLINE T divide(T a, T b) {
  if constexpr (is_real<T>) return a / b;
  else return b == 0 ? T(0) : T(a / b);
}

template <class T> INLINE T modulo(T a, T b) {
  T rest;
  if constexpr (is_real<T>) rest = fmod(a, b);
  else rest = b == 0 ? T(0) : T(a % b);
  return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}

template <class T> INLINE T floor_divide(T a, T b) {
  if constexpr (is_real<T>) return floor(a / b);
  else return divide(T(a - modulo(a, b)), b);
}

template <class T> INLINE T power(T base, T exponent) {
  if constexpr (is_real<T>) {
    return exponent == 2 ? base * base : pow(base, exponent);
  } else {
    if (exponent < 0) return base == 1 || base == T(-1) ? T(exponent % 2 ? base : 1) : T(0);
    u64 result = 1, factor = base;
    for (; exponent; exponent /= 2, factor *= factor)
      if (exponent % 2) result *= factor;
    return T(result);
  }
}

template <class T> INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
template <class T> INLINE T softplus(T x) { return fmax(x, T(0)) + log1p(exp(-fabs(x))); }
template <class T> INLINE T gelu(T x) { return T(0.5) * x * (1 + erf(x * T(0.7071067811865476))); }
template <class T> INLINE T gelu_tanh(T x) { return T(0.5) * x * (1 + tanh(T(0.7978845608028654) * (x + T(0.044715) * x * x * x))); }

// The fast forms serve FP16 results, whose own rounding is as coarse as their error.
INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr float LOG2_E = 1.4426950408889634f;
INLINE float fast_sigmoid(float x) { return fast_reciprocal(1 + fast_exp2(-LOG2_E * x)); }

// With one of the slow instructions rather than two.
INLINE float fast_silu(float x) { return fmaf(0.5f * x, fast_tanh(0.5f * x), 0.5f * x); }

// The polynomial is a fit of atanh(erf(x / sqrt(2))); with it GELU is off by less than 3e-5.
INLINE float fast_gelu(float x) {
  float square = fminf(x * x, 49.f), halved = 0.5f * x;
  return halved + halved * fast_tanh(x * (0.79750788f + square * (0.03700565f - 0.00035151679f * square)));
}

// Gives the bits of `x / step` wherever those decide a level. It is the division's own sequence, without the branch
// for extreme operands.
INLINE float steps_in(float x, float step, float reciprocal) {
  float rough = __fmul_rn(x, reciprocal);
  return fabsf(rough) < 1e6f ? fmaf(fmaf(-rough, step, x), reciprocal, rough) : rough;
}

// `steps` is the number to quantize, divided by the step.
template <class T> INLINE T quantize(float steps, T zero) {
  return T(clip(rintf(steps) + zero, float(lowest<T>()), float(highest<T>())));
}

INLINE i8 quantize(float steps) {
  int level;
  asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(level) : "f"(steps));
  return level;
}
