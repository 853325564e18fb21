// Sums over the rows that share a level.
#pragma once
#include "arithmetic.h"

namespace {

void add_by_code(const Table& table, const std::int32_t* codes, const double* factors, double* sums) {
    for (Index i = 0; i < table.rows; ++i) {
        double* sum = sums + codes[i] * table.width;
        const double factor = factors ? factors[i] : 1;
        for (Index j = 0; j < table.width; ++j)
            sum[j] += factor * table.columns[j].hi[i * table.columns[j].stride];
    }
}

}  // namespace
