#include "tensor/formats/npy.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "tensor/file_bytes.h"

namespace tensorhold {
namespace {

using namespace std::string_literals;

std::string npy_with(const std::string& dict, const std::string& elements = "", char version = 1) {
  const auto length = static_cast<std::uint32_t>(dict.size());
  return "\x93NUMPY"s + version + '\0' +
         std::string(reinterpret_cast<const char*>(&length), version == 1 ? 2 : 4) + dict + elements;
}

std::string dict(const std::string& descr, const std::string& shape, const std::string& fortran = "False") {
  return "{'descr': " + descr + ", 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
}

testing::AssertionResult is_refused_npy(const std::string& file, std::string_view cause) {
  return fails_with([&] { read_npy(file_of(file)); }, Code::kInvalidArgument, cause);
}

TEST(Npy, WritesNumPysHeader) {
  EXPECT_EQ(npy_header(DType::kFloat32, {2, 3}),
            "\x93NUMPY\x01\0v\0{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }"s +
                std::string(58, ' ') + "\n");
  EXPECT_TRUE(fails_with([] { npy_header(DType::kBFloat16, {}); }, Code::kInvalidArgument, "no bfloat16"));
}

TEST(Npy, EveryDTypeAndShapeReadsBack) {
  for (const char* name : {"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
                           "float16", "float32", "float64"}) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{3, 0}, Shape{2, 3}, Shape(kMaxRank, 1)}) {
      const std::vector<int> ones(element_count(shape), 1);
      const std::string elements = bytes_of(Tensor::of(ones).cast(parse_dtype(name)));
      const Tensor read = read_npy(file_of(npy_header(parse_dtype(name), shape) + elements));
      EXPECT_EQ(name_of(read.dtype()), name);
      EXPECT_EQ(read.shape(), shape);
      EXPECT_EQ(bytes_of(read), elements);
    }
  }
}

TEST(Npy, ReadsEveryVersionAndOtherWritersSpelling) {
  for (const char version : {'\1', '\2', '\3'}) {
    EXPECT_EQ(bytes_of(read_npy(file_of(npy_with(dict("'|u1'", "(2,)"), "ab", version)))), "ab");
  }
  const std::string terse = R"({"shape":(1L,2L),"fortran_order":False,"descr":"u1"})";
  EXPECT_EQ(read_npy(file_of(npy_with(terse, "ab"))).shape(), (Shape{1, 2}));
}

TEST(Npy, ReadsFortranOrderAndBigEndian) {
  const auto read = [](const std::string& header, const std::string& elements) {
    return bytes_of(read_npy(file_of(npy_with(header, elements))));
  };
  EXPECT_EQ(read(dict("'|u1'", "(2, 3)", "True"), "adbecf"), "abcdef");
  EXPECT_EQ(read(dict("'>i4'", "(2,)"), "dcbahgfe"), "abcdefgh");
  EXPECT_EQ(read(dict("'>c8'", "(1,)"), "dcbahgfe"), "abcdefgh");
  EXPECT_EQ(read(dict("'>u2'", "(2, 2)", "True"), "AaCcBbDd"), "aAbBcCdD");
  EXPECT_EQ(read(dict("'>f8'", "(0, 2)", "True"), ""), "");
}

TEST(Npy, SaysWhyADTypeIsRefused) {
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'|O'", "()")), "pickled Python objects"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("[('a', '<f4')]", "()")), "structured"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'<c32'", "()")), "'<c32' is not supported"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'<V2'", "()")), "bfloat16"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'<U3'", "()")), "text"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'<f16'", "()")), "'<f16' is not supported"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("''", "()")), "'' is not supported"));
}

TEST(Npy, RefusesDamage) {
  const std::string file = npy_header(DType::kInt16, {2}) + "1234";
  for (std::size_t size = 6; size < file.size(); ++size)
    EXPECT_TRUE(is_refused_npy(file.substr(0, size), "cut short")) << size;
  EXPECT_TRUE(is_refused_npy(file + file, "follow the array"));
  EXPECT_TRUE(is_refused_npy("", "not a .npy file"));
  EXPECT_TRUE(is_refused_npy("PK\x03\x04", ".npz"));
  EXPECT_TRUE(is_refused_npy(npy_with("{}", "", 4), "version is 4.0"));
  EXPECT_TRUE(is_refused_npy(npy_with("{'descr': '<f4', 'shape': ()}"), "lacks 'fortran_order'"));
  EXPECT_TRUE(is_refused_npy(npy_with("{'shape': (), 'shape': ()}"), "repeated key 'shape'"));
  EXPECT_TRUE(is_refused_npy(npy_with("{'descr"), "end of a string"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'<f4'", "(0,)") + "x"), "nothing more"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'<f4'", "(-1,)")), "negative"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'<f4'", "(4294967296, 4294967296)")), "too big"));
  EXPECT_TRUE(is_refused_npy(npy_with(dict("'<f4'", "(99999999999999999999,)")), "below 2^63"));
}

}  // namespace
}  // namespace tensorhold
