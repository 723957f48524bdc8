// A row-major matrix in device memory, as products and passes take it.
#pragma once

#include <cstdint>

namespace vo {

struct Matrix {
    const void *data;
    int64_t pitch; // elements from row to row
};

} // namespace vo
