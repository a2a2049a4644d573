#include "backends/cpu/native/ssa.h"

#include <algorithm>
#include <bit>

namespace taper::detail::cpu::native {
namespace {

using enum Code;

uint64_t mixed(uint64_t hash, uint64_t more) {
  return (hash ^ more) * 0x100000001b3U + (hash >> 31);
}

template <class T>
int position_in(std::vector<T>& list, const T& item) {
  const auto found = std::find(list.rbegin(), list.rend(), item);
  if (found != list.rend()) return static_cast<int>(list.rend() - found) - 1;
  list.push_back(item);
  return static_cast<int>(list.size()) - 1;
}

// Whether its result is infinite or NaN whenever this operand is.
bool spreads_nonfinite(const Node& node, int operand) {
  return (node.code >= kNeg && node.code <= kMulAdd && (node.code != kDiv || operand == 0));
}

}  // namespace

void NumberTable::grow() {
  const std::vector<Entry> old =
      std::exchange(entries_, std::vector<Entry>(std::max<std::size_t>(4 * entries_.size(), 64)));
  for (const Entry& entry : old) {
    if (entry.number < 0) continue;
    std::size_t i = entry.hash;
    while (entries_[i & (entries_.size() - 1)].number >= 0) ++i;
    entries_[i & (entries_.size() - 1)] = entry;
  }
}

int SsaBuilder::add(const Node& node) {
  uint64_t hash = mixed(static_cast<uint64_t>(node.code) << 40, node.number);
  for (const int each : {node.stream, node.operands[0], node.operands[1], node.operands[2]})
    hash = mixed(hash, static_cast<uint32_t>(each));
  int& id = known_.find(hash, [&](int other) { return program_.nodes[other] == node; });
  if (id < 0) {
    id = static_cast<int>(program_.nodes.size());
    program_.nodes.push_back(node);
  }
  return id;
}

int SsaBuilder::number(Lane lane, double value) {
  if (!is_float(lane)) return bits(lane, static_cast<int64_t>(value));
  return bits(lane, is_wide(lane) ? std::bit_cast<int64_t>(value)
                                  : std::bit_cast<int32_t>(static_cast<float>(value)));
}

int SsaBuilder::opaque(int constant) {
  Node node = (*this)[constant];
  node.width = 1;
  return add(node);
}

std::optional<double> SsaBuilder::value_of(int id) const {
  const Node& node = (*this)[id];
  if (node.code != kConstant || !is_float(node.lane)) return std::nullopt;
  return is_wide(node.lane) ? std::bit_cast<double>(node.number)
                            : std::bit_cast<float>(static_cast<int32_t>(node.number));
}

bool SsaBuilder::is_number(int id, double value) const {
  return (*this)[id].code == kConstant && value_of(id) == value &&
         (value != 0 || (ignores_zero_signs_ && (*this)[id].width == 0));
}

int SsaBuilder::unary(Code code, Lane lane, int a, int64_t number) {
  const Node& node = (*this)[a];
  if (code == kNeg && node.code == kNeg) return node.operands[0];
  if (const std::optional<double> value = value_of(a); value && (code == kNeg || code == kConvert))
    return this->number(lane, code == kNeg ? -*value : *value);
  if (code == kConvert && node.code == kConstant && !is_float(lane))
    return bits(lane, is_wide(lane) ? node.number : static_cast<int32_t>(node.number));
  return add({code, lane, 0, -1, {a, -1, -1}, number});
}

int SsaBuilder::simplified(Code code, int a, int b) {
  const Lane lane = (*this)[a].lane;
  const auto negative = [&](int x) { return unary(kNeg, lane, x); };
  const auto is_negated = [&](int x) { return (*this)[x].code == kNeg; };
  const auto inner = [&](int x) { return (*this)[x].operands[0]; };
  // Rounding these twice, to float64 and then to float32, is the same as rounding once.
  if (const auto x = value_of(a), y = value_of(b); x && y)
    return number(lane, code == kAdd
                            ? *x + *y
                            : (code == kSub ? *x - *y : (code == kMul ? *x * *y : *x / *y)));
  if (code == kAdd || code == kSub) {
    if (is_number(b, 0)) return a;
    if (is_number(a, 0)) return code == kAdd ? b : negative(b);
    if (is_negated(b)) return binary(code == kAdd ? kSub : kAdd, a, inner(b));
    return code == kAdd && is_negated(a) ? binary(kSub, b, inner(a)) : -1;
  }
  if (code == kMul && value_of(a)) std::swap(a, b);
  if (is_number(b, 1) || is_number(b, -1)) return is_number(b, 1) ? a : negative(a);
  if (may_assume_ && is_number(code == kMul ? b : a, 0)) {
    assumed_.push_back(code == kMul ? a : binary(kDiv, number(lane, 1), b));
    return number(lane, 0);
  }
  if (is_negated(a)) return negative(binary(code, inner(a), b));
  return is_negated(b) ? negative(binary(code, a, inner(b))) : -1;
}

int SsaBuilder::binary(Code code, int a, int b) {
  Lane lane = (*this)[a].lane;
  if (is_float(lane) && code >= kAdd && code <= kDiv) {
    if (const int simpler = simplified(code, a, b); simpler >= 0) return simpler;
  }
  if ((code == kAdd || code == kMul) && a < b) std::swap(a, b);
  if (code >= kEq && code <= kLe) lane = is_wide(lane) ? Lane::kI64 : Lane::kI32;
  return add({code, lane, 0, -1, {a, b, -1}});
}

int SsaBuilder::multiply_add(int a, int b, int c) {
  const auto is_plain = [&](int x) {
    return !is_number(x, 0) && !is_number(x, 1) && !is_number(x, -1);
  };
  if (!is_plain(a) || !is_plain(b) || is_number(c, 0)) return binary(kAdd, binary(kMul, a, b), c);
  return add({kMulAdd, (*this)[a].lane, 0, -1, {a, b, c}});
}

int SsaBuilder::resized(int integer, bool wide) {
  if (is_wide((*this)[integer].lane) == wide) return integer;
  return unary(kConvert, wide ? Lane::kI64 : Lane::kI32, integer);
}

int SsaBuilder::select(int condition, int a, int b) {
  if (a == b) return a;
  if ((*this)[condition].code == kConstant) return (*this)[condition].number != 0 ? a : b;
  const Lane lane = (*this)[a].lane;
  return add({kSelect, lane, 0, -1, {resized(condition, is_wide(lane)), a, b}});
}

int SsaBuilder::stream(const Stream& stream) { return position_in(program_.streams, stream); }

SsaBuilder::Cell& SsaBuilder::cell(int stream, int64_t at) {
  int& id = known_cells_.find(mixed(mixed(1, stream), at), [&](int other) {
    return cells_[other].stream == stream && cells_[other].at == at;
  });
  if (id < 0) {
    id = static_cast<int>(cells_.size());
    cells_.push_back({stream, at, 0});
  }
  return cells_[id];
}

int SsaBuilder::load(int stream, int64_t at, Lane lane, int width) {
  Cell& memory = cell(stream, at);
  if (memory.stored >= 0) return memory.stored;
  return memory.loaded = add({kLoad, lane, static_cast<uint8_t>(width), stream, {-1, -1, -1}, at});
}

void SsaBuilder::store(int stream, int64_t at, int value, int width) {
  Cell& memory = cell(stream, at);
  memory.stored = value;
  memory.width = width;
}

int SsaBuilder::offset(int index, int earlier, int64_t size, int64_t stride, bool wraps) {
  const Node& source = (*this)[index];
  const bool is_in_memory = source.code == kLoad;
  const Indexing indexing{size, stride, wraps, is_in_memory ? source.stream : -1,
                          is_in_memory ? source.number : 0};
  effects_.push_back(add({kOffset,
                          Lane::kI32,
                          0,
                          -1,
                          {is_in_memory ? -1 : index, earlier, -1},
                          position_in(program_.indexings, indexing)}));
  return effects_.back();
}

void SsaBuilder::scatter(int stream, int64_t at, int offset, int value) {
  effects_.push_back(static_cast<int>(size()));
  program_.nodes.push_back({kScatter, (*this)[value].lane, 0, stream, {offset, value, -1}, at});
}

// An assumption about a value goes without saying if one is made about a sum or product of it.
std::vector<bool> SsaBuilder::needed_assumptions() const {
  std::vector<bool> is_needed(size()), is_implied(size());
  for (const int id : assumed_) is_needed[id] = true;
  for (std::size_t id = size(); id-- > 0;) {
    const Node& node = program_.nodes[id];
    for (int k = 0; k < 3 && (is_needed[id] || is_implied[id]); ++k) {
      if (node.operands[k] >= 0 && spreads_nonfinite(node, k)) is_implied[node.operands[k]] = true;
    }
    is_needed[id] = is_needed[id] && !is_implied[id];
  }
  return is_needed;
}

Program SsaBuilder::finish() {
  std::vector<Node>& nodes = program_.nodes;
  const std::vector<bool> is_assumed = needed_assumptions();
  std::vector<bool> is_done(nodes.size());
  std::vector<int> waiting;
  const auto append = [&](const Node& node) {
    program_.order.push_back(static_cast<int>(nodes.size()));
    nodes.push_back(node);
  };
  // Depth first, without recursion: a chain may be very long.
  const auto visit = [&](int root) {
    for (waiting.push_back(root); !waiting.empty();) {
      const int id = waiting.back();
      const int* const operands = nodes[id].operands;
      const int* next =
          std::find_if(operands, operands + 3, [&](int x) { return x >= 0 && !is_done[x]; });
      if (!is_done[id] && next != operands + 3) {
        waiting.push_back(*next);
        continue;
      }
      waiting.pop_back();
      if (is_done[id]) continue;
      is_done[id] = true;
      if (nodes[id].code > kLoad) program_.order.push_back(id);
      if (is_assumed[id]) append({kAssume, nodes[id].lane, 0, -1, {id, -1, -1}});
    }
  };
  // What will be overwritten is read first, and so are indices, for the same reason.
  for (const Cell& memory : cells_) {
    if (memory.loaded < 0 || memory.stored < 0) continue;
    program_.order.push_back(memory.loaded);
    visit(memory.loaded);
  }
  for (const int id : effects_) visit(id);
  for (const Cell& memory : cells_) {
    if (memory.stored < 0) continue;
    visit(memory.stored);
    append({kStore,
            nodes[memory.stored].lane,
            static_cast<uint8_t>(memory.width),
            memory.stream,
            {memory.stored, -1, -1},
            memory.at});
  }
  for (const int id : assumed_) {
    if (is_assumed[id]) visit(id);
  }
  program_.has_assumptions = !assumed_.empty();
  return std::move(program_);
}

}  // namespace taper::detail::cpu::native
