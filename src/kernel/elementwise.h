// Double-double arithmetic on each entry of two matrices.
#pragma once
#include "runs.h"

namespace {

template <class T>
Strided<T> flipped(Strided<T> m) {
    return {m.hi, m.lo, m.column_stride, m.row_stride};
}

INLINE void copy_part(Input m, Index row, Index column, Index count, double (*to)[kRun]) {
    const Index at = row * m.row_stride + column * m.column_stride;
    copy_run(m.hi + at, m.column_stride, count, to[0]);
    if (m.lo) copy_run(m.lo + at, m.column_stride, count, to[1]);
}

void elementwise(Operation operation, Input a, Input b, Output out, Index rows, Index columns) {
    if (columns < kLanes && rows > columns)
        return elementwise(operation, flipped(a), flipped(b), flipped(out), columns, rows);
    // Each operand is copied to a run, whatever its layout, so that the compiler can use vectors.
    auto apply = [&](auto function) {
        alignas(64) double x[2][kRun] = {}, y[2][kRun] = {}, z[2][kRun];
        for (Index i = 0; i < rows; ++i)
            for (Index j = 0; j < columns; j += kRun) {
                const Index count = least(kRun, columns - j);
                copy_part(a, i, j, count, x);
                copy_part(b, i, j, count, y);
                for (Index r = 0; r < kRun; ++r) {
                    const Scalar value = function(Scalar{x[0][r], x[1][r]}, Scalar{y[0][r], y[1][r]});
                    z[0][r] = value.hi, z[1][r] = value.lo;
                }
                const Index at = i * out.row_stride + j * out.column_stride;
                write_run(z[0], count, out.hi + at, out.column_stride);
                write_run(z[1], count, out.lo + at, out.column_stride);
            }
    };
    switch (operation) {
        case Operation::add:
            return apply([](Scalar x, Scalar y) { return x + y; });
        case Operation::subtract:
            return apply([](Scalar x, Scalar y) { return x + -y; });
        case Operation::multiply:
            return apply([](Scalar x, Scalar y) { return x * y; });
        case Operation::divide:
            return apply([](Scalar x, Scalar y) { return x / y; });
        case Operation::sqrt:
            return apply([](Scalar x, Scalar) { return square_root(x); });
    }
}

}  // namespace
