#include "tensor/formats/safetensors.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/errors.h"
#include "tensor/file_bytes.h"

namespace tensorhold {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

std::string file_with(const std::string& header, const std::string& elements = "") {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + elements;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + offsets +
         "}";
}

testing::AssertionResult is_refused(const std::string& file, std::string_view cause) {
  return fails_with([&] { read_safetensors(file_of(file)); }, Code::kInvalidArgument, cause);
}

TEST(Safetensors, EveryDTypeReadsBack) {
  std::vector<TensorOutline> outlines;
  std::vector<std::string> elements;
  for (int number = 0; number < kNumDTypes; ++number) {
    const auto dtype = static_cast<DType>(number);
    outlines.push_back({"é\"\n" + std::string(name_of(dtype)), dtype, {3, 1}});
    elements.emplace_back(3 * size_of(dtype), dtype == DType::kBool ? '\1' : static_cast<char>('a' + number));
  }
  std::string file = safetensors_header(outlines);
  EXPECT_EQ(file.size() % 64, 0);
  for (const std::string& each : elements) file += each;

  const NamedTensors read = read_safetensors(file_of(file));
  ASSERT_EQ(read.size(), outlines.size());
  for (std::size_t i = 0; i < read.size(); ++i) {
    EXPECT_EQ(read[i].first, outlines[i].name);
    EXPECT_EQ(read[i].second.dtype(), outlines[i].dtype);
    EXPECT_EQ(read[i].second.shape(), outlines[i].shape);
    EXPECT_EQ(bytes_of(read[i].second), elements[i]);
  }
}

TEST(Safetensors, GivesViewsInTheOrderOfTheirBytesAlignedOrNot) {
  std::string header = "{" + entry("a", "F32", "[]", "[1,5]") + "," + entry("b", "U8", "[0,7]", "[1,1]") +
                       "," + entry("c", "U8", "[1]", "[0,1]") + R"(,"__metadata__":{"format":"pt"}})";
  header.resize(256, ' ');
  const auto file = file_of(file_with(header, "x" + bytes_of(Tensor::of<float>({2.5}))));
  const NamedTensors read = read_safetensors(file);
  ASSERT_THAT(read, ElementsAre(testing::Key("c"), testing::Key("b"), testing::Key("a")));
  EXPECT_EQ(read[2].second.storage(), file);
  EXPECT_FALSE(read[2].second.contiguous());
  EXPECT_EQ(read[2].second.cast(DType::kFloat64).values<double>()[0], 2.5);
}

TEST(Safetensors, MetadataReadsBack) {
  const FileMetadata metadata = {{"format", "pt"}, {"é\"", "a\0\n"s}};
  for (const std::vector<TensorOutline>& outlines :
       {std::vector<TensorOutline>(), {{"a", DType::kUInt8, {0}}}}) {
    EXPECT_EQ(read_safetensors_metadata(*file_of(safetensors_header(outlines, metadata))), metadata);
    EXPECT_TRUE(read_safetensors_metadata(*file_of(safetensors_header(outlines))).empty());
  }
}

TEST(Safetensors, AFileMayHoldNothing) {
  EXPECT_TRUE(read_safetensors(file_of(safetensors_header({}))).empty());
}

TEST(Safetensors, ALengthMayLookLikeAPickle) {
  std::string header = "{" + entry("a", "U8", "[1]", "[0,1]") + "}";
  header.resize(0x0280, ' ');
  EXPECT_EQ(read_safetensors(file_of(file_with(header, "x"))).size(), 1);
}

TEST(Safetensors, RefusesToWriteNamesThatCannotBeRead) {
  const auto refuses = [](const std::vector<TensorOutline>& tensors, std::string_view cause) {
    return fails_with([&] { safetensors_header(tensors); }, Code::kInvalidArgument, cause);
  };
  EXPECT_TRUE(refuses({{"a"}, {"a"}}, "'a' is given twice"));
  EXPECT_TRUE(refuses({{"__metadata__"}}, "reserves"));
  EXPECT_TRUE(refuses({{"\xff"}}, "not UTF-8"));
}

TEST(Safetensors, RefusesEveryPrefixOfAFile) {
  const std::string file = safetensors_header({{"a", DType::kInt16, {2}}}) + "1234";
  EXPECT_TRUE(is_refused("", "empty"));
  for (std::size_t size = 1; size < file.size(); ++size)
    EXPECT_TRUE(is_refused(file.substr(0, size), "cut short")) << size;
}

TEST(Safetensors, EachByteBelongsToOneTensor) {
  const auto with_b_at = [](const std::string& offsets) {
    return file_with("{" + entry("a", "U8", "[2]", "[0,2]") + "," + entry("b", "U8", "[2]", offsets) + "}",
                     "12345");
  };
  EXPECT_TRUE(is_refused(with_b_at("[1,3]"), "'a' and 'b' overlap"));
  EXPECT_TRUE(is_refused(with_b_at("[3,5]"), "gap of 1 bytes before tensor 'b'"));
  EXPECT_TRUE(is_refused(with_b_at("[2,4]"), "1 bytes at the end"));
  EXPECT_TRUE(is_refused(with_b_at("[2,5]"), "takes 2 bytes, but its offsets span 3"));
  for (const char* offsets :
       {"[4,2]", "[2]", "[2,4,6]", "[-2,0]", "[2.0,4]", "[2,18446744073709551615]", "7"}) {
    EXPECT_TRUE(is_refused(with_b_at(offsets), "tensor 'b': its 'data_offsets'")) << offsets;
  }
}

TEST(Safetensors, RefusesBadHeaders) {
  const auto only = [](const std::string& fields) { return file_with("{" + fields + "}"); };
  const std::string empty = entry("a", "U8", "[0]", "[0,0]");
  EXPECT_TRUE(is_refused(only(empty + "," + empty), "has 'a' twice"));
  EXPECT_TRUE(is_refused(only(entry("a", "F4", "[0]", "[0,0]")), "tensor 'a': its dtype 'F4'"));
  EXPECT_TRUE(is_refused(only(entry("a", "U8", "[4294967296,4294967296]", "[0,0]")), "too big"));
  EXPECT_TRUE(is_refused(only(entry("a", "U8", "[-1]", "[0,0]")), "its 'shape'"));
  EXPECT_TRUE(is_refused(only(entry("\xff", "U8", "[0]", "[0,0]")), "not valid JSON"));
  EXPECT_TRUE(is_refused(only(R"("a":{"shape":[]})"), "its 'dtype'"));
  EXPECT_TRUE(is_refused(only(R"("a":1)"), "must be an object"));
  EXPECT_TRUE(is_refused(only(R"("a":1e999)"), "not valid JSON"));
  EXPECT_TRUE(is_refused(only(R"("__metadata__":{"a":1})"), "strings to strings"));
  EXPECT_TRUE(is_refused(only(R"("a":)" + std::string(1'000'000, '[')), "nests deeper"));
  EXPECT_TRUE(is_refused(file_with("{}\0junk"s), "not valid JSON"));
  EXPECT_TRUE(is_refused(file_with("[]"), "not a safetensors file"));
  EXPECT_TRUE(is_refused(std::string(8, '\xff') + "{}", "not a safetensors file"));
}

TEST(Safetensors, SaysWhatAnotherKindOfFileIs) {
  EXPECT_TRUE(
      is_refused("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"));
  EXPECT_TRUE(is_refused("PK\x03\x04\0\0\0\0archive/data.pkl"s, "torch.save"));
  EXPECT_TRUE(is_refused("PK\x03\x04\0\0\0\0arr_0.npy"s, ".npz"));
  EXPECT_TRUE(is_refused("\x80\x02\x8a\x0al\xfc\x9c", "a pickle"));
  EXPECT_TRUE(is_refused("\n<!DOCTYPE html><html>", "HTML page"));
  EXPECT_TRUE(is_refused(R"({"weight_map": {}})", "JSON text"));
}

}  // namespace
}  // namespace tensorhold
