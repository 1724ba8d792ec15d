#include "client/launch/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "core/fail.h"
#include "core/io/descriptor.h"
#include "core/text.h"

namespace tensorhold::launch {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

[[noreturn]] void fail_to_run(const Child& child, int error) {
  throw unavailable("cannot run '{}': {}", printable(child.command[0]), reason(error));
}

}  // namespace

pid_t spawn(Child child) {
  const std::vector<char*> argv = null_terminated(child.command);
  const std::vector<char*> envp = null_terminated(child.environment);
  const int first_unused =
      std::max(STDERR_FILENO, child.descriptors.empty() ? 0 : child.descriptors.rbegin()->first) + 1;

  std::vector<Descriptor> sources;  // above all the targets, so that none is overwritten before its turn
  for (auto& [target, source] : child.descriptors) {
    source = fcntl(source, F_DUPFD_CLOEXEC, first_unused);
    if (source < 0) fail_to_run(child, errno == EINVAL ? EMFILE : errno);  // EINVAL: the limit is too low
    sources.emplace_back(source);
  }

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const auto& [target, source] : child.descriptors)
    posix_spawn_file_actions_adddup2(&files, source, target);
#if __GLIBC_PREREQ(2, 34)
  posix_spawn_file_actions_addclosefrom_np(&files, first_unused);
#endif

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  pid_t pid = 0;
  const int failure = posix_spawnp(&pid, argv[0], &files, &attributes, argv.data(), envp.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (failure != 0) fail_to_run(child, failure);
  return pid;
}

std::vector<std::string> environment_without(std::initializer_list<std::string_view> prefixes) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (std::ranges::none_of(prefixes, [&](std::string_view prefix) { return variable.starts_with(prefix); }))
      variables.emplace_back(variable);
  }
  return variables;
}

std::string reason(int error) { return std::generic_category().message(error); }

}  // namespace tensorhold::launch
