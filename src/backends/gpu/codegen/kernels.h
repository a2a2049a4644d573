// Primitives and fused regions on a device that runs generated kernels.
#pragma once

#include "backends/gpu/codegen/queue.h"
#include "loop_ir/region.h"

namespace taper::detail::codegen {

/// Queues a primitive's work. Returns false if no kernel is generated for it.
bool try_run(Queue& queue, const KernelCall& call);

/// For a region of elementwise statements, and reductions that nothing in it reads.
/// The queue must outlive it.
Ref<CompiledRegion> compile_region(Queue& queue, const Region& region);

}  // namespace taper::detail::codegen
