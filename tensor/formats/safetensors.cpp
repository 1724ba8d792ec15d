#include "tensor/formats/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>

#include "core/fail.h"
#include "core/text.h"
#include "tensor/storage.h"

namespace tensorhold {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "the format's numbers are used as they lie");

constexpr std::size_t kLengthBytes = 8;
constexpr std::size_t kAlignment = 64;
constexpr std::size_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr std::size_t kMaxDepth = 16;                 // it needs 3; the rest is for fields that we ignore
constexpr const char* kMetadata = "__metadata__";

// In the order of DType. "C128" is for our own pages: the format has no name for complex128.
constexpr std::array<std::string_view, kNumDTypes> kDTypeNames = {
    "BOOL",    "I8",      "I16", "I32",  "I64", "U8",  "U16",     "U32", "U64",
    "F8_E4M3", "F8_E5M2", "F16", "BF16", "F32", "F64", "F8_E8M0", "C64", "C128"};

struct Entry {
  TensorOutline outline;
  std::uint64_t begin = 0;  // counted from the end of the header
  std::uint64_t end = 0;
};

// A file decides how long its words are, but not how long our messages are.
std::string excerpt(std::string_view text) {
  constexpr std::size_t kMostBytes = 200;
  return printable(text.substr(0, kMostBytes)) + (text.size() > kMostBytes ? "..." : "");
}

// Builds nothing. It finds what the parser would let pass: it keeps the last of two equal keys, and
// follows any depth.
class JsonCheck final : public Json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(std::int64_t) override { return true; }
  bool number_unsigned(std::uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }
  bool start_object(std::size_t) override { return enter(); }
  bool start_array(std::size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(std::string& key) override {
    if (!keys_.back().insert(key).second) throw invalid_argument("the header has '{}' twice", excerpt(key));
    return true;
  }

  bool parse_error(std::size_t position, const std::string&, const Json::exception&) override {
    throw invalid_argument("the header is not valid JSON, at its byte {}", position);
  }

 private:
  bool enter() {
    if (keys_.size() == kMaxDepth) throw invalid_argument("the header nests deeper than {}", kMaxDepth);
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;  // of each level that is open
};

// What people have in hand when they think that they have weights. Empty if it is none of those.
std::string_view mistaken_for_weights(std::string_view file) {
  const std::string_view start = file.substr(0, 256);
  if (start.starts_with("PK\x03\x04") && start.find(".npy") != std::string_view::npos) {
    return "a NumPy .npz archive; load it with NumPy, and save it with safetensors.numpy.save_file";
  }
  if (start.starts_with("PK\x03\x04")) {
    return "a zip archive, as torch.save makes (.bin, .pt); load it with torch, and save it with "
           "safetensors.torch.save_file";
  }
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    return "a pickle, as an older torch.save makes (.bin, .pt); load it with torch, and save it with "
           "safetensors.torch.save_file";
  }
  if (start.starts_with("\x93NUMPY")) return "a NumPy .npy file";
  if (start.starts_with("GGUF")) return "a GGUF file; look for the model's .safetensors";
  if (start.starts_with("\x1f\x8b")) return "compressed with gzip; unpack it first";

  const std::string_view text =
      start.substr(std::min(start.find_first_not_of("\xEF\xBB\xBF \t\r\n"), start.size()));
  if (text.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer; fetch what it points to with `git lfs pull`";
  }
  for (const char* tag : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<head"}) {
    if (text.starts_with(tag)) return "an HTML page; download the raw file, not the page that shows it";
  }
  if (text.starts_with('{') && text.find('\0') == std::string_view::npos) {
    return "JSON text; if it is the index of a model in shards, the tensors are in the files that it names";
  }
  return {};
}

std::string_view header_of(std::string_view file) {
  if (file.empty()) throw invalid_argument("the file is empty");
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), std::min(file.size(), kLengthBytes));
  const std::string_view rest = file.substr(std::min(file.size(), kLengthBytes));
  const std::size_t opening = rest.find_first_not_of(" \t\r\n");

  // A length can look like another format's signature, so those count only once this test has failed.
  if (length > kMaxHeaderBytes || opening == std::string_view::npos || rest[opening] != '{') {
    if (const std::string_view other = mistaken_for_weights(file); !other.empty()) {
      throw invalid_argument("this is not a safetensors file, but {}", other);
    }
    if (rest.empty()) throw invalid_argument("the file is cut short: it has only {} bytes", file.size());
    throw invalid_argument(
        "this is not a safetensors file: those start with a length of at most {} and a JSON object",
        kMaxHeaderBytes);
  }
  if (length > rest.size()) {
    throw invalid_argument("the file is cut short: its header needs {} bytes, and only {} are there", length,
                           rest.size());
  }
  return rest.substr(0, length);
}

Json parse_header(std::string_view header) {
  // The parser would take it for the end, and never see what follows.
  if (const std::size_t zero = header.find('\0'); zero != std::string_view::npos) {
    throw invalid_argument("the header is not valid JSON, at its byte {}", zero + 1);
  }
  JsonCheck check;
  Json::sax_parse(header, &check);
  return Json::parse(header);
}

FileMetadata metadata_in(const Json& field) {
  if (field.is_null()) return {};
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (field.is_object() && std::ranges::all_of(field, is_string)) return field.get<FileMetadata>();
  throw invalid_argument("the header's {} must map strings to strings", kMetadata);
}

std::string metadata_field(const FileMetadata& metadata) {
  if (metadata.empty()) return {};
  for (const auto& [key, value] : metadata) {
    if (!is_utf8(key) || !is_utf8(value))
      throw invalid_argument("the metadata '{}' is not UTF-8", excerpt(key));
  }
  return fmt::format(R"("{}":{})", kMetadata, Json(metadata).dump());
}

std::vector<std::int64_t> counts_in(const Json& fields, const char* key) {
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() &&
           value.get<std::uint64_t>() <= std::uint64_t{std::numeric_limits<std::int64_t>::max()};
  };
  const auto list = fields.find(key);
  if (list == fields.end() || !list->is_array() || !std::ranges::all_of(*list, is_count)) {
    throw invalid_argument("its '{}' must be a list of whole numbers from 0 to 2^63 - 1", key);
  }
  return list->get<std::vector<std::int64_t>>();
}

DType dtype_in(const Json& fields) {
  const auto field = fields.find("dtype");
  if (field == fields.end() || !field->is_string()) throw invalid_argument("its 'dtype' must be a string");
  const auto& name = field->get_ref<const std::string&>();
  const auto* const known = std::ranges::find(kDTypeNames, name);
  if (known == kDTypeNames.end()) {
    throw invalid_argument("its dtype '{}' is not supported; convert it to one that is, such as F32 or BF16",
                           excerpt(name));
  }
  return static_cast<DType>(known - kDTypeNames.begin());
}

std::uint64_t bytes_of(const TensorOutline& tensor) {
  return static_cast<std::uint64_t>(element_count(tensor.shape)) * size_of(tensor.dtype);
}

Entry entry_of(const std::string& name, const Json& fields) {
  try {
    if (!fields.is_object())
      throw invalid_argument("it must be an object with dtype, shape and data_offsets");
    TensorOutline outline{name, dtype_in(fields), counts_in(fields, "shape")};
    const std::vector<std::int64_t> offsets = counts_in(fields, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1]) {
      throw invalid_argument("its 'data_offsets' must be a start, and an end that is not before it");
    }
    const auto begin = static_cast<std::uint64_t>(offsets[0]);
    const auto end = static_cast<std::uint64_t>(offsets[1]);
    if (end - begin != bytes_of(outline)) {
      throw invalid_argument("{} of shape {} takes {} bytes, but its offsets span {}", name_of(outline.dtype),
                             to_string(outline.shape), bytes_of(outline), end - begin);
    }
    return {std::move(outline), begin, end};
  } catch (const Error& error) {
    throw invalid_argument("tensor '{}': {}", excerpt(name), error.what());
  }
}

// The entries, which are sorted, must cover each of the bytes once.
void check_coverage(const std::vector<Entry>& entries, std::uint64_t bytes) {
  const Entry* last = nullptr;
  std::uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (last != nullptr && entry.begin < covered) {
      throw invalid_argument("tensors '{}' and '{}' overlap", excerpt(last->outline.name),
                             excerpt(entry.outline.name));
    }
    if (entry.begin > covered) {
      throw invalid_argument("there is a gap of {} bytes before tensor '{}'", entry.begin - covered,
                             excerpt(entry.outline.name));
    }
    last = &entry;
    covered = entry.end;
  }
  if (covered > bytes) {
    throw invalid_argument("the file is cut short: its tensors need {} bytes, and only {} are there", covered,
                           bytes);
  }
  if (covered < bytes) throw invalid_argument("{} bytes at the end belong to no tensor", bytes - covered);
}

}  // namespace

std::string safetensors_header(const std::vector<TensorOutline>& tensors, const FileMetadata& metadata) {
  std::string header(kLengthBytes, '\0');
  header += '{' + metadata_field(metadata);
  std::set<std::string_view> names;
  std::uint64_t offset = 0;
  for (const TensorOutline& tensor : tensors) {
    const std::string& name = tensor.name;
    if (name == kMetadata) throw invalid_argument("safetensors reserves the name '{}'", name);
    if (!is_utf8(name)) throw invalid_argument("the name '{}' is not UTF-8", excerpt(name));
    if (!names.insert(name).second) throw invalid_argument("the name '{}' is given twice", excerpt(name));
    const std::uint64_t end = offset + bytes_of(tensor);
    if (end > std::uint64_t{std::numeric_limits<std::int64_t>::max()}) {
      throw invalid_argument("the tensors are too big for one file");
    }
    header += fmt::format(R"({}{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                          names.size() > 1 || !metadata.empty() ? "," : "", Json(name).dump(),
                          kDTypeNames[static_cast<std::size_t>(tensor.dtype)], Json(tensor.shape).dump(),
                          offset, end);
    offset = end;
  }
  header += '}';
  header.append((kAlignment - header.size() % kAlignment) % kAlignment, ' ');

  const std::uint64_t length = header.size() - kLengthBytes;
  if (length > kMaxHeaderBytes) {
    throw invalid_argument("the names and shapes take {} bytes; safetensors allows {}", length,
                           kMaxHeaderBytes);
  }
  std::memcpy(header.data(), &length, kLengthBytes);
  return header;
}

NamedTensors read_safetensors(const std::shared_ptr<Storage>& file) {
  const std::string_view header = header_of({reinterpret_cast<const char*>(file->data()), file->size()});
  const Json parsed = parse_header(header);
  std::vector<Entry> entries;
  for (const auto& [name, fields] : parsed.get_ref<const Json::object_t&>()) {
    if (name == kMetadata) {
      metadata_in(fields);
    } else {
      entries.push_back(entry_of(name, fields));
    }
  }
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });

  const std::size_t start = kLengthBytes + header.size();
  check_coverage(entries, file->size() - start);
  NamedTensors tensors;
  tensors.reserve(entries.size());
  for (auto& [outline, begin, end] : entries) {
    tensors.emplace_back(std::move(outline.name),
                         Tensor(file, start + begin, outline.dtype, std::move(outline.shape)));
  }
  return tensors;
}

FileMetadata read_safetensors_metadata(const Storage& file) {
  const Json parsed = parse_header(header_of({reinterpret_cast<const char*>(file.data()), file.size()}));
  return parsed.contains(kMetadata) ? metadata_in(parsed.at(kMetadata)) : FileMetadata();
}

}  // namespace tensorhold
