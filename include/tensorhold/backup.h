// A whole cluster's sets, tables and publications, to and from a folder on this machine. Both directions go a
// page at a time, and the owners need no access to the folder.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tensorhold/client.h"

namespace tensorhold {

// Called now and then. `total` may be an estimate.
using ProgressSink = std::function<void(std::string_view doing, std::uint64_t done, std::uint64_t total)>;

struct CopiedObject {
  std::string name;
  std::string kind;  // as in ObjectInfo
  std::uint64_t bytes = 0;

  // "saved", "restored", "already restored", "used since restored", or "incomplete" if the backup lacks a
  // part of it.
  std::string result;
};

// Consistent as a checkpoint is. `folder` is new, empty, or has a backup that was broken off; else this
// throws kConflict. It goes on through an owner's clean restart. The client's timeout is for each page.
std::vector<CopiedObject> back_up(const Client& client, const std::string& folder,
                                  const ProgressSink& progress = {});

struct RestoreOptions {
  // Asked once, if the cluster has objects with the backup's names. Unless it says true, that is a kConflict.
  std::function<bool(const std::vector<std::string>& names)> may_replace;

  ClientOptions client;  // its name is not used
  ProgressSink progress;
};

// Onto any number of owners. It checks the whole backup before it changes anything. Nobody can open an
// object before it is whole, and a second run passes over those that the first has finished. Owners with a
// data directory then take a checkpoint.
std::vector<CopiedObject> restore_backup(const std::string& address, const std::string& folder,
                                         const RestoreOptions& options = {});

struct VerifiedCheckpoint {
  std::string path;
  std::string owner;
  std::string tag;
  double time = 0;  // in Unix seconds
  std::int64_t objects = 0;
  std::uint64_t bytes = 0;
  std::string damage;  // empty if there is none

  // The objects whose trained weights have a NaN or Inf in it.
  std::vector<std::string> not_finite;
};

// Reads every checkpoint in `folder`, which is a data directory, a backup or one checkpoint. Throws kNotFound
// if it is none of them. Whatever else would make an owner refuse a data directory, or go back in it, gets an
// item of its own, with only `path` and `damage`.
std::vector<VerifiedCheckpoint> verify_checkpoints(const std::string& folder,
                                                   const ProgressSink& progress = {});

}  // namespace tensorhold
