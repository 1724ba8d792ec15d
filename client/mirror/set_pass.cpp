// Brings the copy of a parameter set up to date. Its readers go from one version of the source to another.
#include <xxhash.h>

#include <algorithm>

#include "client/admin/staged_import.h"
#include "client/mirror/passes.h"
#include "client/sets/set_state.h"
#include "core/internals.h"

namespace tensorhold {
namespace {

bool has_same_keys(const SetSpec& one, const SetSpec& other) {
  return std::ranges::equal(one.keys, other.keys, [](const SetSpec::Key& a, const SetSpec::Key& b) {
    return a.name == b.name && a.shape == b.shape && a.stored() == b.stored();
  });
}

// A set's version does not count assigns and loads, so only its contents tell whether it has changed.
std::string digest_of(const Tensors& values) {
  std::uint64_t digest = 0;
  for (const auto& [key, tensor] : values)
    digest = XXH3_64bits_withSeed(tensor.data(), tensor.bytes(), digest);
  return fmt::format("{:016x}", digest);
}

}  // namespace

Synced sync_set(const MirrorPass& pass, const ParameterSet& source, const std::optional<ParameterSet>& copy,
                std::string& written) {
  const std::string last = std::exchange(written, "");
  const SetSpec& spec = state_of(source)->spec;
  if (copy) pass.require_own(*state_of(source), *state_of(*copy), has_same_keys(spec, state_of(*copy)->spec));

  Tensors values;
  std::uint64_t bytes = 0;
  for (const SetSpec::Key& key : spec.keys)
    bytes += values.emplace_back(key.name, Tensor::empty(key.shape, key.stored())).second.bytes();
  const Duration patience = time_for_bytes(bytes, pass.timeout);
  source.pull({.out = values, .timeout = patience});
  const std::string mark = digest_of(values);
  const Metadata metadata = MirrorPass::metadata(*state_of(source), mark, pass.start);

  bool has_changed = true;
  if (copy) {
    StagedImport staged = StagedImport::into(*state_of(*copy), pass.timeout);
    has_changed = mark != last || !staged.all_have(mark);
    if (has_changed) staged.add(values);
    staged.check();
    staged.commit(metadata);
  } else if (const ParameterSet made =
                 pass.target.parameters(pass.name, values, {.timeout = patience, .metadata = metadata});
             !made.created()) {
    return sync_set(pass, source, made, written);
  }
  written = mark;
  return {.whole = has_changed, .bytes = has_changed ? static_cast<std::int64_t>(bytes) : 0};
}

}  // namespace tensorhold
