// Memory for small, short-lived objects, from free lists that each thread keeps.
#pragma once

#include <cstddef>

namespace taper::detail {

void* pool_allocate(std::size_t bytes);
/// `bytes` must be what was asked for. Any thread may free a block.
void pool_free(void* block, std::size_t bytes) noexcept;

}  // namespace taper::detail
