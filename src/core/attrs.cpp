#include "core/attrs.h"

#include <bit>
#include <string_view>

#include "core/symbolic.h"

namespace taper::detail {
namespace {

template <class Function>
class SizeVisitor : public FieldVisitor {
 public:
  explicit SizeVisitor(Function function) : function_(std::move(function)) {}
  virtual ~SizeVisitor() = default;

  using FieldVisitor::operator();
  void operator()(const char*, Size& size) final {
    if (size.is_symbolic()) function_(size);
  }
  void operator()(const char* name, Shape& sizes) final {
    for (Size& size : sizes) (*this)(name, size);
  }
  void operator()(const char*, Device& field) final { device = &field; }

  Device* device = nullptr;

 private:
  Function function_;
};

class Printer final : public FieldVisitor {
 public:
  void operator()(const char* name, bool& is_set) override { add(is_set ? name : ""); }
  void operator()(const char* name, int64_t& number) override { add(name, number); }
  void operator()(const char* name, double& number) override { add(name, number); }
  void operator()(const char* name, Scalar& number) override { add(name, number); }
  void operator()(const char* name, Ints& numbers) override { add(name, numbers); }
  void operator()(const char* name, Size& size) override { add(name, size); }
  void operator()(const char* name, Shape& sizes) override {
    if (std::string_view(name) != "shape") add(name, sizes);
  }
  using FieldVisitor::operator();
  void flags(int& bits, Names names) override {
    for (std::size_t i = 0; i < names.size(); ++i) add((bits >> i & 1) != 0 ? names[i] : "");
  }

  std::string line;

 private:
  void choose(const char* name, int& number, Names names) override { add(name, names[number]); }
  void add(const char* name, Piece value) { add(text(name, "=", value)); }
  void add(const std::string& part) { line += line.empty() || part.empty() ? part : ", " + part; }
};

class Encoder final : public FieldVisitor {
 public:
  Encoder(std::vector<Size>& symbols, CacheKey& code) : symbols_(symbols), code_(code) {}

  void operator()(const char*, bool& is_set) override { code_.push_back(is_set); }
  void operator()(const char*, int64_t& number) override { code_.push_back(number); }
  void operator()(const char*, double& number) override { add_bits(number); }
  void operator()(const char*, Scalar& number) override {
    code_.append(Ints{static_cast<int>(number.dtype()), number.to_int()});
    add_bits(number.to_double());
    add_bits(number.imag());
  }
  void operator()(const char*, Ints& numbers) override { add_list(numbers); }
  void operator()(const char*, Size& size) override { encode_size(size, symbols_, code_); }
  void operator()(const char*, Shape& sizes) override {
    code_.push_back(sizes.ssize());
    for (const Size& size : sizes) encode_size(size, symbols_, code_);
  }
  void operator()(const char*, AffineTerms& terms) override {
    code_.push_back(terms.ssize());
    for (const AffineTerm& term : terms)
      code_.append(Ints{term.view_axis, term.base_axis, term.step});
  }
  void operator()(const char*, DType& dtype) override { code_.push_back(static_cast<int>(dtype)); }
  void operator()(const char*, std::string& letters) override { add_list(letters); }
  using FieldVisitor::operator();
  void object(const char*, const Payload& payload) override {
    code_.push_back(reinterpret_cast<intptr_t>(&payload));
  }
  void flags(int& bits, Names) override { code_.push_back(bits); }

 private:
  void choose(const char*, int& number, Names) override { code_.push_back(number); }
  void add_bits(double number) { code_.push_back(std::bit_cast<int64_t>(number)); }
  template <class List>
  void add_list(const List& list) {
    code_.push_back(std::ssize(list));
    code_.append(list);
  }

  std::vector<Size>& symbols_;
  CacheKey& code_;
};

}  // namespace

constinit const Attrs kNoAttrs;

Attrs::Attrs(Summarised, Ref<Payload> payload) {
  SizeVisitor visitor([&](const Size&) { payload->is_symbolic_ = true; });
  payload->visit(visitor);
  if (visitor.device) payload->device_ = *visitor.device;
  payload_ = std::move(payload);
}

Attrs Attrs::on_device(Device target) const {
  if (device() == target) return *this;
  Ref<Payload> copy = payload_->copy();
  SizeVisitor visitor([](const Size&) {});
  copy->visit(visitor);
  *visitor.device = target;
  return {Summarised(), std::move(copy)};
}

void Attrs::for_each_symbolic_size(const std::function<void(const Size&)>& visit) const {
  SizeVisitor visitor(std::cref(visit));
  if (is_symbolic()) payload_->visit(visitor);
}

Attrs Attrs::map_symbolic_sizes(const std::function<Size(const Size&)>& function) const {
  if (!is_symbolic()) return *this;
  Ref<Payload> copy = payload_->copy();
  SizeVisitor visitor([&](Size& size) { size = function(size); });
  copy->visit(visitor);
  return {Summarised(), std::move(copy)};
}

void Attrs::encode(std::vector<Size>& symbols, CacheKey& code) const {
  code.push_back(static_cast<bool>(payload_));
  Encoder encoder(symbols, code);
  if (payload_ && !payload_->visit(encoder)) encoder.object("", *payload_);
}

std::string Attrs::describe_fields(const Payload& payload) {
  Printer printer;
  payload.visit(printer);
  return std::move(printer.line);
}

void Attrs::refuse(const std::type_info& wanted) const {
  fail("bind", "a primitive needs attributes of type ", wanted.name(), ", got '", describe(), "'");
}

bool known_equal(const Attrs& a, const Attrs& b) {
  std::vector<Size> symbols;
  CacheKey first, second;
  a.encode(symbols, first);
  b.encode(symbols, second);
  return first == second && a.device() == b.device();
}

}  // namespace taper::detail
