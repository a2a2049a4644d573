#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "loop_ir/region.h"

namespace taper::detail {
namespace {

void require(bool holds, const Statement& statement, const char* fault) {
  if (!holds) fail("compile", "invalid IR: ", fault, ", in ", statement);
}

void verify_view(const View& view, const Ints& buffer_shape, const Statement& statement) {
  require(view.shape == statement.out.shape, statement, "a view lacks the loop's shape");
  const auto is_valid = [&](const AffineTerm& term) {
    return term.view_axis < view.shape.ssize() && term.base_axis < view.start.ssize();
  };
  require(view.start.size() == buffer_shape.size() && std::ranges::all_of(view.terms, is_valid),
          statement, "a view has other axes than its buffer");
  require(product(view.shape) == 0 || Box(whole_view(-1, buffer_shape)).holds(Box(view)), statement,
          "a view leaves its buffer");
}

void verify_dtypes(const Statement& statement, const std::function<BufferType(int)>& type_of) {
  const bool is_map = statement.kind == Statement::Kind::kMap;
  if (is_map && statement.op == Op::kConvert) return;
  if (!statement.indexed.empty()) {
    for (std::size_t i = 0; i < statement.arguments.size(); ++i) {
      require(type_of(statement.arguments[i].buffer).dtype ==
                  (i > 0 ? int64 : type_of(statement.out.buffer).dtype),
              statement, "an index or the source has the wrong dtype");
    }
    return;
  }
  const DType dtype = type_of(statement.arguments.back().buffer).dtype;
  for (std::size_t i = 0; i < statement.arguments.size(); ++i) {
    const bool is_condition = is_map && statement.op == Op::kWhere && i == 0;
    require(type_of(statement.arguments[i].buffer).dtype == (is_condition ? bool_ : dtype),
            statement, "the arguments' dtypes differ");
  }
  require(type_of(statement.out.buffer).dtype ==
              (is_map && is_comparison(statement.op) ? bool_ : dtype),
          statement, "the result has the wrong dtype");
}

}  // namespace

void verify(const Statement& statement, const std::function<BufferType(int)>& type_of) {
  const int64_t count = statement.kind == Statement::Kind::kMap ? arity(statement.op)
                        : statement.kind == Statement::Kind::kContract
                            ? 2
                            : 1 + std::ssize(statement.indexed);
  require(std::ssize(statement.arguments) == count, statement, "the number of arguments is wrong");
  verify_view(statement.out, type_of(statement.out.buffer).shape, statement);
  for (const View& view : statement.arguments)
    verify_view(view, type_of(view.buffer).shape, statement);
  require(statement.kind != Statement::Kind::kMap || product(statement.out.shape) == 0 ||
              varying_count(statement.out) == product(statement.out.shape),
          statement, "a map writes an element twice");
  verify_dtypes(statement, type_of);
}

void verify(const Region& region) {
  std::vector<bool> is_written(region.buffers.size());
  for (const Statement& statement : region.statements) {
    verify(statement, [&](int id) {
      require(id >= 0 && id < std::ssize(region.buffers), statement, "a buffer does not exist");
      return BufferType{region.buffers[id].dtype, region.buffers[id].shape};
    });
    const Ints& shape = statement.out.shape;
    require(statement.region_axes.size() == shape.size(), statement,
            "the loop's axes are not assigned");
    for (int64_t axis = 0; axis < shape.ssize(); ++axis) {
      const int64_t along = statement.region_axes[axis];
      require(along < 0 || (along < region.axes.ssize() && region.axes[along] == shape[axis]),
              statement, "an axis has another size than the region's");
    }
    for (const View& view : statement.arguments) {
      require(region.buffers[view.buffer].place >= 0 || is_written[view.buffer], statement,
              "a local buffer is read before it is written");
    }
    is_written[statement.out.buffer] = true;
  }
}

IrChecks ir_checks() {
  static const IrChecks checks = [] {
    const char* const given = std::getenv("TAPER_IR");
    const std::string_view name = given ? given : "";
    if (name.empty()) return IrChecks::kNone;
    if (name != "verify" && name != "print")
      fail<ValueError>("compile", "needs TAPER_IR to be verify or print, got '", name, "'");
    return name == "print" ? IrChecks::kPrint : IrChecks::kVerify;
  }();
  return checks;
}

}  // namespace taper::detail
