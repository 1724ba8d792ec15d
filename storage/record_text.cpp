#include "storage/record_text.h"

namespace tensorhold {
namespace json {

std::string left_open(const Json& object) {
  std::string written = dump(object);
  written.resize(written.rfind("\n}"));
  return written;
}

void write_record(const Record& record, const TextSink& out) {
  out(left_open(from_record(record)));
  if (record.spec.table) return;
  write_array("keys", record.spec.keys, from_key, out);
  write_array("slices", record.spec.slices, from_slice, out);
}

bool RecordReader::on_event(int depth, Event event, const Json& parsed) {
  if (event == Event::key && depth == depth_ + 1) field_ = text(parsed);
  if (ends_item_of("keys", depth, event)) {
    keys_.push_back(to_key(parsed));
  } else if (ends_item_of("slices", depth, event)) {
    slices_.push_back(to_slice(parsed));
  } else {
    return true;
  }
  return false;
}

Record RecordReader::finish(const Json& rest) {
  Record record = to_record(rest);
  record.spec.keys = std::exchange(keys_, {});
  record.spec.slices = std::exchange(slices_, {});
  return record;
}

}  // namespace json

std::string to_json(const Record& record) {
  std::string written;
  json::write_record(record, [&written](std::string_view more) { written += more; });
  return written + "\n}\n";
}

Record parse_record(std::string_view json) {
  json::RecordReader reader(0);
  return json::parse(json, std::bind_front(&json::RecordReader::finish, &reader),
                     std::bind_front(&json::RecordReader::on_event, &reader));
}

}  // namespace tensorhold
