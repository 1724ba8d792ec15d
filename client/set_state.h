// What is behind a ParameterSet.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "rref/holder.h"
#include "tensorhold/parameters.h"

namespace tensorhold {

struct ParameterSet::State {
  // `opened` has been checked.
  State(std::shared_ptr<Holder> of, const std::string& name, result::Opened opened, bool won);

  SetId id_for(MemberIndex owner) const { return {id.name, id.generation, incarnations[owner]}; }

  const std::shared_ptr<Holder> holder;
  const SetId id;
  const SetSpec spec;
  const std::vector<Incarnation> incarnations;  // by member
  const bool created;
  const MemberIndex home;
  const std::vector<MemberIndex> owners;
  std::map<std::string, std::uint32_t, std::less<>> key_indexes;  // constant

  std::atomic<std::uint64_t> version = 0;
  std::mutex mutex;  // guards optimizer
  std::optional<Optimizer> optimizer;
};

}  // namespace tensorhold
