// Serves a model that `demitasse.export` wrote, trains it further, and saves it.
//
//     continue_training MODEL DATA STEPS PREDICTIONS NEW_MODEL
//
// DATA is a safetensors file with the tensors "x" and "y".
#include <demitasse/nn.h>

#include <cstdio>

int main(int count, char** arguments) try {
  using namespace demitasse;
  if (count != 6) throw ValueError("Expected: MODEL DATA STEPS PREDICTIONS NEW_MODEL");
  const ExportedModel model(arguments[1]);
  const Checkpoint data = load_safetensors(arguments[2]);
  const Tensor& x = data.tensors.at("x");

  save_safetensors(arguments[4], {{{"y", model.predict({x})[0]}}});
  for (int step = 0; step < std::stoi(arguments[3]); ++step) {
    std::printf("loss %.9g\n", model.train_step({x, data.tensors.at("y")}).at("loss").item());
  }
  model.save(arguments[5]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
