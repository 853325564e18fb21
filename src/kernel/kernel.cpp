// The whole kernel, compiled once for each instruction set with VARIANT as its name.
#include "accumulate.h"
#include "active_set.h"
#include "descent.h"
#include "elementwise.h"
#include "eliminate.h"
#include "gradient.h"
#include "groups.h"
#include "levels.h"
#include "product.h"
#include "sparse.h"
#include "summary.h"
#include "windows.h"

namespace {

// False if the compiler has fused a product with a sum, or cancelled terms, against its orders.
bool rounds_as_written() {
    volatile double unknown = 0x1p-30;
    const double tiny = unknown, above = 1 + tiny, below = 1 - tiny;
    return above * below - 1 == 0 && !any_nonzero(splat(above) * splat(below) - splat(1)) &&
           two_sum(above, tiny * tiny).lo != 0;
}

const StackKernel stacks = {sort_by_code, range_by_code, sum_groups,
                            add_records,  solve_records, solve_windows};

}  // namespace

extern const Kernel VARIANT = {rounds_as_written, accumulate,    reduce,          eliminate,
                               gradient,          multiply,      elementwise,
                               minimise,          sweep,         summarise,       add_by_code,
                               subtract_effects,  reduce_levels, stacks,          sparse_kernel};
