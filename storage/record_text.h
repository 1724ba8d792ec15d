// Records to and from text, a key at a time. As one tree of JSON, a record would take 2 KB for each key.
#pragma once

#include "storage/json.h"

namespace tensorhold::json {

// The text of an object that has fields, without its closing brace.
std::string left_open(const Json& object);

// Adds a field to an object that is open.
template <class Items, class F>
void write_array(std::string_view field, const Items& items, F write, const TextSink& out) {
  out(fmt::format(",\n \"{}\": [", field));
  const char* separator = "\n  ";
  for (const auto& item : items) {
    out(std::exchange(separator, ",\n  "));
    out(write(item).dump(-1, ' ', false, Json::error_handler_t::replace));
  }
  out("]");
}

// Writes the record without its closing brace, so that the caller can add fields.
void write_record(const Record& record, const TextSink& out);

// Follows a parser through records that lie `depth` levels down, and takes their keys and slices from it.
class RecordReader {
 public:
  explicit RecordReader(int depth) : depth_(depth) {}

  // Whether the parser is to keep what it has read.
  bool on_event(int depth, Event event, const Json& parsed);

  // Whether the event is the end of an object in the record's array `field`.
  bool ends_item_of(std::string_view field, int depth, Event event) const {
    return event == Event::object_end && depth == depth_ + 2 && field_ == field;
  }

  // `rest` is what the parser has kept of the record.
  Record finish(const Json& rest);

 private:
  int depth_;
  std::string field_;
  std::vector<SetSpec::Key> keys_;
  std::vector<SetSpec::Slice> slices_;
};

}  // namespace tensorhold::json
