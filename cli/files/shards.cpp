// Reads a model that is spread over several safetensors files.
#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/files/readers.h"
#include "core/fail.h"
#include "core/io/text_file.h"
#include "core/text.h"
#include "tensor/formats/safetensors.h"

namespace tensorhold::cli {
namespace {

namespace fs = std::filesystem;

using WeightMap = std::map<std::string, std::string>;  // each key's file

template <class F>
auto within(const std::string& file, F read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("'{}': {}", printable(file), error.what()));
  }
}

WeightMap weight_map_of(const Storage& index) {
  nlohmann::json parsed;
  try {
    parsed = nlohmann::json::parse(as_utf8(std::string(text_of(index))));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view what = error.what();
    throw invalid_argument("it is not valid JSON: {:.200}", printable(what.substr(what.find("] ") + 2)));
  }
  const auto found = parsed.find("weight_map");
  if (found == parsed.end() || !found->is_object()) {
    throw invalid_argument(
        "it is JSON text without a 'weight_map', and so not the index of a model's shards");
  }
  WeightMap files;
  for (const auto& [key, file] : found->items()) {
    const fs::path path = file.is_string() ? file.get<std::string>() : "";
    if (path.empty() || path.is_absolute() || std::ranges::count(path, "..") > 0 ||
        path.native().find('\0') != std::string::npos) {
      throw invalid_argument("the index must give '{}' the name of a file in its own folder", printable(key));
    }
    files.emplace(key, path.lexically_normal());
  }
  return files;
}

// Also gives the file that each key was found in. Metadata on which shards differ is not about the model.
std::pair<TensorFile, WeightMap> join_shards(const fs::path& folder, const std::set<std::string>& files) {
  TensorFile model;
  WeightMap found;
  std::set<std::string> disputed;
  for (const std::string& file : files) {
    TensorFile shard = within(file, [&] { return read_safetensors_file(map_file(folder / file)); });
    for (auto& [key, tensor] : shard.tensors) {
      if (const auto [first, is_new] = found.emplace(key, file); !is_new) {
        throw invalid_argument("'{}' is in both '{}' and '{}'", printable(key), printable(first->second),
                               printable(file));
      }
      model.tensors.emplace_back(std::move(key), std::move(tensor));
    }
    for (const auto& [key, value] : shard.metadata) {
      if (model.metadata.emplace(key, value).first->second != value) disputed.insert(key);
    }
  }
  for (const std::string& key : disputed) model.metadata.erase(key);
  return {std::move(model), std::move(found)};
}

// All the shards of the model that "NAME-00001-of-00003.safetensors" is one of. Any other file stands alone.
std::set<std::string> run_of(const std::string& file) {
  constexpr std::string_view kPattern = "-00000-of-00000.safetensors";
  constexpr std::size_t kCountAt = 10;
  const auto fits = [](char pattern, char c) { return pattern == '0' ? c >= '0' && c <= '9' : pattern == c; };
  const std::size_t stem = file.size() - std::min(file.size(), kPattern.size());
  if (!std::ranges::equal(kPattern, file.substr(stem), fits)) return {file};
  const int count = std::stoi(file.substr(stem + kCountAt));
  std::set<std::string> run = {file};
  for (int number = 1; number <= count; ++number) {
    run.insert(fmt::format("{}-{:05}-of-{:05}.safetensors", file.substr(0, stem), number, count));
  }
  return run;
}

Error several_models(const std::set<std::string>& files) {
  return invalid_argument("it is a folder that may hold several models; name one of {}",
                          quoted_list({files.begin(), files.end()}));
}

}  // namespace

bool is_index(const Storage& file, const fs::path& path) {
  constexpr std::size_t kEnoughBytes = 256;
  const std::string start = as_utf8(std::string(text_of(file).substr(0, kEnoughBytes)));
  // The length that starts a safetensors file may look like a brace, but it has zeros.
  if (start.find('\0') != std::string::npos) return false;
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  return path.extension() == ".json" || (first != std::string::npos && start[first] == '{');
}

TensorFile read_indexed(const Storage& index, const fs::path& folder) {
  const WeightMap listed = weight_map_of(index);
  std::set<std::string> files;
  for (const auto& [key, file] : listed) files.insert(file);
  auto [model, found] = join_shards(folder, files);

  constexpr const char* kAdvice = "the index and the shards are not of the same model";
  for (const auto& [key, file] : listed) {
    if (const auto place = found.extract(key); !place || place.mapped() != file) {
      throw invalid_argument("{}: '{}' lacks '{}'", kAdvice, printable(file), printable(key));
    }
  }
  if (!found.empty()) {
    const auto& [key, file] = *found.begin();
    throw invalid_argument("{}: the index lacks '{}' of '{}'", kAdvice, printable(key), printable(file));
  }
  return std::move(model);
}

TensorFile read_folder(const fs::path& folder) {
  std::set<std::string> indexes;
  std::set<std::string> files;
  std::error_code failure;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, failure)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.')) continue;
    if (name.ends_with(".safetensors")) files.insert(name);
    if (name.ends_with(".json") && name.find(".safetensors.index.") != std::string::npos)
      indexes.insert(name);
  }
  if (failure) throw unavailable("{}", failure.message());

  if (indexes.size() > 1) throw several_models(indexes);
  if (indexes.size() == 1) {
    const std::string& index = *indexes.begin();
    // Saving a model again, in another number of files, can leave the older one behind.
    const std::string whole = index.substr(0, index.find(".index."));
    if (files.contains(whole)) throw several_models({index, whole});
    return within(index, [&] { return read_indexed(*map_file(folder / index), folder); });
  }
  if (files.empty()) throw invalid_argument("it is a folder without a .safetensors file; name a file in it");
  const std::set<std::string> run = run_of(*files.begin());
  if (!std::ranges::includes(run, files)) throw several_models(files);
  return join_shards(folder, run).first;
}

}  // namespace tensorhold::cli
