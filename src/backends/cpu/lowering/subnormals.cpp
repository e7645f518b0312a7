#include "backends/cpu/lowering/subnormals.h"

#include <algorithm>
#include <bit>

#include "base/element.h"

namespace demitasse::cpu {
namespace {

using kernels::Fold;
using kernels::Lane;
using kernels::lane_of;
using kernels::LoopSink;

constexpr int64_t kLargestInspectedConstant = 4096;

/// A float16 subnormal is a normal float32.
bool has_float32_range(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kBFloat16;
}

bool may_start_with_subnormals(const BufferInfo& buffer) {
  if (!buffer.constant || !has_float32_range(buffer.dtype) ||
      buffer.bytes > kLargestInspectedConstant) {
    return true;
  }
  for (int64_t i = 0; i * static_cast<int64_t>(size_of(buffer.dtype)) < buffer.bytes; ++i) {
    // By its bits, because the caller's own mode may hide subnormals from a comparison.
    const auto bits =
        std::bit_cast<uint32_t>(read_element<float>(buffer.constant->data(), buffer.dtype, i));
    if ((bits & 0x7f800000) == 0 && (bits & 0x007fffff) != 0) return true;
  }
  return false;
}

bool is_extreme(const LoopSink& sink) { return sink.fold == Fold::kMax || sink.fold == Fold::kMin; }

/// Whether a subnormal operand may come out as one.
bool passes_on(const Term& term) {
  if (term.kind == Term::Kind::kConvert) return term.dtype == DType::kBFloat16;
  return traits_of(term).selects;
}

bool compares(const Term& term) {
  if (term.kind == Term::Kind::kConvert) return term.dtype == DType::kBool;
  return traits_of(term).compares;
}

bool is_arithmetic(const LoopSpec& loop, const Term& term) {
  if (term.kind == Term::Kind::kLoad || lane_of(term.dtype) != Lane::kFloat) return false;
  if (term.kind == Term::Kind::kCall) return !passes_on(term) && !compares(term);
  return loop.terms[term.operands[0]].dtype == DType::kFloat64;
}

bool must_see_subnormals(const LoopSpec& loop, const std::vector<bool>& subnormal) {
  const auto may_be = [&](int term) { return term >= 0 && subnormal[term]; };
  const auto sees = [&](const Term& term) {
    return term.dtype == DType::kFloat64 ||
           (compares(term) && std::ranges::any_of(term.operands, may_be));
  };
  const auto seeks = [&](const LoopSink& sink) { return is_extreme(sink) && may_be(sink.term); };
  return std::ranges::any_of(loop.terms, sees) || std::ranges::any_of(loop.sinks, seeks);
}

LoopSpec with_flushing_terms(const LoopSpec& loop, const std::vector<bool>& subnormal) {
  LoopSpec result{.shape = loop.shape, .loads = loop.loads, .sinks = loop.sinks};
  std::vector<int> copies;
  const auto flushed = [&](int term) {
    return add_term(result, {Term::Kind::kCall, "flush", DType::kFloat32, {term, -1, -1}});
  };
  const auto renumber = [&](int& term, bool flushes) {
    if (term >= 0) term = flushes && subnormal[term] ? flushed(copies[term]) : copies[term];
  };
  for (Term term : loop.terms) {
    const bool flushes = is_arithmetic(loop, term);
    if (term.kind != Term::Kind::kLoad) {
      for (int& operand : term.operands) renumber(operand, flushes);
    }
    const int copy = add_term(result, term);
    copies.push_back(flushes ? flushed(copy) : copy);
  }
  for (LoopSink& sink : result.sinks) {
    const bool flushes = sink.fold && !is_extreme(sink);
    renumber(sink.term, flushes);
    renumber(sink.second, flushes);
  }
  return result;
}

}  // namespace

SubnormalTracker::SubnormalTracker(const std::vector<BufferInfo>& buffers) : buffers_(buffers) {
  for (const BufferInfo& buffer : buffers) may_hold_.push_back(may_start_with_subnormals(buffer));
}

Subnormals SubnormalTracker::follow(const Step& step) {
  const auto is_double = [&](Access one) { return buffers_[one.buffer].dtype == DType::kFloat64; };
  if (std::ranges::any_of(step.inputs, is_double)) return Subnormals::kSeen;
  const bool passes_some =
      step.subnormals != Subnormals::kFlushed &&
      std::ranges::any_of(step.inputs, [&](Access input) { return may_hold_[input.buffer]; });
  for (const Access& output : step.outputs) {
    // The bits of any other type may yet be taken for a float32.
    may_hold_[output.buffer] = passes_some || !has_float32_range(buffers_[output.buffer].dtype);
  }
  return step.subnormals;
}

Subnormals SubnormalTracker::follow(LoopSpec& loop) {
  const std::vector<bool> subnormal = terms_that_may_be_subnormal(loop);
  const bool sees = must_see_subnormals(loop, subnormal);
  for (const LoopSink& sink : loop.sinks) {
    const bool is_total = sink.fold && !is_extreme(sink);
    may_hold_[sink.target.slot] =
        (is_total ? sees : subnormal[sink.term]) || !has_float32_range(sink.target.dtype);
  }
  if (!sees) return Subnormals::kCopied;
  loop = with_flushing_terms(loop, subnormal);
  return Subnormals::kSeen;
}

std::vector<bool> SubnormalTracker::terms_that_may_be_subnormal(const LoopSpec& loop) const {
  std::vector<bool> subnormal;
  const auto may_be = [&](int term) { return term >= 0 && subnormal[term]; };
  for (const Term& term : loop.terms) {
    if (term.kind == Term::Kind::kLoad) {
      subnormal.push_back(has_float32_range(term.dtype) &&
                          may_hold_[loop.loads[term.operands[0]].slot]);
    } else {
      subnormal.push_back(passes_on(term) && std::ranges::any_of(term.operands, may_be));
    }
  }
  return subnormal;
}

}  // namespace demitasse::cpu
