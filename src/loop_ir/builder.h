// Makes regions, for the compiler, for eager fusion and for the optimisers.
#pragma once

#include "core/cache.h"
#include "loop_ir/region.h"

namespace taper::detail {

class RegionBuilder {
 public:
  explicit RegionBuilder(Ints axes) : region_{std::move(axes)} {}

  int add_buffer(Region::Buffer buffer);
  /// Its views are of this region's buffers.
  void add(Statement statement) { region_.statements.push_back(std::move(statement)); }

  // The rest is for statements that loop over all of the region's axes.

  /// A local buffer whose strides follow those axes, and are zero where it does not vary.
  int add_buffer(DType dtype, Ints strides) { return add_buffer({dtype, {}, std::move(strides)}); }
  Region::Buffer& buffer(int id) { return region_.buffers[id]; }
  void add_map(Op op, int out, const Ints& arguments);
  void add_reduction(Combine combine, int out, int argument);
  /// Equal for equal regions of such statements. It is much cheaper than compiling.
  CacheKey key() const;

  /// About what the compiled region holds.
  int64_t estimated_bytes() const;
  Ref<CompiledRegion> compile(Device device);

 private:
  /// A statement whose views are not yet spelled out.
  struct Pointwise {
    Statement::Kind kind;
    Op op;
    Combine combine;
    int out;
    Ints arguments;
  };

  View view_along_axes(int id);

  Region region_;
  std::vector<Pointwise> pointwise_;
};

}  // namespace taper::detail
