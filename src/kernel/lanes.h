// Arithmetic for code that gives each lane of a vector its own problem.
#pragma once
#include "arithmetic.h"

namespace {

#if defined(VARIANT_portable)
// clang-format off
INLINE Register portable_div(Register a, Register b) LANEWISE(a.lane[i] / b.lane[i])
INLINE Register portable_sqrt(Register a) LANEWISE(::sqrt(a.lane[i]))
INLINE Register portable_setr(double a, double b, double c, double d) { return {{a, b, c, d}}; }
// clang-format on
#endif

INLINE Vector operator/(Vector a, Vector b) { return {SIMD(div)(a.r, b.r)}; }
INLINE Vector square_root(Vector a) { return {SIMD(sqrt)(a.r)}; }
INLINE Vector absolute(Vector a) { return greater(a, splat(0) - a); }
INLINE Index greatest(Index a, Index b) { return a > b ? a : b; }

INLINE double lane_of(const Vector& a, Index lane) {
    double value;
    memcpy(&value, reinterpret_cast<const char*>(&a) + lane * sizeof value, sizeof value);
    return value;
}

template <class Value>
INLINE Vector lanewise(Value value) {
#if defined(VARIANT_avx512)
    return {_mm512_setr_pd(value(0), value(1), value(2), value(3), value(4), value(5), value(6), value(7))};
#else
    return {SIMD(setr)(value(0), value(1), value(2), value(3))};
#endif
}

INLINE Vector gather(const double* values, const Index* places, Index stride) {
    return lanewise([&](Index lane) { return values[places[lane] * stride]; });
}

// a > b ? yes : no, in each lane. NaN gives `no`.
INLINE Vector if_greater(Vector a, Vector b, Vector yes, Vector no) {
#if defined(VARIANT_avx512)
    return {_mm512_mask_blend_pd(_mm512_cmp_pd_mask(a.r, b.r, _CMP_GT_OQ), no.r, yes.r)};
#elif defined(VARIANT_avx2)
    return {_mm256_blendv_pd(no.r, yes.r, _mm256_cmp_pd(a.r, b.r, _CMP_GT_OQ))};
#else
    return lanewise([&](Index i) { return a.r.lane[i] > b.r.lane[i] ? yes.r.lane[i] : no.r.lane[i]; });
#endif
}

// One number of each lane's problem, in double-double.
using Cell = Pair<Vector>;

INLINE Cell exactly(Vector value) { return {value, splat(0)}; }
INLINE Cell negated(Cell a) { return {splat(0) - a.hi, splat(0) - a.lo}; }
INLINE Cell two_product(Vector a, Vector b) { return {a * b, fused_sub(a, b, a * b)}; }

// In half the steps of `normalised`. If hi has cancelled to less than lo, it loses only a rounding of lo.
INLINE Cell tidied(Cell a) {
    const Vector sum = a.hi + a.lo;
    return {sum, a.lo - (sum - a.hi)};
}
INLINE Cell plus(Cell a, Cell b) { return tidied(loose_sum(a, b)); }
INLINE Cell minus_product(Cell sum, Cell a, Cell b) { return loose_sum(sum, loose_product(negated(a), b)); }
INLINE Cell times(Cell a, Vector b) {
    const Vector hi = a.hi * b;
    return {hi, fused_add(a.lo, b, fused_sub(a.hi, b, hi))};
}

INLINE Cell dot(const Cell* a, Index a_stride, const Cell* b, Index b_stride, Index count) {
    Cell sum = loose_product(*a, *b);
    for (Index k = 1; k < count; ++k) sum = loose_sum(sum, loose_product(a[k * a_stride], b[k * b_stride]));
    return tidied(sum);
}

// The sum of all the lanes, in each of them.
INLINE Cell across_lanes(Cell a) {
    Scalar total{0, 0};
    for (Index lane = 0; lane < kLanes; ++lane)
        total = total + Scalar{lane_of(a.hi, lane), lane_of(a.lo, lane)};
    return {splat(total.hi), splat(total.lo)};
}

INLINE Cell gather(const Column& column, const Index* rows) {
    return {gather(column.hi, rows, column.stride),
            column.lo ? gather(column.lo, rows, column.stride) : splat(0)};
}

// Writes each lane to its row, unless that is -1 or the output is null.
INLINE void scatter(const Output& to, const Index* rows, Index column, Cell value) {
    auto write = [&](double* part, Vector lanes) {
        UNROLL for (Index lane = 0; lane < kLanes; ++lane) if (rows[lane] >= 0)
            part[rows[lane] * to.row_stride + column * to.column_stride] = lane_of(lanes, lane);
    };
    if (to.hi) write(to.hi, value.hi);
    if (to.lo) write(to.lo, value.lo);
}

// 1 / √a, by one Newton step from float64.
INLINE Cell inverse_root(Cell a) {
    const Vector guess = splat(1) / square_root(a.hi);
    const Cell one = times(times(a, guess), guess);
    return {guess, ((splat(1) - one.hi) - one.lo) * (splat(0.5) * guess)};
}

}  // namespace
