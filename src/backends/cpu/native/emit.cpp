// One pass over a program gives its code. A value is in a register, in a slot of the spill area, or
// at home: a constant in their table, and a load in its stream.
//
//   rbx  the spill area     rbp  the streams' pointers     r14  the constants     r15  vectors left
//   rax, rcx, rdx  spare    the rest  the pointers of the streams that are used most
#include "backends/cpu/native/emit.h"

#include <algorithm>

#ifdef __x86_64__
#include <memory>
#include <numeric>
#include <unordered_map>

#include "backends/cpu/native/assembler.h"
#include "backends/cpu/native/registers.h"
#endif

namespace taper::detail::cpu::native {

int lane_count(const Program& program) {
  const auto is_wide_value = [&](int id) { return id >= 0 && is_wide(program.nodes[id].lane); };
  const bool has_wide = std::ranges::any_of(program.order, [&](int id) {
    return is_wide_value(id) || std::ranges::any_of(program.nodes[id].operands, is_wide_value);
  });
  return has_wide ? 4 : 8;
}

#ifdef __x86_64__
namespace {

using enum Code;
using Xbyak::Reg64;
using Xbyak::RegExp;

constexpr int kPointerRegisters[] = {12, 13, 6, 7, 8, 9, 10, 11};
// The first of those outlast a call.
constexpr int kCalleeSaved = 2;

class Emitter : Assembler {
 public:
  Emitter(const Program& program, int lanes, const Ints& strides, uint8_t* buffer, std::size_t size)
      : Assembler(lanes, buffer, size),
        program_(program),
        strides_(strides),
        registers_(program),
        slots_(program.nodes.size(), -1),
        is_at_home_(program.nodes.size(), true),
        pinned_(program.streams.size(), -1) {
    for (const int id : program.order) is_at_home_[id] = false;
    pin_streams();
  }

  MachineCode run() {
    const uint8_t* const leave = emit_exits();
    code_.entry = getSize();
    for (const Reg64& saved : {rbx, rbp, r12, r13, r14, r15, rdi}) push(saved);
    mov(rbp, ptr[rdi + offsetof(Arguments, pointers)]);
    mov(rbx, ptr[rdi + offsetof(Arguments, spill)]);
    mov(r14, ptr[rdi + offsetof(Arguments, constants)]);
    load_pinned(0);
    const bool loops = std::ranges::any_of(
        program_.streams, [](const Stream& each) { return !each.strides.empty(); });
    const uint8_t* const row = getCurr();
    if (loops) mov(rax, ptr[rsp]), mov(r15, ptr[rax + offsetof(Arguments, count)]);
    const uint8_t* const point = getCurr();
    for (const int id : program_.order) emit_node(id);
    if (loops) emit_loops(point, row);
    xor_(eax, eax);
    jmp(leave, T_NEAR);
    code_.bytes.assign(getCode(), getCurr());
    return std::move(code_);
  }

 private:
  const Node& node(int id) const { return program_.nodes[id]; }
  Xmm reg_for(int reg, int id) const { return sized(reg, node(id).lane); }

  const uint8_t* emit_exits() {
    const uint8_t* const leave = getCurr();
    vzeroupper();
    for (const Reg64& saved : {rdi, r15, r14, r13, r12, rbp, rbx}) pop(saved);
    ret();
    for (const Outcome outcome : {kBadIndex, kNotFinite}) {
      exits_[outcome] = getCurr();
      mov(eax, outcome);
      jmp(leave, T_NEAR);
    }
    return leave;
  }

  void emit_loops(const uint8_t* point, const uint8_t* row) {
    const auto move = [&](std::size_t stream, const auto& bytes) {
      const Xbyak::Address in_table = qword[rbp + 8 * stream];
      if (pinned_[stream] < 0) return add(in_table, bytes);
      add(pointer_register(stream), bytes);
      if (has_calls_) mov(in_table, pointer_register(stream));
    };
    for (std::size_t stream = 0; stream < strides_.size(); ++stream) {
      if (strides_[stream] != 0) move(stream, static_cast<uint32_t>(strides_[stream] * lanes));
    }
    dec(r15);
    jnz(point);
    mov(rdx, ptr[rsp]);
    mov(rcx, ptr[rdx + offsetof(Arguments, row_gaps)]);
    for (std::size_t stream = 0; stream < strides_.size(); ++stream)
      mov(rax, ptr[rcx + 8 * stream]), move(stream, rax);
    dec(qword[rdx + offsetof(Arguments, rows)]);
    jnz(row);
  }

  // Streams.

  void pin_streams() {
    std::vector<int> uses(pinned_.size()), streams(pinned_.size());
    for (const Node& each : program_.nodes) {
      if (each.stream >= 0) ++uses[each.stream];
      has_calls_ = has_calls_ || each.code >= kCall;
    }
    std::iota(streams.begin(), streams.end(), 0);
    std::ranges::stable_sort(streams, [&](int a, int b) { return uses[a] > uses[b]; });
    for (std::size_t i = 0; i < std::min(streams.size(), std::size(kPointerRegisters)); ++i)
      pinned_[streams[i]] = static_cast<int>(i);
  }
  Reg64 pointer_register(std::size_t stream) const {
    return Reg64(kPointerRegisters[pinned_[stream]]);
  }
  void load_pinned(int first) {
    for (std::size_t stream = 0; stream < pinned_.size(); ++stream) {
      if (pinned_[stream] >= first) mov(pointer_register(stream), ptr[rbp + 8 * stream]);
    }
    in_rax_ = -1;
  }
  RegExp address(int stream, int64_t at, int lane) {
    if (pinned_[stream] < 0 && std::exchange(in_rax_, stream) != stream)
      mov(rax, ptr[rbp + 8 * stream]);
    return (pinned_[stream] < 0 ? rax : pointer_register(stream)) +
           static_cast<std::size_t>(at + lane * strides_[stream]);
  }
  RegExp indexed_address(const Node& access, int lane) {
    mov(rcx, ptr[rbx + slots_[access.operands[0]] + 8 * lane]);
    return address(access.stream, access.number, lane) + rcx;
  }

  // Where values are.

  int new_slot(int64_t bytes = 0) {
    if (bytes == 0 && !free_slots_.empty()) {
      const int slot = free_slots_.back();
      free_slots_.pop_back();
      return slot;
    }
    return static_cast<int>(std::exchange(
        code_.spill_bytes, code_.spill_bytes + std::max<int64_t>(bytes, slot_bytes())));
  }
  int slot_bytes() const { return lanes == 1 ? 16 : 32; }

  RegExp constant(Lane lane, int64_t bits) {
    const int64_t word =
        is_wide(lane) ? bits : static_cast<int64_t>(static_cast<uint32_t>(bits) * 0x100000001U);
    int& place =
        known_constants_.find(word, [&](int other) { return code_.constants[other] == word; });
    if (place < 0) {
      place = static_cast<int>(code_.constants.size());
      code_.constants.insert(code_.constants.end(), slot_bytes() / 8, word);
    }
    return r14 + 8 * place;
  }

  // Whether reading it from home is as cheap as from a slot.
  bool is_near_home(int id) const {
    if (!is_at_home_[id] || node(id).code == kConstant) return is_at_home_[id];
    const int64_t stride = strides_[node(id).stream];
    return node(id).width >= 4 && (lanes == 1 || stride == 0 || stride == node(id).width);
  }

  void keep_in_slot(int id) {
    if (slots_[id] >= 0) return;
    slots_[id] = new_slot();
    vmovups(ptr[rbx + slots_[id]], reg_for(registers_.register_of(id), id));
  }
  void evict(int id) {
    if (!is_near_home(id)) keep_in_slot(id);
    registers_.vacate(id);
  }
  int free_register() {
    const int reg = registers_.choose(locked_);
    if (const int holder = registers_.holder_of(reg); holder >= 0) evict(holder);
    return reg;
  }

  void fetch(const Xmm& to, int id) {
    const Node& value = node(id);
    if (const int reg = registers_.register_of(id); reg >= 0) return vmovaps(to, reg_for(reg, id));
    if (slots_[id] >= 0) return vmovups(to, ptr[rbx + slots_[id]]);
    if (value.code == kConstant) return vmovups(to, ptr[constant(value.lane, value.number)]);
    load(to, value.width, strides_[value.stream],
         [&](int lane) { return address(value.stream, value.number, lane); });
  }

  Xmm in_register(int id) {
    if (registers_.register_of(id) < 0) {
      const int reg = free_register();
      fetch(reg_for(reg, id), id);
      registers_.assign(id, reg);
    }
    locked_ |= 1U << registers_.register_of(id);
    return reg_for(registers_.register_of(id), id);
  }

  // Whether an instruction can read it where it lies.
  bool is_in_memory(int id, bool reads_exactly) const {
    if (registers_.register_of(id) >= 0) return false;
    if (slots_[id] >= 0 || node(id).code == kConstant) return true;
    return reads_exactly && is_near_home(id) && (lanes == 1 || strides_[node(id).stream] != 0);
  }
  RegExp memory_of(int id) {
    if (slots_[id] >= 0) return rbx + slots_[id];
    const Node& value = node(id);
    return value.code == kConstant ? constant(value.lane, value.number)
                                   : address(value.stream, value.number, 0);
  }
  RegExp in_slot(int id) {
    if (slots_[id] < 0 && node(id).code != kConstant) in_register(id), keep_in_slot(id);
    return memory_of(id);
  }

  // The result's register, which may be that of an operand that has no further use.
  Xmm result_of(int id, int preferred = -1) {
    pass_uses(id);
    for (int reg = 0; reg < Registers::kCount; ++reg) {
      if (registers_.holder_of(reg) < 0) locked_ &= ~(1U << reg);
    }
    const int reg = preferred >= 0 ? preferred : free_register();
    registers_.assign(id, reg);
    return reg_for(reg, id);
  }
  void pass_uses(int id) {
    for (const int operand : node(id).operands) {
      if (operand >= 0) registers_.pass_use(operand);
    }
  }

  // Nodes.

  void emit_node(int id) {
    const Node& now = node(id);
    const int a = now.operands[0];
    locked_ = 0;
    if (now.code == kLoad) {
      fetch(reg_for(free_register(), id), id);
      result_of(id);
    } else if (now.code == kStore) {
      store(in_register(a), now.width, strides_[now.stream],
            [&](int lane) { return address(now.stream, now.number, lane); });
      pass_uses(id);
    } else if (now.code == kGather) {
      load(result_of(id), now.width, std::nullopt,
           [&](int lane) { return indexed_address(now, lane); });
    } else if (now.code == kOffset || now.code == kScatter || now.code == kAssume) {
      now.code == kOffset ? emit_offset(id)
                          : (now.code == kScatter ? emit_scatter(now) : emit_assumption(a));
      pass_uses(id);
    } else if (now.code >= kCall) {
      emit_call(id);
    } else if (now.code == kSecond) {
      slots_[id] = second_slots_.at(a);
      pass_uses(id);
    } else if (now.code == kNeg) {
      const Xmm x = in_register(a);
      vxorps(result_of(id), x, ptr[constant(now.lane, is_wide(now.lane) ? INT64_MIN : INT32_MIN)]);
    } else if (now.code == kSelect) {
      const Xmm mask = in_register(a), x = in_register(now.operands[1]),
                y = in_register(now.operands[2]);
      const Xmm to = result_of(id);
      is_wide(now.lane) ? vblendvpd(to, y, x, mask) : vblendvps(to, y, x, mask);
    } else if (now.operands[1] >= 0) {
      emit_binary(id);
    } else {
      const Xmm x = in_register(a);
      unary(now, node(a).lane, result_of(id), x);
    }
    if (registers_.uses_left(id) == 0) registers_.vacate(id);
    for (const int operand : now.operands) {
      if (operand < 0 || registers_.uses_left(operand) > 0 || slots_[operand] < 0) continue;
      if (node(operand).code != kOffset) free_slots_.push_back(std::exchange(slots_[operand], -1));
    }
  }

  void emit_binary(int id) {
    const Node& now = node(id);
    int a = now.operands[0], b = now.operands[1];
    const Lane lane = node(a).lane;
    const bool exactly = reads_exactly(now.code, lane);
    const bool commutes = now.code == kAdd || now.code == kMul || now.code == kMulAdd;
    if (commutes ? is_in_memory(a, exactly) : now.code == kLt && !is_float(lane)) std::swap(a, b);
    const Xmm x = in_register(a);
    const bool reads_memory = is_in_memory(b, exactly);
    const Xmm y = reads_memory ? x : in_register(b);
    int sum = -1;
    if (const int c = now.operands[2]; c >= 0) {
      sum = registers_.uses_left(c) == 1 ? registers_.register_of(c) : -1;
      if (sum < 0) sum = free_register(), fetch(reg_for(sum, id), c);
    }
    const Xmm to = result_of(id, sum);
    reads_memory ? binary(now.code, lane, to, x, ptr[memory_of(b)])
                 : binary(now.code, lane, to, x, y);
  }

  void emit_assumption(int id) {
    const Xmm x = in_register(id), difference = reg_for(kSecondSpare, id);
    binary(kSub, node(id).lane, difference, x, x);
    if (lanes > 1) return vptest(difference, difference), jnz(exits_[kNotFinite]);
    is_wide(node(id).lane) ? vucomisd(difference, difference) : vucomiss(difference, difference);
    jp(exits_[kNotFinite]);
  }

  void emit_offset(int id) {
    const Indexing& indexing = program_.indexings[node(id).number];
    const auto [index, earlier, unused] = node(id).operands;
    const RegExp indices = index < 0 ? RegExp() : in_slot(index);
    slots_[id] = new_slot(8 * lanes);
    for (int lane = 0; lane < lanes; ++lane) {
      mov(rcx, ptr[index < 0 ? address(indexing.stream, indexing.at, lane) : indices + 8 * lane]);
      if (indexing.wraps) {
        mov(rdx, indexing.size);
        add(rdx, rcx);
        test(rcx, rcx);
        cmovs(rcx, rdx);
      }
      mov(rdx, indexing.size);
      cmp(rcx, rdx);
      jae(exits_[kBadIndex]);
      mov(rdx, indexing.stride);
      imul(rcx, rdx);
      if (earlier >= 0) add(rcx, ptr[rbx + slots_[earlier] + 8 * lane]);
      mov(ptr[rbx + slots_[id] + 8 * lane], rcx);
    }
  }

  // Lane by lane, because two may meet.
  void emit_scatter(const Node& scatter) {
    const RegExp terms = in_slot(scatter.operands[1]);
    const Xmm sum(kSecondSpare);
    for (int lane = 0; lane < lanes; ++lane) {
      const Xbyak::Address target = ptr[indexed_address(scatter, lane)];
      if (is_wide(scatter.lane)) {
        vmovsd(sum, target), vaddsd(sum, sum, ptr[terms + 8 * lane]), vmovsd(target, sum);
      } else {
        vmovss(sum, target), vaddss(sum, sum, ptr[terms + 4 * lane]), vmovss(target, sum);
      }
    }
  }

  void emit_call(int id) {
    const Node& now = node(id);
    const int a = now.operands[0], b = now.operands[1];
    const Xmm x = in_register(a);
    const RegExp first = now.code == kCall ? RegExp() : in_slot(a);
    const RegExp second = b < 0 ? first : in_slot(b);
    pass_uses(id);
    for (int reg = 0; reg < Registers::kCount; ++reg) {
      if (const int holder = registers_.holder_of(reg); holder >= 0) evict(holder);
    }
    if (now.code == kCallLoop) {
      slots_[id] = new_slot();
      lea(rdi, ptr[rbx + slots_[id]]), lea(rsi, ptr[first]), lea(rdx, ptr[second]);
      mov(r8d, lanes);
      vzeroupper();
    } else if (lanes == 1) {  // Any other lane could send the function down a slow path.
      is_wide(now.lane) ? vbroadcastsd(ymm0, x) : vbroadcastss(ymm0, x);
    } else {
      x.isYMM() ? vmovaps(ymm0, x) : vinsertf128(ymm0, Xbyak::Ymm(x.getIdx()), x, 1);
    }
    if (now.code == kCall) {
      if (call_area_ < 0) call_area_ = new_slot(64);
      lea(rdi, ptr[rbx + call_area_]);
      vmovups(ptr[rdi], ymm0);
    }
    mov(rax, now.number);
    call(rax);
    load_pinned(kCalleeSaved);
    if (now.code == kCallLoop) return;
    if (now.width == 1) {
      vmovups(reg_for(0, id), ptr[rbx + call_area_ + 32]);
      vmovups(ptr[rbx + (second_slots_[id] = new_slot())], reg_for(0, id));
    }
    vmovups(reg_for(0, id), ptr[rbx + call_area_]);
    registers_.assign(id, 0);
  }

  const Program& program_;
  const Ints& strides_;
  Registers registers_;
  /// Bytes into the spill area, or -1.
  std::vector<int> slots_, free_slots_;
  std::unordered_map<int, int> second_slots_;
  std::vector<bool> is_at_home_;
  /// For each stream, a position in kPointerRegisters, or -1.
  std::vector<int> pinned_;
  int in_rax_ = -1, call_area_ = -1;
  /// The registers that the present node reads.
  unsigned locked_ = 0;
  bool has_calls_ = false;
  NumberTable known_constants_;
  const uint8_t* exits_[3] = {};
  MachineCode code_;
};

}  // namespace

MachineCode emit(const Program& program, int lanes, const Ints& strides) {
  // A node may fetch three operands lane by lane, and spill for each. Only what is used is touched.
  const std::size_t most =
      512 + 64 * program.streams.size() + (256 + 96 * lanes) * program.order.size();
  const auto buffer = std::make_unique_for_overwrite<uint8_t[]>(most);
  return Emitter(program, lanes, strides, buffer.get(), most).run();
}
#else
MachineCode emit(const Program&, int, const Ints&) { return {}; }
#endif

}  // namespace taper::detail::cpu::native
