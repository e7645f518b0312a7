// Trains a CNN in mixed_bfloat16. Run it in the folder that holds Fashion-MNIST's four .gz files.
#include <demitasse/nn.h>

#include <chrono>
#include <cstdio>

using namespace demitasse;

/// The bytes of a compressed IDX file, after its header.
Tensor read_idx(const std::string& name, const Shape& shape) {
  const size_t header = shape.size() == 1 ? 8 : 16;
  std::vector<uint8_t> bytes(header + shape[0] * (shape.size() == 1 ? 1 : 28 * 28));
  FILE* pipe = popen(("gzip -dc " + name).c_str(), "r");  // NOLINT(bugprone-command-processor)
  const size_t count = std::fread(bytes.data(), 1, bytes.size(), pipe);
  if (pclose(pipe) != 0 || count != bytes.size()) throw ValueError(name + " cannot be read.");
  return Tensor::from_data(bytes.data() + header, shape, DType::kUInt8);
}

void build(nn::Sequential& model) {
  const auto activation = [](const Tensor& x) { return elu(x); };
  int64_t channels = 1;
  for (const int64_t filters : {64, 128, 256}) {
    model.add<nn::BatchNorm>(channels);
    model.add<nn::Conv>(channels, filters, Shape{5, 5}, ConvOptions{.padding = Padding::same()});
    model.add<nn::Lambda>(activation);
    model.add<nn::MaxPool>(Shape{2, 2});
    model.add<nn::Dropout>(0.25);
    channels = filters;
  }
  model.add<nn::Flatten>();
  model.add<nn::Dense>(3 * 3 * 256, 256);
  model.add<nn::Lambda>(activation);
  model.add<nn::Dropout>(0.5);
  model.add<nn::Dense>(256, 10);
}

int main() try {
  constexpr int64_t kImages = 60000, kTests = 10000, kBatch = 100, kSteps = kImages / kBatch;
  distributed::initialize();  // So that it also runs under mpiexec.
  const Tensor images = read_idx("train-images-idx3-ubyte.gz", {kImages, 28, 28, 1});
  const Tensor labels = read_idx("train-labels-idx1-ubyte.gz", {kImages});

  nn::Sequential model;
  build(model);
  model.set_policy(nn::Policy::kMixedBFloat16);
  nn::AdamW optimizer(1e-3, {.weight_decay = 0});
  nn::Trainer trainer(model, optimizer, nn::cross_entropy);

  const Tensors batches = split(random::shuffle(random::key(0), arange(0, kImages)), kSteps);
  const auto start = std::chrono::steady_clock::now();
  for (int64_t step = 1; step <= kSteps; ++step) {
    optimizer.set_learning_rate(1e-3 * static_cast<double>(kSteps + 1 - step) / kSteps);
    const Tensor& rows = batches[step - 1];
    const double loss = trainer.step(take(images, rows), take(labels, rows));
    const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    if (step % 20 != 0 || distributed::rank() != 0) continue;
    std::printf("\rstep %ld of %ld  loss %.3f  %.1f ms a step ", step, kSteps, loss,
                took.count() / step);
    std::fflush(stdout);
  }

  Tensors guesses;
  for (const Tensor& batch :
       split(read_idx("t10k-images-idx3-ubyte.gz", {kTests, 28, 28, 1}), 100)) {
    guesses.push_back(argmax(trainer.predict(batch), -1));
  }
  const Tensor truth = read_idx("t10k-labels-idx1-ubyte.gz", {kTests});
  const double accuracy = mean(concatenate(guesses) == truth).item();
  if (distributed::rank() == 0) std::printf("\ntest accuracy %.4f\n", accuracy);
  return accuracy >= 0.85 ? 0 : 1;
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
