#include "backends/cpu/codegen/x86/assembler.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace demitasse::kernels::jit::x86 {
namespace {

constexpr int kRax = 0;
constexpr int kRdx = 2;
/// r8 to r11, and then those that a function must preserve: r12 to r15.
constexpr int kFirstPointer = 8;
constexpr int kPointers = 8;
constexpr int kFirstPreserved = 12;

/// Prefixes hold the upper bits of register numbers inverted.
int inverted_bit(int number, int bit) { return (~number >> bit) & 1; }

}  // namespace

Assembler::Assembler(int vector_bytes, int entries) : vector_bytes_(vector_bytes) {
  for (int number = kFirstPreserved; number < 16; ++number)
    append({0x41, 0x50 | (number & 7)});  // push
  append({0x55, 0x48, 0x89, 0xe5});       // push rbp; mov rbp, rsp
  append({0x48, 0x83, 0xe4, 0xc0});       // and rsp, -64
  append({0x48, 0x81, 0xec}, 0);          // sub rsp
  frame_at_ = code_.size() - 4;
  for (int entry = 0; entry < std::min(entries, kPointers); ++entry) {
    load_pointer(kFirstPointer + entry, entry);
  }
}

void Assembler::append(std::initializer_list<int> bytes) {
  for (const int byte : bytes) code_.push_back(static_cast<uint8_t>(byte));
}

void Assembler::append(std::initializer_list<int> bytes, int32_t value) {
  append(bytes);
  append({value, value >> 8, value >> 16, value >> 24});
}

void Assembler::write(size_t at, int32_t value) { std::memcpy(&code_[at], &value, sizeof(value)); }

void Assembler::jump(uint8_t condition, size_t target) {
  append({0x0f, condition}, static_cast<int32_t>(target - (code_.size() + 6)));
}

// Displacements always take four bytes, since EVEX would scale a short one.
void Assembler::append_operands(int number, Place place, std::optional<uint8_t> immediate) {
  const int field = (number & 7) << 3;
  if (place.kind == Place::Kind::kRegister) {
    append({0xc0 | field | (place.value & 7)});
  } else if (place.kind == Place::Kind::kConstant) {
    append({0x05 | field}, 0);
    references_.push_back({code_.size() - 4, code_.size() + (immediate ? 1 : 0), place.value});
  } else {
    // The index field is rcx, or else 4 for none.
    const int index = place.scale == 0 ? 0x20 : std::countr_zero(place.scale) << 6 | 0x08;
    append({0x84 | field, index | (place.base & 7)}, place.value);
  }
  if (immediate) append({*immediate});
}

void Assembler::vector(Opcode opcode, int first, int second, Place third, const Options& options) {
  const int last = third.kind == Place::Kind::kRegister ? third.value : third.base;
  const int length = (options.bytes == 0 ? vector_bytes_ : options.bytes) / 32;
  const int upper = inverted_bit(first, 3) << 7 | inverted_bit(last, 4) << 6 |
                    inverted_bit(last, 3) << 5 | opcode.map;
  const int middle = (opcode.wide ? 0x80 : 0) | (~second & 15) << 3 | opcode.prefix;
  if (has_masks()) {
    append({0x62, upper | inverted_bit(first, 4) << 4, middle | 4,
            length << 5 | inverted_bit(second, 4) << 3 | options.mask, opcode.byte});
  } else {
    append({0xc4, upper, middle | length << 2, opcode.byte});
  }
  append_operands(first, third, options.immediate);
}

Place Assembler::constant(const std::vector<uint32_t>& words) {
  const auto index = std::ranges::find(constants_, words) - constants_.begin();
  if (index == std::ssize(constants_)) constants_.push_back(words);
  return {Place::Kind::kConstant, static_cast<int32_t>(index * vector_bytes_)};
}

Place Assembler::stack_slot(int index) {
  frame_bytes_ = std::max(frame_bytes_, (index + 1) * vector_bytes_);
  return {Place::Kind::kMemory, index * vector_bytes_, Place::kStackPointer};
}

Place Assembler::element(int entry, uint32_t scale, uint32_t displacement) {
  if (entry >= kPointers && entry != entry_in_rax_) load_pointer(kRax, entry_in_rax_ = entry);
  return {Place::Kind::kMemory, static_cast<int32_t>(displacement),
          entry < kPointers ? kFirstPointer + entry : kRax, scale};
}

void Assembler::load_pointer(int number, int entry) {
  append({0x48 | (number >> 3) << 2, 0x8b, 0x87 | (number & 7) << 3}, 8 * entry);
}

void Assembler::advance_pointer(int entry, int32_t bytes) {
  append({0x48, 0x81, 0x87}, 8 * entry);  // add [rdi + ...]
  append({}, bytes);
  if (entry < kPointers) append({0x49, 0x81, 0xc0 | entry}, bytes);  // add r8 and so on
}

void Assembler::load_position(int entry, uint32_t step, uint32_t offset) {
  forget_rax();
  append({0x69, 0xc1}, static_cast<int32_t>(step));  // imul eax, ecx
  append({0x03, 0x87}, 8 * entry);                   // add eax, [rdi + ...]
  append({0x05}, static_cast<int32_t>(offset));      // add eax
}

void Assembler::prefetch(int entry, int32_t scale, int32_t displacement, int count, int32_t step) {
  forget_rax();
  append({0x69, 0xc1}, scale);            // imul eax, ecx
  append({0x48, 0x03, 0x87}, 8 * entry);  // add rax, [rdi + ...]
  for (int i = 0; i < count; ++i) {
    append({0x0f, 0x18, 0x88}, displacement + i * step);  // prefetcht0 [rax + ...]
  }
}

void Assembler::mask_first_bytes(int count) {
  forget_rax();
  const uint64_t mask = (uint64_t{1} << count) - 1;
  append({0x48, 0xb8}, static_cast<int32_t>(mask));  // mov rax
  append({}, static_cast<int32_t>(mask >> 32));
  append({0xc4, 0xe1, 0xfb, 0x92, 0xc8});  // kmovq k1, rax
}

void Assembler::copy(Place to, Place from, int bytes) {
  for (const auto& [opcode, place] : {std::pair{0x8a, from}, std::pair{0x88, to}}) {
    if (bytes == 2) append({0x66});
    append({0x40 | (bytes == 8 ? 8 : 0) | place.base >> 3});
    append({bytes == 1 ? opcode : opcode + 1});
    append_operands(kRdx, place, std::nullopt);
  }
}

void Assembler::for_columns(int32_t end, int32_t step, const Body& body) {
  if (end == 0) return;
  const size_t top = code_.size();
  body();
  append({0x81, 0xc1}, step);  // add ecx
  if (end == step) return;
  append({0x81, 0xf9}, end);  // cmp ecx
  jump(kIfLess, top);
}

void Assembler::while_rows(int32_t step, const Body& body) {
  append({0xe9}, 0);  // jmp, to the test
  const size_t top = code_.size();
  body();
  append({0x48, 0x81, 0xee}, step);  // sub rsi
  write(top - 4, static_cast<int32_t>(code_.size() - top));
  append({0x48, 0x81, 0xfe}, step);  // cmp rsi
  jump(kUnlessLess, top);
}

std::vector<uint8_t> Assembler::finish() {
  if (frame_bytes_ > kMaxFrameBytes) return {};
  write(frame_at_, frame_bytes_);
  append({0xc9});  // leave
  for (int number = 15; number >= kFirstPreserved; --number)
    append({0x41, 0x58 | (number & 7)});  // pop
  append({0xc5, 0xf8, 0x77, 0xc3});       // vzeroupper; ret
  const size_t start = (code_.size() + 63) / 64 * 64;
  code_.resize(start, 0xcc);
  for (const std::vector<uint32_t>& words : constants_) {
    for (const uint32_t word : words) append({}, static_cast<int32_t>(word));
  }
  for (const auto& [at, end, offset] : references_) {
    write(at, static_cast<int32_t>(start - end) + offset);
  }
  return std::move(code_);
}

}  // namespace demitasse::kernels::jit::x86
