#include "tensor/formats/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

static_assert(std::endian::native == std::endian::little, "'<' and '=' are used as they lie");

constexpr std::string_view kSignature = "\x93NUMPY";
constexpr std::size_t kVersionBytes = 2;
constexpr std::size_t kNpyAlignment = 64;
constexpr std::size_t kGrowthDigits = 21;  // NumPy leaves room for the first extent to grow in place

// In the order of DType, and empty for those that NumPy lacks.
constexpr std::array<std::string_view, kNumDTypes> kTypeCodes = {
    "b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "", "", "f2", "", "f4", "f8", "", "c8", "c16"};

struct Header {
  DType dtype = DType::kFloat32;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

std::string_view text_of(const Storage& file) {
  return {reinterpret_cast<const char*>(file.data()), file.size()};
}

// Takes the few kinds of Python literal that a header has off the front of a text.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text), size_(text.size()) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) throw lacks(fmt::format("'{}'", token));
  }

  // After an item: takes its comma, and tells whether `closing` ended the collection.
  bool ends_with(std::string_view closing) {
    if (take(",")) return take(closing);
    expect(closing);
    return true;
  }

  std::string_view string() {
    constexpr std::size_t kMostBytes = 64;
    const char quote = take("\"") ? '"' : '\'';
    if (quote == '\'' && !take("'")) throw lacks("a string");
    const std::size_t length = rest_.find(quote);
    if (length > kMostBytes) throw lacks("the end of a string");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  bool boolean() {
    if (take("True")) return true;
    if (take("False")) return false;
    throw lacks("True or False");
  }

  Shape tuple() {
    expect("(");
    Shape shape;
    for (bool ended = take(")"); !ended; ended = ends_with(")")) {
      if (shape.size() == kMaxRank) throw invalid_argument("the shape has more than {} dimensions", kMaxRank);
      shape.push_back(integer());
    }
    return shape;
  }

  void finish() {
    skip_spaces();
    if (!rest_.empty()) throw lacks("nothing more");
  }

 private:
  std::int64_t integer() {
    skip_spaces();
    std::int64_t number = 0;
    const auto [end, failure] = std::from_chars(rest_.begin(), rest_.end(), number);
    if (failure != std::errc()) throw lacks("a whole number below 2^63");
    rest_ = {end, rest_.end()};
    take("L");  // as Python 2 wrote them
    return number;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  Error lacks(std::string_view what) const {
    return invalid_argument("the .npy header is damaged: its byte {} should be {}", size_ - rest_.size() + 1,
                            what);
  }

  std::string_view rest_;
  std::size_t size_;
};

std::string_view why_unsupported(std::string_view code) {
  switch (code.empty() ? ' ' : code.front()) {
    case 'O':
      return "holds pickled Python objects; save an array of numbers, or a dict of them as safetensors";
    case 'V':
      return "is void, which is how NumPy saves bfloat16 and float8; use safetensors for those";
    case 'S':
    case 'U':
      return "is text, not numbers";
    case 'M':
    case 'm':
      return "is a date or a time; save it as int64";
    default:
      return "is not supported; convert it to a bool, an integer, a float of 16 to 64 bits, or complex128";
  }
}

void read_dtype(Literals& text, Header& header) {
  if (text.take("["))
    throw invalid_argument("the dtype is structured; save each field as an array of its own");
  const std::string_view descr = text.string();
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* const known = std::ranges::find(kTypeCodes, code);
  if (code.empty() || known == kTypeCodes.end()) {
    throw invalid_argument("the dtype '{}' {}", printable(descr), why_unsupported(code));
  }
  header.dtype = static_cast<DType>(known - kTypeCodes.begin());
  header.big_endian = descr.starts_with('>') && size_of(header.dtype) > 1;
}

Header parse_dict(std::string_view dict) {
  Literals text(dict);
  Header header;
  std::set<std::string_view> missing = {"descr", "fortran_order", "shape"};
  text.expect("{");
  for (bool ended = text.take("}"); !ended; ended = text.ends_with("}")) {
    const std::string_view key = text.string();
    if (missing.erase(key) == 0) {
      throw invalid_argument("the .npy header has an unknown or repeated key '{}'", printable(key));
    }
    text.expect(":");
    if (key == "descr") read_dtype(text, header);
    if (key == "fortran_order") header.fortran_order = text.boolean();
    if (key == "shape") header.shape = text.tuple();
  }
  text.finish();
  if (!missing.empty()) throw invalid_argument("the .npy header lacks '{}'", *missing.begin());
  return header;
}

// Takes all that comes before the elements off `file`, and gives the dict.
std::string_view take_header(std::string_view& file) {
  if (file.starts_with("PK")) {
    throw invalid_argument(
        "this is a zip archive such as .npz, not a .npy file; unzip it to get one for each array");
  }
  if (!file.starts_with(kSignature))
    throw invalid_argument("this is not a .npy file: it lacks the signature");
  const auto take = [&file](std::size_t bytes) {
    if (file.size() < bytes) throw invalid_argument("the file is cut short inside its header");
    const std::string_view taken = file.substr(0, bytes);
    file.remove_prefix(bytes);
    return taken;
  };
  take(kSignature.size());
  const std::string_view version = take(kVersionBytes);
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    throw invalid_argument("the .npy format's version is {}.{}; only 1.0, 2.0 and 3.0 are known",
                           static_cast<std::uint8_t>(version[0]), static_cast<std::uint8_t>(version[1]));
  }
  const std::string_view field = take(version[0] == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  return take(length);
}

Tensor with_bytes_swapped(const Tensor& dense) {
  Tensor swapped = Tensor::empty(dense.shape(), dense.dtype());
  const bool has_two_parts = dense.dtype() == DType::kComplex64 || dense.dtype() == DType::kComplex128;
  const std::size_t width = size_of(dense.dtype()) / (has_two_parts ? 2 : 1);
  const std::size_t bytes = dense.bytes();
  std::byte* const to = swapped.mutable_data();
  for (std::size_t at = 0; at < bytes; at += width) {
    std::reverse_copy(dense.data() + at, dense.data() + at + width, to + at);
  }
  return swapped;
}

Tensor as_column_major(const Tensor& dense) {
  Strides strides;
  auto stride = static_cast<std::int64_t>(size_of(dense.dtype()));
  for (const std::int64_t extent : dense.shape()) {
    strides.push_back(stride);
    stride *= extent;
  }
  return Tensor::wrap(dense.data(), dense.dtype(), dense.shape(), std::move(strides), dense.storage());
}

}  // namespace

// Always version 1.0: kMaxRank extents come nowhere near its limit of 65,535 bytes.
std::string npy_header(DType dtype, const Shape& shape) {
  element_count(shape);
  const char order = size_of(dtype) == 1 ? '|' : '<';
  const std::string_view code = kTypeCodes[static_cast<std::size_t>(dtype)];
  if (code.empty()) throw invalid_argument(".npy has no {}; use safetensors", name_of(dtype));

  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}", order, code,
                                 to_string(shape));
  if (!shape.empty()) dict.append(kGrowthDigits - std::to_string(shape.front()).size(), ' ');
  const std::size_t unpadded = kSignature.size() + kVersionBytes + sizeof(std::uint16_t) + dict.size() + 1;
  dict.append(kNpyAlignment - unpadded % kNpyAlignment, ' ');
  dict += '\n';

  std::string header(kSignature);
  header += {1, 0, static_cast<char>(dict.size() % 256), static_cast<char>(dict.size() / 256)};
  return header + dict;
}

bool is_npy(const Storage& file) { return text_of(file).starts_with(kSignature); }

Tensor read_npy(const std::shared_ptr<Storage>& file) {
  std::string_view rest = text_of(*file);
  const Header header = parse_dict(take_header(rest));
  const std::size_t bytes = static_cast<std::size_t>(element_count(header.shape)) * size_of(header.dtype);
  if (bytes > rest.size()) {
    throw invalid_argument("the file is cut short: {} of shape {} needs {} bytes, and only {} are there",
                           name_of(header.dtype), to_string(header.shape), bytes, rest.size());
  }
  // NumPy would read the first array, and say nothing of the others.
  if (bytes < rest.size()) {
    throw invalid_argument("{} bytes follow the array; if more were appended, save each in a file of its own",
                           rest.size() - bytes);
  }
  Tensor tensor(file, file->size() - bytes, header.dtype, header.shape);
  if (header.big_endian) tensor = with_bytes_swapped(tensor);
  return header.fortran_order ? as_column_major(tensor) : tensor;
}

}  // namespace tensorhold
