// psctl keygen: the keys of a cluster and of its clients.
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "cli/commands/commands.h"
#include "cli/flag_values.h"
#include "core/fail.h"
#include "core/io/disk.h"
#include "core/io/text_file.h"
#include "core/text.h"
#include "transport/auth/curve_keys.h"

namespace tensorhold::cli {
namespace {

struct KeygenOptions {
  std::string folder;
  std::string name;  // of one more key; empty for a new set of keys
  Role role = Role::kWorker;
};

constexpr const char* kOwnerKey = "owner.key";
constexpr const char* kAuthorizedKeys = "authorized_keys";

class KeyFolder {
 public:
  explicit KeyFolder(std::string path) : path_(std::move(path)) {}

  void create() {
    for (const char* name : {kOwnerKey, kAuthorizedKeys, "admin.key", "worker.key", "reader.key"})
      require_free(name);
    disk_->make_folder(path_);
    const Credentials owner = Credentials::generate();
    write(kOwnerKey, owner.file_text(), "owner", "psd --key-file");
    std::string list =
        "# Each line is a role, a public key and a name. After a change, send each psd a SIGHUP.\n";
    for (const Role role : {Role::kAdmin, Role::kWorker, Role::kReader}) {
      list += add_client(owner.cluster, {role, std::string(name_of(role))});
    }
    write(kAuthorizedKeys, list, "", "psd --authorized-keys");
  }

  void add(const Grant& grant) {
    const auto is_plain = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '@';
    };
    if (!std::ranges::all_of(grant.name, is_plain)) {
      throw invalid_argument("--add: the name is a file's too, so use letters, digits, '-', '_', '.' or '@'");
    }
    require_free(grant.name + ".key");
    const Credentials owner = Credentials::read(path_ + "/" + kOwnerKey);
    const std::string authorized = path_ + "/" + kAuthorizedKeys;
    read_authorized_keys(authorized);
    std::string list;
    for (const std::string& line : read_lines(authorized, "list of authorized keys")) list += line + "\n";
    list += add_client(owner.cluster, grant);

    // It holds no secret, and psd may run as another user, who was given it.
    const std::filesystem::perms mode = std::filesystem::status(authorized).permissions();
    write(kAuthorizedKeys, list, "", "copy it to every psd, and send each a SIGHUP");
    std::filesystem::permissions(authorized, mode);
  }

  List written;

 private:
  void require_free(const std::string& name) const {
    if (!has_entry(*disk_, path_, name)) return;
    throw conflict("'{}/{}' exists, and is left as it is; for one more key, give --add with a new name",
                   printable(path_), name);
  }

  // Gives its line among the authorized keys.
  std::string add_client(const std::string& cluster, const Grant& grant) {
    const Credentials key = Credentials::generate(cluster);
    write(grant.name + ".key", key.file_text(), name_of(grant.role),
          "key_file, --key-file or $TENSORHOLD_KEY_FILE");
    return authorized_line(key.id(), grant);
  }

  void write(const std::string& name, std::string_view text, std::string_view role, const char* use) {
    replace_file(*disk_, path_, name, text);
    written.emplace_back(
        Dict{{"file", path_ + "/" + name}, {"role", role.empty() ? Value() : role}, {"use", use}});
  }

  std::string path_;
  std::shared_ptr<Disk> disk_ = system_disk();
};

Findings keygen(const KeygenOptions& options) {
  umask(S_IRWXG | S_IRWXO);  // so that no secret can be read even for a moment
  KeyFolder folder(options.folder);
  if (options.name.empty()) {
    folder.create();
  } else {
    folder.add({options.role, options.name});
  }
  return {
      {.columns = {{"file", "FILE"}, {"role", "ROLE"}, {"use", "USE"}}, .rows = std::move(folder.written)}};
}

}  // namespace

void declare_keygen(Command psctl) {
  const Command command =
      psctl.add_command("keygen", "Write the keys for a cluster and its clients",
                        "psctl keygen keys\n  psctl keygen keys --add alice --role admin");
  KeygenOptions& out = runs(command, keygen);
  add_folder(command, "Where the keys go", out.folder);
  const Flag add = command.add_option("--add", "NAME", "One more key, for the set that is in DIR",
                                      [&](const std::string& text) {
                                        check_name("a name", text);
                                        out.name = text;
                                      });
  const auto take_role = [&](const std::string& text) {
    out.role = parse_role(one_of(text, {"reader", "worker", "admin"}));
  };
  command.add_option("--role", "reader|worker|admin", "Of that key [worker]", take_role).needs(add);
}

}  // namespace tensorhold::cli
