// A Cholesky factor that gains and loses columns, in float64 or, if Exact, in double-double.
#pragma once
#include <type_traits>

#include "arithmetic.h"

namespace {

template <bool Exact>
using Number = std::conditional_t<Exact, Scalar, double>;

INLINE double rounded(double a) { return a; }
INLINE double rounded(Scalar a) { return a.hi; }
INLINE Pair<Vector> splat(Scalar a) { return {splat(a.hi), splat(a.lo)}; }
INLINE Vector plus_product(Vector sum, Vector a, Vector b) { return fused_add(a, b, sum); }
INLINE double plus_product(double sum, double a, double b) { return fused_add(a, b, sum); }
template <class T>
INLINE Pair<T> plus_product(Pair<T> sum, Pair<T> a, Pair<T> b) {
    return normalised(loose_sum(sum, loose_product(a, b)));
}

// Consecutive numbers, read one at a time or a vector at a time.
template <bool Exact>
struct Numbers {
    double* hi;
    double* lo;

    Numbers from(Index i) const { return {hi + i, Exact ? lo + i : nullptr}; }
    INLINE Number<Exact> operator[](Index i) const {
        if constexpr (Exact)
            return {hi[i], lo[i]};
        else
            return hi[i];
    }
    INLINE auto lanes(Index i) const {
        if constexpr (Exact)
            return Pair<Vector>{load(hi + i), load(lo + i)};
        else
            return load(hi + i);
    }
    INLINE void set(Index i, double value) const {
        hi[i] = value;
        if (Exact) lo[i] = 0;
    }
    INLINE void set(Index i, Scalar value) const {
        hi[i] = value.hi;
        if (Exact) lo[i] = value.lo;
    }
    INLINE void set(Index i, Vector values) const { store(hi + i, values); }
    INLINE void set(Index i, Pair<Vector> values) const {
        store(hi + i, values.hi);
        store(lo + i, values.lo);
    }
    void clear(Index count) const {
        memset(hi, 0, count * sizeof(double));
        if (Exact) memset(lo, 0, count * sizeof(double));
    }
    // Closes the place `i` among the first `count`, which leaves 0 at the end.
    void remove(Index i, Index count) const {
        memmove(hi + i, hi + i + 1, (count - i - 1) * sizeof(double));
        if (Exact) memmove(lo + i, lo + i + 1, (count - i - 1) * sizeof(double));
        set(count - 1, 0.0);
    }
    INLINE void add(Number<Exact> factor, Numbers other, Index first, Index last) const {
        const auto factors = splat(factor);
        Index i = first;
        for (; i + kLanes <= last; i += kLanes) set(i, plus_product(lanes(i), factors, other.lanes(i)));
        for (; i < last; ++i) set(i, plus_product((*this)[i], factor, other[i]));
    }
    // Of whole vectors.
    INLINE Number<Exact> dot(Numbers other, Index first, Index last) const {
        auto sums = splat(Number<Exact>{});
        for (Index i = first; i < last; i += kLanes) sums = plus_product(sums, lanes(i), other.lanes(i));
        double high[kLanes], low[kLanes];
        const Numbers parts{high, low};
        parts.set(0, sums);
        UNROLL for (Index half = kLanes / 2; half; half /= 2) UNROLL for (Index i = 0; i < half; ++i)
            parts.set(i, parts[i] + parts[i + half]);
        return parts[0];
    }
};

INLINE Index vector_start(Index i) { return i / kLanes * kLanes; }
INLINE Index vector_end(Index count) { return pieces(count, kLanes) * kLanes; }

// Zeroed numbers with room for whole vectors.
template <bool Exact>
class Scratch : public Numbers<Exact> {
   public:
    explicit Scratch(Index count) : memory_(2 * vector_end(count)) {
        this->hi = memory_;
        this->lo = this->hi + vector_end(count);
    }

   private:
    Buffer<double> memory_;
};

// An upper triangular R, in the caller's memory. Its diagonal and the inverse of that come first, as two
// rows apart, and all else that is unused is 0, so loops take whole vectors. The solves overwrite their
// input.
template <bool Exact>
class UpdatedRoot {
   public:
    using T = Number<Exact>;
    Index size = 0;

    explicit UpdatedRoot(Output memory) : memory_(memory) {}

    void clear() {
        for (Index i = 0; i < size; ++i) row(i).clear(size);
        size = 0;
    }

    // R' solved = values, where both are 0 before `first`. It may be asked for in float64 alone.
    template <bool Wanted>
    void solve_transposed(Numbers<Wanted> values, Numbers<Wanted> solved, Index first = 0) const {
        const Numbers<Wanted> inverse{inverse_.hi, inverse_.lo};
        solved.clear(vector_end(size));
        for (Index i = first; i < size; ++i) {
            const auto value = values[i] * inverse[i];
            solved.set(i, value);
            values.add(-value, {row(i).hi, row(i).lo}, vector_start(i + 1), vector_end(size));
        }
    }

    // R solved = values
    void solve(Numbers<Exact> values, Numbers<Exact> solved) const {
        solved.clear(vector_end(size));
        for (Index i = size - 1; i >= 0; --i)
            solved.set(
                i, (values[i] + -row(i).dot(solved, vector_start(i + 1), vector_end(size))) * inverse_[i]);
    }

    void append(Numbers<Exact> column, T squared_diagonal) {
        for (Index i = 0; i < size; ++i) row(i).set(size, column[i]);
        set_diagonal(size++, square_root(squared_diagonal));
    }

    // Closing a column's place leaves one entry under each later diagonal, which a rotation removes.
    void remove(Index place) {
        for (Index i = 0; i < size; ++i) row(i).remove(i > place ? i : place, size);
        --size;
        for (Index i = place; i < size; ++i) {
            const Numbers<Exact> upper = row(i), lower = row(i + 1);
            const T above = upper[i], below = diagonal_[i + 1];
            set_diagonal(i, square_root(above * above + below * below));
            upper.set(i, 0.0);
            const T cosine = above * inverse_[i], sine = below * inverse_[i];
            const auto zero = splat(T{}), c = splat(cosine), s = splat(sine), minus_s = splat(-sine);
            for (Index j = vector_start(i + 1); j < size; j += kLanes) {
                const auto a = upper.lanes(j), b = lower.lanes(j);
                upper.set(j, plus_product(plus_product(zero, c, a), s, b));
                lower.set(j, plus_product(plus_product(zero, c, b), minus_s, a));
            }
        }
    }

   private:
    Numbers<Exact> row(Index i) const {
        return Numbers<Exact>{memory_.hi, memory_.lo}.from((i + 2) * memory_.row_stride);
    }
    void set_diagonal(Index i, T value) {
        diagonal_.set(i, value);
        inverse_.set(i, T{1} / value);
    }

    const Output memory_;
    const Numbers<Exact> diagonal_ = row(-2), inverse_ = row(-1);
};

}  // namespace
