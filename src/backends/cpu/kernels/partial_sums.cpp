#include "backends/cpu/kernels/partial_sums.h"

#include "backends/cpu/kernels/dispatch.h"
#include "backends/cpu/kernels/gemm/tiles.h"

namespace demitasse::kernels {

void add_terms(Isa isa, const SumTerms& terms, Range elements, std::byte* total, DType dtype,
               bool accumulate) {
  const auto term_size = static_cast<int64_t>(size_of(compute_type(dtype)));
  dispatch<PackingTable>(isa).sum(terms.first + elements.begin * term_size,
                                  terms.stride / term_size, terms.count,
                                  total + elements.begin * static_cast<int64_t>(size_of(dtype)),
                                  dtype, elements.end - elements.begin, accumulate);
}

PartialSums::PartialSums(const Target& target, DType result, int64_t count, int64_t terms,
                         bool terms_can_accumulate)
    : target_(target),
      result_(result),
      count_(count),
      terms_(terms),
      term_bytes_(round_up(count * static_cast<int64_t>(size_of(compute_type(result))), 64)),
      in_place_(terms_can_accumulate && terms == 1 && result == compute_type(result)) {}

void PartialSums::finish(const Arguments& arguments) const {
  if (in_place_) return;
  const int64_t run = round_up(ceil_div(count_, wanted_tasks(target_, count_ * terms_ / 2.0)), 64);
  parallel_for(ceil_div(count_, run), target_.threads, [&](int64_t task, int) {
    add_terms(target_.isa, {arguments.scratch, term_bytes_, terms_},
              {task * run, std::min((task + 1) * run, count_)}, arguments.output(0), result_,
              arguments.accumulate);
  });
}

}  // namespace demitasse::kernels
