// Turns a square of values, so that a table can be read in whichever order it lies.
#pragma once
#include "arithmetic.h"

namespace {

// Copies kLanes neighbouring values from each of the places from(i) into as many runs, `length` apart.
template <class From>
INLINE void transpose(From from, double* to, Index length) {
#if defined(VARIANT_avx512)
    Register a[8], b[8];
    UNROLL for (Index i = 0; i < 8; i += 2) {
        const Register upper = load(from(i)).r, lower = load(from(i + 1)).r;
        a[i] = _mm512_unpacklo_pd(upper, lower);
        a[i + 1] = _mm512_unpackhi_pd(upper, lower);
    }
    UNROLL for (Index k = 0; k < 4; ++k) {
        const Index i = k / 2 * 4 + k % 2;
        b[i] = _mm512_shuffle_f64x2(a[i], a[i + 2], 0x88);
        b[i + 2] = _mm512_shuffle_f64x2(a[i], a[i + 2], 0xdd);
    }
    UNROLL for (Index i = 0; i < 4; ++i) {
        store(to + i * length, {_mm512_shuffle_f64x2(b[i], b[i + 4], 0x88)});
        store(to + (i + 4) * length, {_mm512_shuffle_f64x2(b[i], b[i + 4], 0xdd)});
    }
#else
    UNROLL for (Index i = 0; i < kLanes; ++i) {
        UNROLL for (Index j = 0; j < kLanes; ++j) to[j * length + i] = from(i)[j];
    }
#endif
}

}  // namespace
