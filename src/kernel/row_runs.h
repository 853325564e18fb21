// A few neighbouring values of one row. Left to itself, a compiler would vectorise across the rows instead.
#pragma once
#include "arithmetic.h"

namespace {

#if defined(VARIANT_portable)
struct Duo {
    double a, b;
};
INLINE Duo duo(double a, double b) { return {a, b}; }
INLINE Duo duo_load(const double* p, bool both) { return {p[0], both ? p[1] : 0}; }
INLINE void duo_store(double* p, Duo x, bool both) { memcpy(p, &x, both ? sizeof x : sizeof x.a); }
INLINE Duo duo_add(Duo x, Duo y) { return {x.a + y.a, x.b + y.b}; }
INLINE Duo duo_sub(Duo x, Duo y) { return {x.a - y.a, x.b - y.b}; }
INLINE Duo duo_mul(Duo x, Duo y) { return {x.a * y.a, x.b * y.b}; }
INLINE Duo duo_fma(Duo x, Duo y, Duo z) { return {::fma(x.a, y.a, z.a), ::fma(x.b, y.b, z.b)}; }
#else
using Duo = __m128d;
INLINE Duo duo(double a, double b) { return _mm_setr_pd(a, b); }
INLINE Duo duo_load(const double* p, bool both) { return both ? _mm_loadu_pd(p) : _mm_load_sd(p); }
INLINE void duo_store(double* p, Duo x, bool both) { both ? _mm_storeu_pd(p, x) : _mm_store_sd(p, x); }
INLINE Duo duo_add(Duo x, Duo y) { return _mm_add_pd(x, y); }
INLINE Duo duo_sub(Duo x, Duo y) { return _mm_sub_pd(x, y); }
INLINE Duo duo_mul(Duo x, Duo y) { return _mm_mul_pd(x, y); }
INLINE Duo duo_fma(Duo x, Duo y, Duo z) { return _mm_fmadd_pd(x, y, z); }
#endif

template <Index Width>
struct Run {
    Duo at[(Width + 1) / 2];

    // From a function of the pair's number.
    template <class Make>
    static INLINE Run by_pair(Make make) {
        Run run;
        UNROLL for (Index k = 0; 2 * k < Width; ++k) run.at[k] = make(k);
        return run;
    }
    template <class Value>
    static INLINE Run by_column(Value value) {
        return by_pair([&](Index k) { return duo(value(2 * k), 2 * k + 1 < Width ? value(2 * k + 1) : 0); });
    }
    static INLINE Run all(double value) {
        return by_pair([&](Index) { return duo(value, value); });
    }
    static INLINE Run from(const double* values) {
        return by_pair([&](Index k) { return duo_load(values + 2 * k, 2 * k + 1 < Width); });
    }
    INLINE void to(double* values) const {
        UNROLL for (Index k = 0; 2 * k < Width; ++k) duo_store(values + 2 * k, at[k], 2 * k + 1 < Width);
    }

    friend INLINE Run operator+(Run a, Run b) {
        return by_pair([&](Index k) { return duo_add(a.at[k], b.at[k]); });
    }
    friend INLINE Run operator-(Run a, Run b) {
        return by_pair([&](Index k) { return duo_sub(a.at[k], b.at[k]); });
    }
    friend INLINE Run operator*(Run a, Run b) {
        return by_pair([&](Index k) { return duo_mul(a.at[k], b.at[k]); });
    }
    friend INLINE Run fused_add(Run a, Run b, Run c) {
        return by_pair([&](Index k) { return duo_fma(a.at[k], b.at[k], c.at[k]); });
    }
    friend INLINE Run fused_sub(Run a, Run b, Run c) { return fused_add(a, b, all(0) - c); }
    // this + by * other
    INLINE Run plus(double by, Run other) const { return fused_add(all(by), other, *this); }
};

}  // namespace
