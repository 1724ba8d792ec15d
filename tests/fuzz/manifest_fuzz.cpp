// Any text is refused as each of the JSON files, or reads back. After a record and a NUL comes a page, and
// the two are refused or loaded.
#include <algorithm>

#include "fuzz/target.h"
#include "services/partition/loader.h"

namespace tensorhold {
namespace {

template <class F>
void expect_round_trip(F parse, std::string_view text) {
  try {
    require_known_format(text);
  } catch (const Error&) {
    return;
  }
  if (const auto read = unless_refused([&] { return parse(text); })) {
    const std::string written = to_json(*read);
    invariant(to_json(parse(written)) == written, "what was read is written, and reads back");
  }
}

void load(Record record, std::string_view file) {
  static const auto host = std::make_shared<const Host>(Host{.map = Seat{{"ps-0"}}.map(),
                                                             .clock = std::make_shared<SteadyClock>(),
                                                             .pool = std::make_shared<BufferPool>()});
  const BudgetScope limited(std::make_shared<MemoryBudget>(16 << 20, nullptr));
  const std::shared_ptr<Storage> bytes = Storage::allocate(file.size());
  std::ranges::copy(file, reinterpret_cast<char*>(bytes->data()));
  try {
    Loader loader(host, 0, std::move(record), host->now());
    loader.add(read_safetensors(bytes));
    loader.finish();
  } catch (const Error& error) {
    invariant(is_utf8(error.what()), "a message is UTF-8");
  }
}

}  // namespace

void fuzz(std::string_view input) {
  const std::string_view text = input.substr(0, input.find('\0'));
  expect_round_trip(parse_manifest, text);
  expect_round_trip(parse_seat, text);
  expect_round_trip(parse_record, text);
  try {
    parse_clean_stop(text);
  } catch (const Error& error) {
    invariant(is_utf8(error.what()), "a message is UTF-8");
  }
  if (text.size() == input.size()) return;
  if (auto record = unless_refused([&] { return parse_record(text); }))
    load(std::move(*record), input.substr(text.size() + 1));
}

}  // namespace tensorhold
