// The primitives that the loop IR leaves to kernels: indexing, sorting, checks, loops and branches.
#include <algorithm>

#include "control/control.h"
#include "export/c/emitter.h"
#include "loop_ir/view.h"
#include "primitives/check.h"
#include "primitives/contract.h"
#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/index.h"
#include "primitives/layout.h"
#include "primitives/order.h"
#include "primitives/window.h"

namespace taper::detail::exporting::c {
namespace {

using namespace prim;
using Places = std::vector<Strided>;

// Heapsort, with @ for the dtype's name and ~ for its type. Positions break ties, so it is stable.
constexpr std::string_view kSort =
    R"(static int $precedes_@(const ~* x, ptrdiff_t stride, int descending, int64_t i, int64_t j) {
  const ~ a = x[(descending ? j : i) * stride], b = x[(descending ? i : j) * stride];
  return a < b || (a == a && b != b) || (!(b < a) && (a == a) == (b == b) && i < j);
}

static void $argsort_@(const ~* x, ptrdiff_t stride, int descending, ptrdiff_t n, int64_t* order) {
  for (ptrdiff_t i = 0; i < n; ++i) order[i] = i;
  for (ptrdiff_t start = n / 2, end = n; end > 1;) {
    int64_t moved;
    ptrdiff_t hole = 0;
    if (start > 0) {
      moved = order[hole = --start];
    } else {
      moved = order[--end];
      order[end] = order[0];
    }
    for (ptrdiff_t child; (child = 2 * hole + 1) < end; hole = child) {
      if (child + 1 < end && $precedes_@(x, stride, descending, order[child], order[child + 1])) ++child;
      if (!$precedes_@(x, stride, descending, moved, order[child])) break;
      order[hole] = order[child];
    }
    order[hole] = moved;
  }
}
)";

std::string name_of(const GraphNode& node) {
  return node.origin ? node.origin : node.primitive->name();
}

class Kernels {
 public:
  Kernels(const Emitter& emit, const GraphNode& node, const Places& in, const Places& out,
          bool unrolls)
      : emit_(emit), f_(emit.f), node_(node), in_(in), out_(out), unrolls_(unrolls) {}

  void run() {
    const Primitive* primitive = node_.primitive;
    for (const Strided& input : unrolls_ ? Places() : in_) f_.spill(*input.buffer);
    if (primitive == &control::kCond) return branch();
    if (primitive->higher_order()) return loop();
    if (primitive == &kCheck) return check();
    if (primitive == &kIota) return iota();
    if (primitive == &kArgSort) return sort();
    if (primitive == &kUpdateSlice) return update_window();
    if (primitive == &kGather) return gather();
    if (primitive->first_index() == 2) return scatter();
    fail<NotImplementedError>(name_of(node_), "cannot be expressed in C: it has no ",
                              primitive->name(), " of ", in_.at(0).dtype());
  }

 private:
  Term load(const Strided& x, const Point& at) { return f_.load(*x.buffer, x.at(at)); }

  void check() {
    const auto& attrs = node_.attrs.as<CheckAttrs>();
    std::string reason = attrs.reason;
    if (const std::size_t hole = reason.find("{}"); hole != std::string::npos)
      reason.replace(hole, 2, "?");
    f_.for_each(in_[0].shape, unrolls_, [&](const Point& at) {
      f_.fail_if("!" + load(in_[0], at).code,
                 text(node_.origin ? node_.origin : attrs.op, ": ", reason));
    });
  }

  void iota() {
    f_.for_each(out_[0].shape, unrolls_, [&](const Point& at) {
      f_.store(*out_[0].buffer, out_[0].at(at), {at[0].code(), int64});
    });
  }

  // The point of operand 0 that the indices name. There is none if one is known to be out of range.
  std::optional<Point> indexed(Point at) {
    const auto& attrs = node_.attrs.as<IndexAttrs>();
    const Point loop = at;
    for (std::size_t k = 0; k < attrs.axes.size(); ++k) {
      const int64_t size = in_[0].shape[attrs.axes[k]],
                    least = (attrs.flags & kWrapNegative) != 0 ? -size : 0;
      const Term index = load(in_[in_.size() - attrs.axes.size() + k], loop);
      const std::string message = name_of(node_) + ": an index is out of bounds";
      if (index.number || size == 0) {
        const int64_t position = index.number.value_or(0).to_int();
        if (position < least || position >= size) return f_.fail_if("1", message), std::nullopt;
        at[attrs.axes[k]] = {position < 0 ? position + size : position};
        continue;
      }
      f_.fail_if(text(index.code, " < ", least, " || ", index.code, " >= ", size), message);
      const Term position =
          least == 0
              ? index
              : f_.let(int64, text(index.code, " + (", index.code, " < 0 ? ", size, " : 0)"));
      at[attrs.axes[k]] = {0, position.code};
    }
    return at;
  }

  void gather() {
    f_.for_each(out_[0].shape, unrolls_, [&](const Point& at) {
      const std::optional<Point> source = indexed(at);
      f_.store(*out_[0].buffer, out_[0].at(at),
               source ? load(in_[0], *source) : literal_term(0, out_[0].dtype()));
    });
  }

  void update(const Index& place, Combine how, const Term& term) {
    Buffer& out = *out_[0].buffer;
    f_.store(out, place,
             how == Combine::kAssign ? term : combine(f_, how, f_.load(out, place), term));
  }

  void scatter() {
    emit_.copy(in_[0], out_[0], unrolls_);
    f_.for_each(in_[1].shape, unrolls_, [&](const Point& at) {
      if (const std::optional<Point> target = indexed(at))
        update(out_[0].at(*target), node_.attrs.as<IndexAttrs>().combine, load(in_[1], at));
    });
  }

  void update_window() {
    const auto& [window, adds] = node_.attrs.as<UpdateAttrs>();
    const Shape strides = to_shape(out_[0].strides);
    const Strided part{nullptr,
                       in_[1].shape,
                       concrete(window.strides(strides)),
                       {window.offset(strides).concrete()}};
    const Combine how = adds ? Combine::kSum : Combine::kAssign;
    emit_.copy(in_[0], out_[0], unrolls_);
    f_.for_each(part.shape, unrolls_,
                [&](const Point& at) { update(part.at(at), how, load(in_[1], at)); });
  }

  void sort() {
    const auto& attrs = node_.attrs.as<SortAttrs>();
    const Strided &x = in_[0], &out = out_[0];
    std::string definition;
    for (const char c : kSort)
      definition +=
          c == '@' ? short_name(x.dtype()) : (c == '~' ? type_name(x.dtype()) : std::string(1, c));
    const std::string argsort = f_.helper(text("argsort_", short_name(x.dtype())), definition);
    const auto order = f_.buffer(int64, x.shape[attrs.axis]);
    f_.spill(*order), f_.spill(*x.buffer), f_.pin(*out.buffer);
    Ints lines = out.shape;
    lines[attrs.axis] = 1;
    f_.for_each(lines, false, [&](const Point& first) {
      f_.line(text(argsort, "(&", f_.element(*x.buffer, x.at(first)), ", ", x.strides[attrs.axis],
                   ", ", attrs.descending, ", ", order->count, ", &", f_.element(*order, {}),
                   ");"));
      f_.for_each(out.shape, {attrs.axis}, false, first, [&](const Point& at) {
        f_.store(*out.buffer, out.at(at), f_.load(*order, at[attrs.axis]));
      });
    });
  }

  // A place for use inside the present block, or for a stacked one that of step `t`.
  Strided inside(const Strided& place) { return emit_.inside({place})[0]; }
  Strided inside(const Strided& stacked, const std::string& t) {
    return inside({stacked.buffer, stacked.shape.sub(1), stacked.strides.sub(1),
                   stacked.offset.plus({0, t}, stacked.strides[0])});
  }

  void loop() {
    const auto& attrs = node_.attrs.as<control::ControlAttrs>();
    const auto carried = static_cast<std::size_t>(attrs.carried);
    for (std::size_t i = 0; i < carried; ++i) emit_.copy(in_[i], out_[i], false);
    const std::string t = f_.fresh('t');
    const auto step = [&] {
      Places inputs;
      for (std::size_t i = 0; i + attrs.counted < in_.size(); ++i) {
        const bool is_scanned = i >= carried && i < carried + attrs.scanned;
        inputs.push_back(is_scanned ? inside(in_[i], t) : inside(i < carried ? out_[i] : in_[i]));
      }
      std::vector<std::optional<Strided>> targets(out_.size());
      for (std::size_t i = carried; i < out_.size(); ++i) targets[i] = inside(out_[i], t);
      const Places next = emit_.graph(attrs.bodies[0].graph(), inputs, targets);
      for (std::size_t i = 0; i < carried; ++i)
        emit_.copy(next[i], inputs[i], next[i].buffer->array.empty());
    };
    if (node_.primitive == &control::kWhileLoop)
      return f_.block(text("while (", f_.element(*out_[0].buffer, out_[0].offset), ")"), step);
    std::string steps = text(attrs.length);
    if (attrs.counted) {
      for (const Strided& ys : std::span(out_).subspan(carried)) {
        f_.for_each(ys.shape, false, [&](const Point& at) {
          f_.store(*ys.buffer, ys.at(at), literal_term(0, ys.dtype()));
        });
      }
      const Term count =
          apply(f_, Op::kMaximum, {load(in_.back(), {}), literal_term(0, int64)}, int64);
      steps = "(ptrdiff_t)" +
              apply(f_, Op::kMinimum, {count, literal_term(attrs.length.concrete(), int64)}, int64)
                  .code;
    }
    f_.block(attrs.reverse ? text("for (ptrdiff_t ", t, " = ", steps, "; ", t, "-- > 0;)")
                           : text("for (ptrdiff_t ", t, " = 0; ", t, " < ", steps, "; ++", t, ")"),
             step);
  }

  void branch() {
    const std::vector<control::Body>& bodies = node_.attrs.as<control::ControlAttrs>().bodies;
    const std::string index = load(in_[0], {}).code;
    f_.fail_if(text(index, " < 0 || ", index, " >= ", bodies.size()),
               "switch: the index is out of range");
    for (std::size_t k = 0; k < bodies.size(); ++k) {
      f_.block(text("if (", index, " == ", k, ")"), [&] {
        Places inputs;
        std::vector<std::optional<Strided>> targets;
        for (const Strided& operand : std::span(in_).subspan(1)) inputs.push_back(inside(operand));
        for (const Strided& result : out_) targets.emplace_back(inside(result));
        emit_.graph(bodies[k].graph(), inputs, targets);
      });
    }
  }

  const Emitter& emit_;
  Function& f_;
  const GraphNode& node_;
  const Places &in_, &out_;
  const bool unrolls_;
};

}  // namespace

void Emitter::kernel(const GraphNode& node, const Places& inputs, const Places& outputs,
                     bool is_unrolled) const {
  Kernels(*this, node, inputs, outputs, is_unrolled).run();
}

bool can_emit(const Primitive& primitive, Inputs inputs, const Attrs&) {
  if (const std::optional<Op> op = op_of(primitive))
    return op != Op::kPow || is_inexact(inputs[0].dtype());
  if (&primitive == &kArgSort) return !is_half(inputs[0].dtype());
  const Primitive* const others[] = {&kFull,   &kEmpty,    &kIota,        &kSizeValue, &kCopy,
                                     &kConcat, &kContract, &kUpdateSlice, &kCheck};
  return primitive.may_be_view() || primitive.reduction() || primitive.first_index() ||
         std::ranges::find(others, &primitive) != std::end(others);
}

}  // namespace taper::detail::exporting::c
