// The keys of a parameter set or a publication, and a caller's tensors matched to them.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/fail.h"
#include "core/recycling.h"
#include "protocol/specs/object_spec.h"
#include "tensor/buffer_pool.h"
#include "tensorhold/parameters.h"

namespace tensorhold {

inline constexpr std::size_t kMaxKeys = 30'000;

// Throws kInvalidArgument for no keys, too many, a bad name or a repeated one. `what` starts the message.
void check_keys(std::string_view what, const std::vector<SetSpec::Key>& keys);

std::vector<std::string> names_of(const std::vector<SetSpec::Key>& keys);

// "key 'w'", or "the tensor" for the only key of a bare one.
std::string describe_key(const std::string& key);

// Whether elements that are stored as one dtype may be given, taken or sent as the other.
constexpr bool interchangeable(DType a, DType b) { return a == b || (is_floating(a) && is_floating(b)); }

// Constant.
struct KeyIndex {
  // `of` has been checked, and outlives the index.
  KeyIndex(const std::vector<SetSpec::Key>& of, const char* what);

  // Throws kInvalidArgument, with a message that starts with `verb` and the object's name.
  std::uint32_t index_of(const std::string& key, const char* verb, const std::string& name) const;

  const std::vector<SetSpec::Key>& keys;
  const char* noun;  // for messages
  std::unordered_map<std::string_view, std::uint32_t> by_name;
};

// At most one tensor for each key. It only refers to what it is given. Its methods throw kInvalidArgument.
class Matching {
 public:
  struct Match {
    const Tensor* tensor = nullptr;
    DType dtype = DType::kFloat32;  // that it travels in
  };

  Matching(const KeyIndex& index, const char* doing, const std::string& name)
      : verb(doing), index_(index), name_(name), matches_(index.keys.size()) {}

  std::uint32_t index_of(const std::string& key) const { return index_.index_of(key, verb, name_); }
  const Match& operator[](std::size_t index) const { return matches_[index]; }
  Match& operator[](std::size_t index) { return matches_[index]; }

  // Takes `tensor` as the key's, to travel as it is stored unless the caller changes that.
  Match& add(const std::string& key, const Tensor& tensor, const char* role);

  // Gives the tensors that a pull fills: the caller's, or new ones. They may be moved, but not copied.
  Tensors add_outputs(const PullOptions& options, BufferPool& pool);

  template <class... Args>
  Error refusal(fmt::format_string<const Args&...> format, const Args&... args) const {
    return refusal_for(fmt::format(format, args...));
  }

  const char* verb;  // "pull from"

 private:
  Tensors outputs_for(const PullOptions& options, BufferPool& pool) const;
  Error refusal_for(const std::string& reason) const;

  const KeyIndex& index_;
  const std::string& name_;
  RecycledVector<Match> matches_;
};

}  // namespace tensorhold
