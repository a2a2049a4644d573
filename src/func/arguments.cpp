#include "func/arguments.h"

#include <algorithm>

#include "primitives/create.h"
#include "primitives/elementwise.h"
#include "primitives/layout.h"
#include "primitives/window.h"
#include "transforms/call.h"

namespace taper::detail::flat {
namespace {

// In bytes: where a layout's first element is, and the range that they all lie in.
struct Extent {
  Extent(const Layout& layout, const Size& origin)
      : first(origin + layout.offset * itemsize(layout.dtype)),
        begin(first),
        end(first + itemsize(layout.dtype)) {
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      const Size reach = (layout.shape[axis] - 1) * layout.strides[axis] * itemsize(layout.dtype);
      (layout.strides[axis] < 0 ? begin : end) += reach;
    }
  }
  bool overlaps(const Extent& other) const { return begin < other.end && other.begin < end; }

  Size first, begin, end;
};

// How many bytes after a's storage b's begins, if they may be the same memory.
std::optional<Size> storages_apart(const Value& a, const Value& b) {
  const Storage& first = *a.innermost().storage();
  const Storage& second = *b.innermost().storage();
  if (&first == &second) return Size(0);
  if (!first.exported || !second.exported || !a.device().is_cpu() || !b.device().is_cpu())
    return std::nullopt;
  return Size(reinterpret_cast<intptr_t>(second.data) - reinterpret_cast<intptr_t>(first.data));
}

bool may_overlap(const Value& a, const Value& b) {
  const std::optional<Size> apart = storages_apart(a, b);
  return apart && a.numel() != 0 && b.numel() != 0 &&
         Extent(a.innermost().layout(), 0).overlaps(Extent(b.innermost().layout(), *apart));
}

Shape batch_strides(const Value& value) {
  return value.innermost().strides().sub(0, value.innermost().rank() - value.rank());
}

// `target`, with the elements of `source` where the mask is true and the two share memory. They lie
// in memory as `source_place` and `target_place` do.
Value overlaid(const Value& target, const Value& target_place, const Value& source,
               const Value& source_place, const Value& mask, const char* op) {
  const int64_t width = itemsize(source.dtype());
  const Extent from(source_place.layout(), 0);
  const Extent to(target_place.layout(), *storages_apart(source_place, target_place));
  if (source.dtype() != target.dtype() || (to.first - from.first) % width != 0 ||
      !known_equal(batch_strides(source_place), batch_strides(target_place))) {
    fail(op, "cannot follow a write to memory that two arguments share, because they have ",
         "different dtypes or an outer vmap maps them differently. clone() one of them");
  }
  const Size begin = Size::min(from.begin, to.begin);
  const Size length = (Size::max(from.end, to.end) - begin) / width;
  const auto window = [&](const Extent& extent, const Value& place) {
    prim::Window result{{(extent.first - begin) / width}, {}, {}};
    for (int64_t axis = 0; axis < place.rank(); ++axis)
      result.add_axis(place.size(axis), 0, place.strides()[axis].concrete());
    return result;
  };
  const auto as_target_sees = [&](const Value& part) {
    const Value memory = prim::zeros({{length}, part.dtype(), part.device()});
    return prim::slice(prim::update_slice(memory, window(from, source_place), part),
                       window(to, target_place));
  };
  return prim::where(as_target_sees(mask), as_target_sees(source), target);
}

// True for the elements of its base that a tensor shows, and perhaps for more.
Value mask_of(TensorImpl& tensor) {
  const auto filled = [&](const Shape& shape, bool flag) {
    return prim::broadcast(prim::full({{}, bool_, tensor.value.device()}, flag), shape);
  };
  const Shape& whole = tensor.root().value.shape();
  if (!tensor.base || !tensor.view->is_layout_only) return filled(whole, true);
  return replace_view(tensor.view.get(), filled(whole, false), filled(tensor.value.shape(), true));
}

void replace_in_layout(TensorImpl& base, const Value& next) {
  base.replace(prim::copy(next, stride_order(base.value.shape(), base.value.strides())));
}

}  // namespace

void Writes::commit(const char* transform) const {
  for (const auto& [target, value] : writes_) assign(target, value, transform);
}

// One write, in the caller's terms.
struct Arguments::Written {
  TensorImpl& target;
  /// The argument whose base it went to, if the transform made that.
  std::optional<std::size_t> argument;
  /// A value that lies in memory as the caller's tensor does.
  Value place;
};

Arguments::Arguments(const char* transform, std::function<Tensors()> others, Unwrap unwrap,
                     Convert unmap, Convert map)
    : transform_(transform),
      scope_(*thread_state().transform),
      recording_floor_(thread_state().recording_floor),
      list_others_(std::move(others)),
      unwrap_(std::move(unwrap)),
      unmap_(std::move(unmap)),
      map_(std::move(map)) {}

Arguments::~Arguments() {
  for (Adopted& adopted : adopted_) release(adopted);
}

void Arguments::add(const Tensor& outer, Tensor inner) {
  outers_.push_back(outer);
  inners_.push_back(std::move(inner));
  is_written_.push_back(false);
}

TensorImpl* Arguments::inner_base(std::size_t i) const {
  if (inners_[i].is_same(outers_[i])) return nullptr;
  return const_cast<TensorImpl*>(own_impl(inners_[i])->first_base());
}

std::optional<std::size_t> Arguments::find(const TensorImpl& base) const {
  for (std::size_t i = 0; i < inners_.size() && base.scope.get() == &scope_; ++i) {
    if (inner_base(i) == &base) return i;
  }
  return std::nullopt;
}

bool Arguments::is_outside(const TensorImpl& base) const {
  const auto is_it = [&](const Adopted& adopted) { return &adopted.base->root() == &base; };
  return !base.scope || base.scope->level() < scope_.level() ||
         std::any_of(adopted_.begin(), adopted_.end(), is_it);
}

// A compiled function is traced as if no transform were running.
bool Arguments::is_running() const {
  const Interpreter* at = thread_state().transform;
  while (at && at != &scope_) at = at->parent;
  return at != nullptr;
}

const Tensors& Arguments::others() {
  if (!others_) {
    others_ = list_others_ ? list_others_() : Tensors();
    std::erase_if(*others_, [](const Tensor& tensor) { return !tensor.defined(); });
  }
  return *others_;
}

bool Arguments::is_other(const TensorImpl& base) {
  return std::any_of(others().begin(), others().end(),
                     [&](const Tensor& other) { return &other._impl()->root() == &base; });
}

void Arguments::adopt(TensorImpl& base) {
  if (base.is_functional() && base.scope->level() >= scope_.level()) return;
  adopted_.push_back({Ref<TensorImpl>::share(&base), base.value, base.scope, base.shares_storage,
                      base.generation});
  base.scope = Ref<Interpreter>::share(&scope_);
  base.shares_storage = false;
}

void Arguments::release(Adopted& adopted) {
  // After `t_()` the old shape is in a hidden base, and after `x.data = y` it is nowhere.
  TensorImpl& base = adopted.base->root();
  if (adopted.base->generation == adopted.generation + (adopted.base->base ? 1 : 0))
    base.replace(adopted.value);
  base.scope = adopted.base->scope = adopted.scope;
  base.shares_storage = adopted.shares_storage;
}

void Arguments::before_write_from_inside(TensorImpl& base, int64_t level) {
  // One tensor cannot hold a value for each example.
  if (level / 4 == scope_.level() / 4 && !map_ && is_running() && is_other(base)) adopt(base);
}

Value Arguments::place_of(TensorImpl& tensor) const {
  const Value& value = tensor.current();
  for (const Adopted& adopted : adopted_) {
    if (&adopted.base->root() == &tensor.root())
      return derive_view(tensor.view.get(), adopted.value);
  }
  return value;
}

Value Arguments::as_outside(const Value& value, std::size_t i) const {
  return unmap_ ? unmap_(value, i) : value;
}

Value Arguments::for_caller(std::size_t i) const {
  const Value& value = inner_base(i)->value;
  return unmap_ ? unmap_(value, i) : unwrap_(value);
}

void Arguments::pass_outwards(std::size_t i, void (Arguments::*action)(std::size_t)) {
  const TensorImpl* root = &outers_[i]._impl()->root();
  for (WriteObserver* at = outer; at; at = at->outer) {
    auto& transform = static_cast<Arguments&>(*at);
    for (std::size_t j = 0; j < transform.inners_.size(); ++j) {
      if (transform.inner_base(j) == root) return (transform.*action)(j);
    }
  }
}

void Arguments::show_to_caller(std::size_t i) {
  TensorImpl& caller = *outers_[i]._impl();
  TensorImpl& root = caller.root();
  // An inner transform that has adopted the base will write to it again when it ends.
  if (!is_running() || is_other(root) ||
      without_closed_wrappers(inner_base(i)->value).level() > scope_.level() + 3) {
    return;
  }
  const ScopedValue recording(thread_state().recording_floor, recording_floor_);
  adopt(root);
  root.replace(replace_view(caller.view.get(), root.value, for_caller(i)));
  pass_outwards(i, &Arguments::show_to_caller);
}

void Arguments::hide_from_caller(std::size_t i) {
  TensorImpl& caller = *outers_[i]._impl();
  for (const Adopted& adopted : adopted_) {
    if (adopted.base.get() != &caller || caller.base || is_other(caller)) continue;
    caller.replace(adopted.value);
    return pass_outwards(i, &Arguments::hide_from_caller);
  }
}

bool Arguments::writes_in_place(const TensorImpl& base, const Value& source) {
  in_place_ = nullptr;
  if (const std::optional<std::size_t> i = find(base); i && is_written_[*i]) hide_from_caller(*i);
  // An inner tape may have saved the present elements.
  if (!map_ || thread_state().transform != &scope_ || scope_.inner_tape) return false;
  const std::optional<std::size_t> i = find(base);
  if (!i || is_written_.contains(true) || !adopted_.empty()) return false;
  TensorImpl& caller = *outers_[*i]._impl();
  if (caller.root().is_functional() || caller.is_gathered() ||
      carries_derivative(caller.root().value) || carries_derivative(base.value) ||
      carries_derivative(source) || without_closed_wrappers(source).level() > scope_.level()) {
    return false;
  }
  in_place_ = &base;
  return true;
}

void Arguments::after_write(TensorImpl& target) {
  if (!is_running()) return;
  TensorImpl& base = target.root();
  if (const std::optional<std::size_t> i = find(base)) {
    if (std::exchange(in_place_, nullptr) == &base && thread_state().transform == &scope_) {
      const Value elements = unmap_(base.value, *i);
      const Value memory = value_of(outers_[*i]);
      base.replace(map_(memory, *i));
      if (!elements.is_plain() || !elements.is_same_view(memory))
        assign(outers_[*i], elements, transform_);
      return;
    }
    is_written_[*i] = true;
    copy_to_relatives({target, i, place_of(*outers_[*i]._impl())});
    return show_to_caller(*i);
  }
  if (!is_outside(base)) return;
  for (Adopted& adopted : adopted_) adopted.is_written |= &adopted.base->root() == &base;
  copy_to_relatives({target, std::nullopt, place_of(base)});
}

void Arguments::copy_to_relatives(const Written& written) {
  TensorImpl& base = written.target.root();
  const bool is_silent = thread_state().recording_floor == kNoLevel;
  const ScopedValue recording(thread_state().recording_floor, recording_floor_);
  // An inner transform that has adopted the base will write to it again when it ends.
  if (without_closed_wrappers(base.value).level() > scope_.level() + 3) return;
  const auto overlay = [&](const Value& target, const Value& place) {
    const auto outside = [&](const Value& value) {
      return written.argument ? as_outside(value, *written.argument) : value;
    };
    return overlaid(target, place, outside(base.value), written.place,
                    outside(mask_of(written.target)), transform_);
  };
  for (std::size_t i = 0; i < inners_.size(); ++i) {
    TensorImpl* inner = inner_base(i);
    if (!inner || inner == &base || find(*inner) != i) continue;
    const Value place = place_of(*outers_[i]._impl());
    if (!may_overlap(written.place, place)) continue;
    if (!written.argument) {
      if (!written.target.is_gathered() && !may_overlap(place_of(written.target), place)) continue;
      // An argument that is still on that memory has the new elements already.
      const bool has_elements =
          inner->value.innermost().storage() == base.value.innermost().storage();
      if (has_elements && (is_silent || !carries_derivative(base.value))) continue;
      if (is_written_[i] && !is_other(base)) {
        fail(transform_, "the function wrote both to an argument and to a tensor from outside on ",
             "the same memory. Pass that tensor as an argument too");
      }
    }
    const Value next = overlay(as_outside(inner->value, i), place);
    replace_in_layout(*inner, map_ ? map_(next, i) : next);
  }
  const auto is_adopted = [&](const Adopted& adopted) { return &adopted.base->root() == &base; };
  if (!written.argument && std::none_of(adopted_.begin(), adopted_.end(), is_adopted)) return;
  SmallVector<TensorImpl*, 4> relatives{&base};
  for (const Tensor& other : others()) {
    TensorImpl* root = &other._impl()->root();
    if (relatives.contains(root) || !may_overlap(written.place, place_of(*other._impl()))) continue;
    relatives.push_back(root);
    adopt(*root);
    const bool is_detached = std::any_of(
        adopted_.begin(), adopted_.end(),
        [&](const Adopted& each) { return each.base.get() == root && each.shares_storage; });
    const Value next = overlay(root->value, place_of(*root));
    replace_in_layout(*root, is_detached ? prim::stop_gradient(next) : next);
  }
}

Writes Arguments::take_writes() {
  Writes writes;
  for (Adopted& adopted : adopted_) {
    TensorImpl& base = adopted.base->root();
    if (adopted.is_written) writes.add(Tensor(Ref<TensorImpl>::share(&base)), unwrap(base.value));
  }
  for (std::size_t i = 0; i < inners_.size(); ++i) {
    if (is_written_[i] && inner_base(i)) writes.add(outers_[i], for_caller(i));
  }
  for (Adopted& adopted : std::exchange(adopted_, {})) release(adopted);
  return writes;
}

}  // namespace taper::detail::flat
