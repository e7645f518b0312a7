// What the device backend decides without a plugin.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "backends/pjrt/tpu.h"
#include "demitasse/error.h"
#include "demitasse/ops.h"
#include "demitasse/transforms.h"
#include "ops/layout.h"

namespace demitasse::engine_tests {
namespace {

TEST(Tpu, IsToldFromGooglesOtherDevices) {
  const std::filesystem::path slots = testing::TempDir() + "made_up_pci_devices";
  const auto plug = [&](const char* slot, const char* vendor, const char* device) {
    std::filesystem::create_directories(slots / slot);
    std::ofstream(slots / slot / "vendor") << vendor << '\n';
    std::ofstream(slots / slot / "device") << device << '\n';
  };
  std::filesystem::remove_all(slots);
  EXPECT_FALSE(pjrt::has_tpu(slots));
  plug("0000:00:03.0", "0x1ae0", "0x0042");  // A network card.
  plug("0000:00:04.0", "0x8086", "0x0063");
  plug("0000:00:05.0", "", "unreadable");
  EXPECT_FALSE(pjrt::has_tpu(slots));
  plug("0000:00:06.0", "0x1ae0", "0x0063");
  EXPECT_TRUE(pjrt::has_tpu(slots));
  std::filesystem::remove_all(slots);
}

TEST(Layouts, ChangeNeitherValuesNorGradients) {
  const ir::Mesh mesh = {{2}, {0, 1}};
  const Tensor x = Tensor::from_values({1, 2, 3}, {3}, DType::kFloat32);
  const Function squares = [&](const Tensors& t) {
    return Tensors{sum(ops::lay_out(t[0], {mesh, {0}}) * t[0])};
  };
  EXPECT_EQ(jit(squares)({x})[0].item(), 14);
  EXPECT_EQ(jit(grad(squares))({x})[0].to_vector(), (std::vector<double>{2, 4, 6}));
  EXPECT_THROW(ops::lay_out(x, {mesh, {1}}), ValueError);
  EXPECT_THROW(ops::lay_out(x, {mesh, {0, 0}}), ValueError);
}

}  // namespace
}  // namespace demitasse::engine_tests
