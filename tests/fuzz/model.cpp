// The programs of an exported model, beside the tensors of a real file.
#include "serialization/model_file.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const demitasse::Checkpoint kReal =
      demitasse::load_safetensors(DATA "version-1.safetensors");
  demitasse::Checkpoint checkpoint = kReal;
  checkpoint.metadata["demitasse.model"].assign(data, data + size);
  try {
    const demitasse::serialization::ModelFile file(std::move(checkpoint));
    file.program("predict", file.sizes_for("predict", {{demitasse::DType::kInt32, {1, 22}}}));
    file.argument_types("predict");
  } catch (const demitasse::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is right.
  }
  return 0;
}
