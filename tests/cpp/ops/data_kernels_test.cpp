// The kernels behind movement, indexing, scans and transforms, at sizes that threads share out.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "backends/cpu/threading/threads.h"
#include "base/message.h"
#include "ops/expect.h"
#include "ops/primitives.h"

namespace demitasse::op_tests {
namespace {

using I = const Index&;

class DataKernels : public testing::Test {
 protected:
  // An odd count, so that tasks end in the middle of rows.
  void SetUp() override { set_num_threads(3); }
  void TearDown() override { set_num_threads(threads_); }

  int64_t below(int64_t end) { return static_cast<int64_t>(generator_() % end); }

  /// Whole numbers that every type holds.
  Array random_array(const Shape& shape, int64_t end = 100) {
    return Array::generate(shape, [&](I) { return static_cast<double>(below(end)); });
  }

  static Tensor tensor(const Array& array, DType dtype = kF64) {
    return Tensor::from_values(array.values, array.shape, dtype);
  }

  void check_pad(const Shape& shape, DType dtype) {
    Shape low, high, interior, padded;
    for (const int64_t extent : shape) {
      const bool kept = below(3) == 0;
      low.push_back(kept ? 0 : below(3));
      high.push_back(kept ? 0 : below(3));
      interior.push_back(kept ? 0 : below(3) / 2);
      padded.push_back(low.back() + extent + std::max<int64_t>(extent - 1, 0) * interior.back() +
                       high.back());
    }
    SCOPED_TRACE(concat(dtype, shape, " by ", low, high, interior));
    const Array x = random_array(shape);
    const auto fill = static_cast<double>(below(2) * 101);
    Array want = Array::filled(padded, fill);
    for_each_index(shape, [&](I from) {
      Index to = from;
      for (size_t i = 0; i < to.size(); ++i) to[i] = low[i] + from[i] * (interior[i] + 1);
      want[to] = x[from];
    });
    expect_close(ir::apply(ops::kPad, {tensor(x, dtype), cast(fill, dtype)},
                           {{"low", low}, {"high", high}, {"interior", interior}}),
                 want.values);
  }

 private:
  int threads_ = num_threads();
  std::mt19937 generator_{11};
};

TEST_F(DataKernels, PadAgreesWithLoopsOnRandomProblems) {
  const std::vector<DType> sizes = {kU8, kF16, kI32, kF64};
  for (int trial = 0; trial < 300; ++trial) {
    Shape shape(below(5));
    for (int64_t& extent : shape) extent = below(12) == 0 ? 0 : 1 + below(3);
    check_pad(shape, sizes[trial % 4]);
  }
  for (int trial = 0; trial < 4; ++trial) check_pad({23, 31, 37}, kF64);
}

TEST_F(DataKernels, ConcatenateSharesOutBytes) {
  for (const int64_t rows : {1, 101}) {
    const int64_t first = 20011 / rows, second = 13001 / rows;
    const Array a = random_array({rows, first}), b = random_array({rows, second});
    const Array want = Array::generate(
        {rows, first + second}, [&](I i) { return i[1] < first ? a[i] : b[{i[0], i[1] - first}]; });
    expect_close(concatenate({tensor(a), tensor(b)}, 1), want.values);
  }
}

TEST_F(DataKernels, GatherAndScatterShareOutRows) {
  const Array x = random_array({2, 53, 41}), ids = random_array({401}, 53);
  const Array updates = random_array({2, 401, 41});
  const auto source = [&](I i) {
    return Index{i[0], static_cast<int64_t>(ids.values[i[1]]), i[2]};
  };
  Array added = x, replaced = x;
  for_each_index(updates.shape, [&](I i) {
    added[source(i)] += updates[i];
    replaced[source(i)] = updates[i];
  });
  const Tensor table = tensor(x), rows = tensor(ids, kI32);
  expect_close(take(table, rows, 1),
               Array::generate(updates.shape, [&](I i) { return x[source(i)]; }).values);
  expect_close(scatter(table, {rows}, tensor(updates), Combine::kAdd, 1), added.values);
  expect_close(scatter(table, {rows}, tensor(updates), Combine::kReplace, 1), replaced.values);
  expect_close(table, x.values);
}

TEST_F(DataKernels, ScansAndSortsShareOutLines) {
  const Array x = random_array({3, 29, 151});
  const Array totals = x.map_lines(1, 29, [](Numbers line) {
    std::partial_sum(line.begin(), line.end(), line.begin());
    return line;
  });
  const Array order = x.map_lines(1, 29, [](const Numbers& line) {
    std::vector<size_t> positions(line.size());
    std::iota(positions.begin(), positions.end(), 0);
    std::stable_sort(positions.begin(), positions.end(),
                     [&](size_t a, size_t b) { return line[a] > line[b]; });
    return Numbers(positions.begin(), positions.end());
  });
  const auto first = [&](int64_t count) {
    return order.map_lines(1, count, [](const Numbers& line) { return line; }).values;
  };
  expect_close(cumsum(tensor(x), 1), totals.values);
  expect_close(argsort(tensor(x), 1, true), order.values);
  expect_close(top_k(tensor(x), 5, 1).indices, first(5));
  expect_close(argmax(tensor(x), 1), first(1));
}

TEST_F(DataKernels, ASearchAndItsDecompositionPutNanLastAtAnyLength) {
  const auto is_below = [](double a, double b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  };
  const auto with_nans = [&](int64_t count) {
    Numbers numbers = random_array({count}, 20).values;
    std::ranges::replace(numbers, 7.0, std::nan(""));
    return numbers;
  };
  const Numbers values = with_nans(5003);
  for (const int64_t length : {0, 1, 4, 5, 8, 9, 16, 17, 100}) {
    Numbers sequence = with_nans(length);
    std::ranges::sort(sequence, is_below);
    for (const bool right : {false, true}) {
      SCOPED_TRACE(concat(length, right ? " right" : " left"));
      Numbers want;
      for (const double value : values) {
        const auto equal = std::ranges::equal_range(sequence, value, is_below);
        want.push_back(
            static_cast<double>((right ? equal.end() : equal.begin()) - sequence.begin()));
      }
      const Tensors operands = {vec(sequence), vec(values)};
      expect_close(searchsorted(operands[0], operands[1], right), want);
      expect_close(ir::find_op("searchsorted")->decompose(operands, {{"right", int64_t{right}}})[0],
                   want);
    }
  }
}

TEST_F(DataKernels, TheCpuDeclinesAShortSearch) {
  const auto has_kernel = [](int64_t length) {
    const Program program([](const Tensors& x) { return Tensors{searchsorted(x[0], x[1])}; },
                          {{kF32, {length}}, {kF32, {100}}});
    return program.describe().find("by bisection") != std::string::npos;
  };
  EXPECT_FALSE(has_kernel(3));
  EXPECT_TRUE(has_kernel(30));
}

TEST_F(DataKernels, AToneLandsInOneFrequencyAtAnyLength) {
  for (const int64_t length : {96, 1024, 1009}) {
    const Array tones = Array::generate({7, length}, [&](I i) {
      return std::cos(2 * std::numbers::pi * static_cast<double>((i[0] + 1) * i[1]) /
                      static_cast<double>(length));
    });
    const Array want = Array::generate({7, length / 2 + 1}, [&](I i) {
      return i[1] == i[0] + 1 ? static_cast<double>(length) / 2 : 0;
    });
    const ComplexPair spectrum = rfft(tensor(tones));
    expect_close(spectrum.real, want.values, 0, 1e-10);
    expect_close(spectrum.imag, Array::filled(want.shape).values, 0, 1e-10);
    expect_close(irfft(spectrum, length), tones.values, 0, 1e-13);
  }
}

}  // namespace
}  // namespace demitasse::op_tests
