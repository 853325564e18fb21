// Vectors of doubles for the instruction set being built, and double-double arithmetic on them.
#pragma once
#include <math.h>
#include <string.h>

#include <new>

#include "kernel.h"
#if !defined(VARIANT_portable)
#if defined(__GNUC__) && !defined(__clang__)
// GCC 12 warns of the undefined values that its own intrinsics start from.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <immintrin.h>
#endif
#endif

#if defined(_MSC_VER)
#pragma fp_contract(off)  // before Visual Studio 2022, /fp:precise still fuses
#define INLINE __forceinline
#define UNROLL
#else
#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 24")
#endif

// Nothing here is shared between builds, standard templates included: the linker would keep one
// copy, perhaps with instructions that this CPU lacks.
namespace {

#if defined(VARIANT_avx512)
constexpr Index kLanes = 8;
using Register = __m512d;
#define SIMD(name) _mm512_##name##_pd
#elif defined(VARIANT_avx2)
constexpr Index kLanes = 4;
using Register = __m256d;
#define SIMD(name) _mm256_##name##_pd
#else
constexpr Index kLanes = 4;
struct Register {
    double lane[kLanes];
};
#define SIMD(name) portable_##name
#define LANEWISE(value)                                              \
    {                                                                \
        Register r;                                                  \
        UNROLL for (Index i = 0; i < kLanes; ++i) r.lane[i] = value; \
        return r;                                                    \
    }
// clang-format off
INLINE Register portable_set1(double x) LANEWISE(x)
INLINE Register portable_loadu(const double* p) LANEWISE(p[i])
INLINE Register portable_add(Register a, Register b) LANEWISE(a.lane[i] + b.lane[i])
INLINE Register portable_sub(Register a, Register b) LANEWISE(a.lane[i] - b.lane[i])
INLINE Register portable_mul(Register a, Register b) LANEWISE(a.lane[i] * b.lane[i])
INLINE Register portable_min(Register a, Register b) LANEWISE(a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i])
INLINE Register portable_max(Register a, Register b) LANEWISE(a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i])
INLINE Register portable_fmadd(Register a, Register b, Register c) LANEWISE(::fma(a.lane[i], b.lane[i], c.lane[i]))
INLINE Register portable_fmsub(Register a, Register b, Register c) LANEWISE(::fma(a.lane[i], b.lane[i], -c.lane[i]))
    // clang-format on
    INLINE void portable_storeu(double* p, Register a) {
    memcpy(p, a.lane, sizeof a);
}
#endif

struct Vector {
    Register r;
};
INLINE Vector splat(double x) { return {SIMD(set1)(x)}; }
INLINE Vector load(const double* p) { return {SIMD(loadu)(p)}; }
INLINE void store(double* p, Vector a) { SIMD(storeu)(p, a.r); }
INLINE Vector operator+(Vector a, Vector b) { return {SIMD(add)(a.r, b.r)}; }
INLINE Vector operator-(Vector a, Vector b) { return {SIMD(sub)(a.r, b.r)}; }
INLINE Vector operator*(Vector a, Vector b) { return {SIMD(mul)(a.r, b.r)}; }
INLINE Vector lesser(Vector a, Vector b) { return {SIMD(min)(a.r, b.r)}; }
INLINE Vector greater(Vector a, Vector b) { return {SIMD(max)(a.r, b.r)}; }
INLINE Vector fused_add(Vector a, Vector b, Vector c) { return {SIMD(fmadd)(a.r, b.r, c.r)}; }
INLINE Vector fused_sub(Vector a, Vector b, Vector c) { return {SIMD(fmsub)(a.r, b.r, c.r)}; }
INLINE double fused_add(double a, double b, double c) { return ::fma(a, b, c); }
INLINE double fused_sub(double a, double b, double c) { return ::fma(a, b, -c); }

#if defined(VARIANT_portable)
INLINE void prefetch(const double*) {}
INLINE void prefetch_near(const void*) {}
#else
INLINE void prefetch(const double* p) { _mm_prefetch(reinterpret_cast<const char*>(p), _MM_HINT_T1); }
INLINE void prefetch_near(const void* p) { _mm_prefetch(static_cast<const char*>(p), _MM_HINT_T0); }
#endif

INLINE bool any_nonzero(Vector a) {
#if defined(VARIANT_avx512)
    return _mm512_cmp_pd_mask(a.r, splat(0).r, _CMP_NEQ_UQ);
#elif defined(VARIANT_avx2)
    return _mm256_movemask_pd(_mm256_cmp_pd(a.r, splat(0).r, _CMP_NEQ_UQ));
#else
    return a.r.lane[0] != 0 || a.r.lane[1] != 0 || a.r.lane[2] != 0 || a.r.lane[3] != 0;
#endif
}

// The unevaluated sum hi + lo, of doubles or of vectors.
template <class T>
struct Pair {
    T hi, lo{};
};
using Scalar = Pair<double>;

template <class T>
INLINE Pair<T> two_sum(T a, T b) {
    T sum = a + b, moved = sum - a;
    return {sum, (a - (sum - moved)) + (b - moved)};
}
template <class T>
INLINE Pair<T> normalised(Pair<T> a) {
    return two_sum(a.hi, a.lo);
}

// The next two leave lo unnormalised, which is cheaper inside a short run of sums.
template <class T>
INLINE Pair<T> loose_sum(Pair<T> a, Pair<T> b) {
    Pair<T> sum = two_sum(a.hi, b.hi);
    return {sum.hi, a.lo + (sum.lo + b.lo)};
}
template <class T>
INLINE Pair<T> loose_product(Pair<T> a, Pair<T> b) {
    T hi = a.hi * b.hi;
    return {hi, fused_add(a.lo, b.hi, fused_add(a.hi, b.lo, fused_sub(a.hi, b.hi, hi)))};
}

// sum += a b, where sum.hi started from an offset larger than anything it will reach. That makes
// sum.hi - t exact, so the second fma gives just what the first one rounded away.
template <bool LowA, bool LowB>
INLINE void add_bounded(Pair<Vector>& sum, Pair<Vector> a, Pair<Vector> b) {
    const Vector t = fused_add(a.hi, b.hi, sum.hi);
    Vector error = fused_add(a.hi, b.hi, sum.hi - t);
    if (LowA) error = fused_add(a.lo, b.hi, error);
    if (LowB) error = fused_add(a.hi, b.lo, error);
    sum = {t, sum.lo + error};
}

INLINE Scalar operator-(Scalar a) { return {-a.hi, -a.lo}; }
INLINE Scalar operator*(Scalar a, Scalar b) { return normalised(loose_product(a, b)); }
INLINE Scalar operator+(Scalar a, Scalar b) {
    Scalar high = two_sum(a.hi, b.hi), low = two_sum(a.lo, b.lo);
    high = two_sum(high.hi, high.lo + low.hi);
    return two_sum(high.hi, high.lo + low.lo);
}
INLINE Scalar operator/(Scalar a, Scalar b) {
    double first = a.hi / b.hi;
    return two_sum(first, (a + -(b * Scalar{first, 0})).hi / b.hi);
}
INLINE double square_root(double a) { return ::sqrt(a); }
INLINE Scalar square_root(Scalar a) {
    double root = ::sqrt(a.hi);
    return root == 0 ? Scalar{0, 0} : two_sum(root, (a.lo - fused_sub(root, root, a.hi)) / (2 * root));
}

INLINE void add_to(double* hi, double* lo, Pair<Vector> term) {
    Pair<Vector> sum = normalised(loose_sum({load(hi), load(lo)}, term));
    store(hi, sum.hi);
    store(lo, sum.lo);
}

template <class T>
INLINE Scalar get(const Strided<T>& m, Index row, Index column) {
    Index at = row * m.row_stride + column * m.column_stride;
    return {m.hi[at], m.lo ? m.lo[at] : 0};
}
INLINE void set(const Output& m, Index row, Index column, Scalar value) {
    Index at = row * m.row_stride + column * m.column_stride;
    m.hi[at] = value.hi;
    if (m.lo) m.lo[at] = value.lo;
}

INLINE Index least(Index a, Index b) { return a < b ? a : b; }
INLINE Index pieces(Index count, Index piece) { return (count + piece - 1) / piece; }

// Zeroed scratch memory on a cache line.
template <class T>
class Buffer {
   public:
    explicit Buffer(Index count) : data_(static_cast<T*>(::operator new(count * sizeof(T), kAlignment))) {
        memset(static_cast<void*>(data_), 0, count * sizeof(T));
    }
    Buffer(const Buffer&) = delete;
    ~Buffer() { ::operator delete(data_, kAlignment); }
    operator T*() const { return data_; }

   private:
    static constexpr std::align_val_t kAlignment{64};
    T* data_;
};

}  // namespace
