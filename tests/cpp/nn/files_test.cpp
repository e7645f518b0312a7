#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "demitasse/nn.h"
#include "engine/throws.h"
#include "serialization/json.h"
#include "serialization/model_file.h"

namespace demitasse::train_tests {
namespace {

using engine_tests::throws;
using serialization::Json;

constexpr const char* kKept = DATA "version-1.safetensors";
constexpr const char* kKeptText = DATA "version-2.safetensors";

std::string scratch_path() {
  return testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name();
}

std::string file_with(const std::string& bytes) {
  std::ofstream(scratch_path(), std::ios::binary) << bytes;
  return scratch_path();
}

std::string file_with(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return file_with(std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
}

testing::AssertionResult refuses(std::string_view words, const std::string& header,
                                 const std::string& data = {}) {
  const std::string path = file_with(header, data);
  return throws<ValueError>(words, [&] { load_safetensors(path); });
}

/// The kept model with the first `old` in a metadata entry replaced.
testing::AssertionResult refuses_change(std::string_view words, const std::string& old,
                                        const std::string& replacement,
                                        const std::string& key = "demitasse.model",
                                        const char* kept = kKept) {
  Checkpoint checkpoint = load_safetensors(kept);
  std::string& text = checkpoint.metadata.at(key);
  text.replace(text.find(old), old.size(), replacement);
  save_safetensors(scratch_path(), checkpoint);
  return throws<ValueError>(words, [] { ExportedModel{scratch_path()}; });
}

TEST(Json, ReadsEscapesAndNumbersAndWritesThemBack) {
  const Json parsed = Json::parse(R"( {"a\u00e9\ud83d\ude00\n": [-12, 2.5e-3, true, null, {}]} )");
  EXPECT_EQ(parsed.at("aé😀\n").items()[1].real(), 0.0025);
  EXPECT_EQ(Json::parse("5e-324").real(), 5e-324);
  EXPECT_EQ(parsed.dump(), R"({"aé😀\n":[-12,0.0025,true,null,{}]})");
}

TEST(Json, RefusesWhatIsNotJson) {
  for (const char* text :
       {"", "[1,]", "[1 2]", "{1:2}", R"({"a":1,"a":2})", "\"a", "\"\\", R"("\ud800")", R"("\u12)",
        "\"\xff\"", "\"\xc0\x80\"", "1e999", "-", "nul", "[] []"}) {
    EXPECT_THROW(Json::parse(text), ValueError) << text;
  }
  EXPECT_TRUE(
      throws<ValueError>("nested more than 64", [] { Json::parse(std::string(100000, '[')); }));
}

TEST(Safetensors, AFailedSaveLeavesTheOldFileAndNoOther) {
  const std::filesystem::path folder = scratch_path();
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  save_safetensors(folder / "file", {{{"a", full({2}, 7.0)}}});
  // A traced tensor has a type for the header, but no bytes to follow it.
  const auto save_traced = [&](const Tensors& x) {
    save_safetensors(folder / "file", {{{"a", x[0]}}});
    return x;
  };
  EXPECT_THROW(jit(save_traced)({ones({2})}), TraceError);
  EXPECT_EQ(load_safetensors(folder / "file").tensors.at("a").to_vector(),
            (std::vector<double>{7, 7}));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
  EXPECT_TRUE(throws<ValueError>("cannot be written",
                                 [&] { save_safetensors(folder / "no" / "file", {}); }));
}

TEST(Safetensors, RefusesAHeaderThatDoesNotSuitItsData) {
  const auto tensor = [](const std::string& dtype, const std::string& shape,
                         const std::string& offsets) {
    return R"({"a":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
           offsets + "}}";
  };
  EXPECT_TRUE(refuses("truncated", tensor("U8", "[1000000000000]", "[0,1000000000000]")));
  EXPECT_TRUE(refuses("too long", tensor("U8", "[1]", "[0,1]"), "12"));
  EXPECT_TRUE(refuses("gap", tensor("U8", "[1]", "[1,2]"), "12"));
  EXPECT_TRUE(refuses("do not suit", tensor("F32", "[1]", "[0,1]"), "1"));
  EXPECT_TRUE(refuses("unsupported type C64", tensor("C64", "[]", "[0,8]")));
  EXPECT_TRUE(refuses("neither 0 nor 1", tensor("BOOL", "[1]", "[0,1]"), "2"));
  EXPECT_TRUE(refuses("cannot be loaded", tensor("U8", "[4294967296,4294967296,0,-1]", "[0,0]")));
  EXPECT_TRUE(refuses("an object is expected", "[]"));
  EXPECT_TRUE(throws<ValueError>("not safetensors",
                                 [] { load_safetensors(file_with("PK\3\4 a zip file")); }));
  EXPECT_TRUE(throws<ValueError>("No such file", [] { load_safetensors(DATA "absent"); }));
}

TEST(Safetensors, ReadsNullMetadataAndFloat8) {
  const Checkpoint checkpoint = load_safetensors(
      file_with(R"({"__metadata__":null,"a":{"dtype":"F8_E4M3","shape":[3],"data_offsets":[0,3]}})",
                "\x38\xfe\x01"));
  EXPECT_TRUE(checkpoint.metadata.empty());
  EXPECT_EQ(checkpoint.tensors.at("a").to_vector(), (std::vector<double>{1, -448, 0x1p-9}));
}

TEST(ExportedModel, TheKeptFileOfVersion2TakesAnyLength) {
  const ExportedModel model(kKeptText);
  const auto data = load_safetensors(DATA "version-2-data.safetensors").tensors;
  EXPECT_EQ(model.input_types(), (std::vector<TensorType>{{DType::kInt32, {1, -1}}}));
  for (const std::string name : {"short", "long"}) {
    const Tensor error = model.predict({data.at(name)})[0] - data.at(name + "_predicted");
    EXPECT_LT(max(abs(error)).item(), 1e-4);
  }
  for (const double loss : data.at("losses").to_vector()) {
    EXPECT_NEAR(model.train_step({data.at("long"), data.at("long")}).at("loss").item(), loss, 1e-4);
  }
  EXPECT_TRUE(throws<ValueError>("an input is empty",
                                 [&] { model.predict({ones({2, 0}, DType::kInt32)}); }));
}

TEST(ExportedModel, ServesSeveralThreadsAtOnce) {
  const ExportedModel model(kKeptText);
  const auto data = load_safetensors(DATA "version-2-data.safetensors").tensors;
  std::vector<std::jthread> threads;
  for (const std::string name : {"short", "long", "short", "long"}) {
    threads.emplace_back([&, name] {
      for (int request = 0; request < 20; ++request) {
        const Tensor error = model.predict({data.at(name)})[0] - data.at(name + "_predicted");
        EXPECT_LT(max(abs(error)).item(), 1e-4);
      }
    });
  }
}

TEST(ExportedModel, RefusesUnsoundFormulas) {
  for (const std::string entry : {R"(["//",1,0])", R"(["^",1,1])", R"(["+",[99],1])", R"(["+",1])",
                                  R"(["*",9223372036854775807,2])"}) {
    EXPECT_TRUE(refuses_change("not a formula", R"("formulas":[)", R"("formulas":[)" + entry + ",",
                               "demitasse.model", kKeptText));
  }
}

TEST(ExportedModel, TheKeptFileOfVersion1PredictsAndTrainsAsKerasDid) {
  const ExportedModel model(kKept);
  const auto data = load_safetensors(DATA "version-1-data.safetensors").tensors;
  EXPECT_EQ(model.input_types(), (std::vector<TensorType>{{DType::kInt32, {1, 22}}}));
  EXPECT_LT(max(abs(model.predict({data.at("x")})[0] - data.at("predicted"))).item(), 1e-5);
  for (const double loss : data.at("losses").to_vector()) {
    EXPECT_NEAR(model.train_step({data.at("x"), data.at("y")}).at("loss").item(), loss, 1e-4);
  }
  EXPECT_TRUE(throws<ValueError>("must be a int32[2,22]", [&] { model.predict({ones({2, 22})}); }));
  EXPECT_TRUE(throws<ValueError>("it takes 2 tensors", [&] { model.train_step({data.at("x")}); }));
}

TEST(ExportedModel, RefusesTheFileCutAnywhere) {
  std::ifstream stream(kKept, std::ios::binary);
  const std::string bytes{std::istreambuf_iterator<char>(stream), {}};
  for (const size_t kept : {size_t{0}, size_t{5}, size_t{8}, bytes.size() / 2, bytes.size() - 1}) {
    EXPECT_TRUE(
        throws<ValueError>("truncated", [&] { ExportedModel{file_with(bytes.substr(0, kept))}; }));
  }
}

TEST(ExportedModel, RefusesANewerVersionAndUnsoundGraphs) {
  EXPECT_TRUE(refuses_change("version 3, but this Demitasse reads only versions 1 to 2; install",
                             "1", "3", "demitasse.version"));
  EXPECT_TRUE(refuses_change("the op 'system' is unknown", R"("op":"matmul")", R"("op":"system")"));
  EXPECT_TRUE(
      refuses_change("used before it is defined", R"("operands":[)", R"("operands":[99999,)"));
  EXPECT_TRUE(refuses_change("make no sense", R"("operands":[)", R"("operands":[0,)"));
  EXPECT_TRUE(refuses_change("make no sense", R"("groups":1)", R"("groups":0)"));
  EXPECT_TRUE(refuses_change("make no sense", R"("carries":1)", R"("carries":-1)"));
  EXPECT_TRUE(refuses_change("not a formula", "[1,0]", "[9223372036854775807,0]"));
  EXPECT_TRUE(refuses_change("is missing", R"("reads":[")", R"("reads":["other)"));
  EXPECT_TRUE(
      throws<ValueError>("not a model", [] { ExportedModel{DATA "version-1-data.safetensors"}; }));
}

TEST(ExportedModel, RefusesRegionsNestedTooDeeply) {
  std::string graph = R"({"parameters":[],"nodes":[],"outputs":[]})";
  for (int depth = 0; depth < 9; ++depth) {
    graph.insert(0, R"({"parameters":[],"nodes":[{"op":"cond","layer":"","operands":[],"if_true":)")
        .append("}]}");
  }
  EXPECT_TRUE(throws<ValueError>("nested more than 8", [&] {
    serialization::read_graph(Json::parse(graph), serialization::FormulaValues({1}), {});
  }));
}

TEST(ExportedModel, EveryOpThatATraceCanHoldCanBeStored) {
  for (const ir::Op* op : ir::op_table()) {
    const bool is_internal = op->kind == ir::OpKind::kStructural || op->name == "halt_if" ||
                             op->name == "start_sum" || op->name == "finish_sum";
    EXPECT_TRUE(is_internal || op->decompose != nullptr || op->stored != nullptr) << op->name;
  }
}

}  // namespace
}  // namespace demitasse::train_tests
