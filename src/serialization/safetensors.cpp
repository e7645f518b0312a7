// The length of a JSON header, the header, and then each tensor's bytes without gaps.
#include "serialization/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/message.h"
#include "base/shape.h"
#include "distributed/world.h"
#include "ir/tensor_state.h"
#include "platform/files.h"
#include "serialization/float8.h"
#include "serialization/json.h"

namespace demitasse {
namespace {

using serialization::Json;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMetadata = "__metadata__";
/// In the order of `DType`.
constexpr std::array<std::string_view, 13> kTypeNames = {
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};

struct Entry {
  std::string name;
  /// For a float8, that of its bytes.
  TensorType type;
  const serialization::Float8* float8;
  int64_t begin;
  int64_t end;
};

Entry read_entry(const std::string& name, const Json& description) {
  const std::string& dtype = description.at("dtype").text();
  const serialization::Float8* float8 = serialization::Float8::named(dtype);
  const auto* known = std::ranges::find(kTypeNames, float8 != nullptr ? "U8" : dtype);
  if (known == kTypeNames.end())
    throw ValueError(concat("'", name, "' has the unsupported type ", dtype));
  TensorType type = {static_cast<DType>(known - kTypeNames.begin()), {}};
  for (const Json& extent : description.at("shape").items()) type.shape.push_back(extent.integer());
  if (type.shape.size() > serialization::kHighestRank)
    throw ValueError(concat("'", name, "' has more than ", serialization::kHighestRank, " axes"));
  try {
    check_shape(name, type.shape);
  } catch (const MemoryError& error) {  // The file is at fault, not this machine.
    throw ValueError(error.what());
  }
  const Json::Array& offsets = description.at("data_offsets").items();
  if (offsets.size() != 2 || offsets[0].integer() < 0 ||
      offsets[1].integer() < offsets[0].integer() ||
      static_cast<size_t>(offsets[1].integer() - offsets[0].integer()) != byte_count(type)) {
    throw ValueError(concat("the offsets of '", name, "' do not suit a ", type));
  }
  return {name, type, float8, offsets[0].integer(), offsets[1].integer()};
}

void read_bytes(std::istream& stream, void* destination, size_t count) {
  if (!stream.read(static_cast<char*>(destination), static_cast<std::streamsize>(count)))
    throw ValueError("it is truncated");
}

void write_safetensors(const std::string& path, const Checkpoint& checkpoint) {
  Json::Object header;
  if (!checkpoint.metadata.empty()) {
    header.emplace_back(kMetadata,
                        Json::Object(checkpoint.metadata.begin(), checkpoint.metadata.end()));
  }
  // The widest types come first, so that every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> tensors(checkpoint.tensors.begin(),
                                                      checkpoint.tensors.end());
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype()); });
  int64_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadata || tensor.shape().size() > serialization::kHighestRank)
      fail("save_safetensors", "'", name, "' cannot be stored");
    const int64_t begin = std::exchange(end, end + static_cast<int64_t>(byte_count(tensor.type())));
    header.emplace_back(
        name, Json::Object{{"dtype", std::string(kTypeNames[static_cast<size_t>(tensor.dtype())])},
                           {"shape", Json::Array(tensor.shape().begin(), tensor.shape().end())},
                           {"data_offsets", Json::Array{begin, end}}});
  }
  std::string text = Json(std::move(header)).dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  const uint64_t length = text.size();
  if (length > serialization::kLargestHeader)
    fail("save_safetensors", "the header would take ", length, " bytes, too many to load");

  const Replacement file(path);
  file.append(&length, sizeof(length));
  file.append(text.data(), length);
  for (const auto& entry : tensors)
    file.append(entry.second.data(), byte_count(entry.second.type()));
  file.commit();
}

}  // namespace

Checkpoint serialization::read_safetensors(std::istream& stream, size_t size) {
  uint64_t length = 0;
  read_bytes(stream, &length, sizeof(length));
  if (length > kLargestHeader)
    throw ValueError(
        concat("it is not safetensors, or its header is over ", kLargestHeader >> 20, " MiB"));
  if (length > size - sizeof(length)) throw ValueError("it is truncated");
  std::string text(length, ' ');
  read_bytes(stream, text.data(), length);

  Checkpoint checkpoint;
  std::vector<Entry> entries;
  const Json header = Json::parse(text);
  for (const auto& [name, description] : header.members()) {
    if (name != kMetadata) {
      entries.push_back(read_entry(name, description));
      continue;
    }
    if (description.is_null()) continue;
    for (const auto& [key, value] : description.members()) checkpoint.metadata[key] = value.text();
  }
  std::ranges::sort(entries, {},
                    [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (std::exchange(end, entry.end) != entry.begin)
      throw ValueError(concat("'", entry.name, "' overlaps another tensor, or follows a gap"));
  }
  const size_t present = size - sizeof(length) - length;
  if (std::cmp_not_equal(end, present)) {
    throw ValueError(concat("it is ", std::cmp_less(end, present) ? "too long" : "truncated",
                            ": its tensors take ", end, " bytes, and it has ", present));
  }
  for (const Entry& entry : entries) {
    auto buffer = std::make_shared<Buffer>(byte_count(entry.type));
    read_bytes(stream, buffer->data(), buffer->size());
    if (entry.type.dtype == DType::kBool &&
        std::any_of(buffer->data(), buffer->data() + buffer->size(),
                    [](std::byte flag) { return flag > std::byte{1}; })) {
      throw ValueError(concat("'", entry.name, "' has a bool that is neither 0 nor 1"));
    }
    checkpoint.tensors[entry.name] = entry.float8 != nullptr
                                         ? entry.float8->widened(*buffer, entry.type.shape)
                                         : ir::tensor_over(entry.type, std::move(buffer));
  }
  return checkpoint;
}

void serialization::refuse_file(const std::string& path, std::string_view reason) {
  throw ValueError(concat(path, " cannot be loaded: ", reason, reason.ends_with('.') ? "" : "."));
}

void save_safetensors(const std::string& path, const Checkpoint& checkpoint) {
  if (mpi::rank() == 0) write_safetensors(path, checkpoint);
  mpi::announce("the saving of a file", {}, true);
}

Checkpoint load_safetensors(const std::string& path) {
  try {
    std::error_code error;
    const size_t size = std::filesystem::file_size(path, error);
    if (error) throw ValueError(error.message());
    std::ifstream stream(path, std::ios::binary);
    if (!stream) throw ValueError(std::strerror(errno));
    return serialization::read_safetensors(stream, size);
  } catch (const ValueError& error) {
    serialization::refuse_file(path, error.what());
  }
}

}  // namespace demitasse
