#include "storage/manifest.h"

#include <fmt/format.h>

#include "protocol/codec/body.h"
#include "protocol/specs/set_spec.h"
#include "storage/record_text.h"

namespace tensorhold {
namespace {

using json::array_of;
using json::each;
using json::hex;
using json::Json;
using json::text;
using json::whole;

constexpr const char* kSlotMap = "slot % members";

void check_format(const Json& from) {
  const std::int64_t format = whole(from.at("format"));
  if (format > kFormat) {
    throw conflict("it has format {}, and this release reads up to {}; use the release that wrote it", format,
                   kFormat);
  }
  if (format < 1) throw invalid_argument("there is no format {}", format);
}

Json from_seat(const Seat& seat) {
  return {{"format", kFormat},
          {"members", seat.members},
          {"member", seat.members.at(seat.member)},
          {"slots", PartitionMap::kSlots},
          {"slot_map", kSlotMap}};
}

Seat to_seat(const Json& from) {
  check_format(from);
  const Seat given{each(from.at("members"), text)};
  const ClusterMap map = given.map();
  const auto member = std::ranges::find(given.members, text(from.at("member")));
  if (member == given.members.end() || Seat::of(map, 0) != given ||
      whole<std::size_t>(from.at("slots")) != PartitionMap::kSlots || text(from.at("slot_map")) != kSlotMap) {
    throw invalid_argument("its members and slots do not add up");
  }
  return Seat::of(map, map.index_of(*member));
}

PageFile to_page_file(const Json& from) {
  PageFile file{text(from.at("file")), whole<std::uint64_t>(from.at("bytes")), json::id(from.at("xxh3"))};
  const bool is_plain = file.name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
  if (!is_plain || !file.name.ends_with(".safetensors"))
    throw invalid_argument("a page's file has a bad name");
  return file;
}

Json from_page_file(const PageFile& file) {
  return {{"file", file.name}, {"bytes", file.bytes}, {"xxh3", hex(file.checksum)}};
}

// Takes each object out of the tree as soon as the parser has read it.
class ObjectsReader {
 public:
  bool on_event(int depth, json::Event event, const Json& parsed) {
    if (depth == 1 && event == json::Event::key) in_objects_ = parsed == "objects";
    if (!in_objects_ || depth < kObjectDepth) return true;
    if (event == json::Event::object_end && depth == kObjectDepth) {
      if (!parsed.at("pages").get_ref<const Json::array_t&>().empty())
        throw invalid_argument("a page is no object");
      objects.push_back({records_.finish(parsed), std::exchange(pages_, {})});
      return false;
    }
    if (!records_.ends_item_of("pages", depth, event)) return records_.on_event(depth, event, parsed);
    pages_.push_back(to_page_file(parsed));
    return false;
  }

  std::vector<StoredObject> objects;

 private:
  static constexpr int kObjectDepth = 2;

  bool in_objects_ = false;
  json::RecordReader records_{kObjectDepth};
  std::vector<PageFile> pages_;
};

Json from_answer(const std::pair<const RequestId, Body>& answer) {
  const Result result = decode_result({answer.first, answer.second});
  Json to = {{"request", answer.first}};
  if (const auto* number = std::get_if<result::Number>(&result)) to["number"] = *number;
  if (const auto* numbers = std::get_if<result::Numbers>(&result)) to["numbers"] = *numbers;
  return to;
}

Result to_result(const Json& answer) {
  if (answer.contains("number")) return whole<result::Number>(answer.at("number"));
  return answer.contains("numbers") ? Result(each(answer.at("numbers"), whole<result::Number>)) : Result();
}

Farewell to_farewell(const Json& said) {
  Farewell farewell{whole<RequestId>(said.at("admitted")), each(said.at("deferred"), whole<RequestId>),
                    each(said.at("pushed"), whole<RequestId>)};
  if (!said.contains("answered")) return farewell;
  for (const Json& answer : said.at("answered")) {
    const auto id = whole<RequestId>(answer.at("request"));
    farewell.answered.emplace(id, encode_result(id, to_result(answer)).body);
  }
  return farewell;
}

}  // namespace

Seat Seat::of(const ClusterMap& map, MemberIndex member) {
  Seat seat{.member = member};
  for (const Member& each : map.members()) seat.members.push_back(each.name);
  return seat;
}

ClusterMap Seat::map() const {
  std::vector<Member> placed;
  placed.reserve(members.size());
  for (const std::string& name : members)
    placed.push_back({name, fmt::format("stored:{}", placed.size() + 1)});
  return ClusterMap(std::move(placed));
}

std::string Seat::describe() const {
  return fmt::format("'{}' among {}", members.at(member), quoted_list(members));
}

std::uint64_t StoredObject::bytes() const {
  std::uint64_t total = 0;
  for (const PageFile& page : pages) total += page.bytes;
  return total;
}

std::uint64_t Manifest::bytes() const {
  std::uint64_t total = 0;
  for (const StoredObject& object : objects) total += object.bytes();
  return total;
}

std::string to_json(const Seat& seat) { return json::dump(from_seat(seat)); }

Seat parse_seat(std::string_view json) { return json::parse(json, to_seat); }

ManifestWriter::ManifestWriter(const Seat& seat, const Heading& heading, TextSink out)
    : out_(std::move(out)) {
  Json to = from_seat(seat);
  to.update({{"id", hex(heading.id)},
             {"tag", heading.tag},
             {"cause", heading.cause},
             {"time", heading.time},
             {"names", heading.names},
             {"memory_limit", heading.memory_limit}});
  out_(json::left_open(to) + ",\n \"objects\": [");
}

void ManifestWriter::add(const StoredObject& object) {
  out_(std::exchange(separator_, ",\n"));
  json::write_record(object.record, out_);
  json::write_array("pages", object.pages, from_page_file, out_);
  out_("\n}");
}

void ManifestWriter::finish(const std::vector<std::string>& not_finite) {
  out_("]");
  json::write_array("not_finite", not_finite, [](const std::string& name) { return Json(name); }, out_);
  out_("\n}\n");
}

std::string to_json(const Manifest& manifest) {
  std::string written;
  ManifestWriter writer(manifest.seat, manifest.heading,
                        [&written](std::string_view more) { written += more; });
  for (const StoredObject& object : manifest.objects) writer.add(object);
  writer.finish(manifest.heading.not_finite);
  return written;
}

Manifest parse_manifest(std::string_view json) {
  ObjectsReader reader;
  const auto read_rest = [&reader](const Json& from) {
    Manifest read{to_seat(from)};
    read.heading = {json::id(from.at("id")),
                    text(from.at("tag")),
                    text(from.at("cause")),
                    from.at("time").get<double>(),
                    each(from.at("names"), text),
                    each(from.value("not_finite", Json::array()), text),
                    whole<std::uint64_t>(from.value("memory_limit", Json(0)))};
    if (!from.at("objects").get_ref<const Json::array_t&>().empty())
      throw invalid_argument("a record is no object");
    read.objects = std::move(reader.objects);
    return read;
  };
  Manifest manifest = json::parse(json, read_rest, std::bind_front(&ObjectsReader::on_event, &reader));
  const ClusterMap map = manifest.seat.map();
  for (const StoredObject& object : manifest.objects) check_spec(object.record.spec, map);
  return manifest;
}

std::string to_json(const CleanStop& stop) {
  const auto from_farewell = [](const Farewells::value_type& said) -> Json {
    return {{"lease", hex(said.first)},
            {"admitted", said.second.admitted},
            {"deferred", said.second.deferred},
            {"pushed", said.second.pushed},
            {"answered", array_of(said.second.answered, from_answer)}};
  };
  return json::dump({{"format", kFormat},
                     {"checkpoint", hex(stop.checkpoint)},
                     {"history", hex(stop.history.id)},
                     {"history_start", stop.history.start},
                     {"rolled_back", stop.rolled_back},
                     {"farewells", array_of(stop.farewells, from_farewell)}});
}

CleanStop parse_clean_stop(std::string_view json) {
  return json::parse(json, [](const Json& from) {
    check_format(from);
    CleanStop stop{json::id(from.at("checkpoint")),
                   {json::id(from.at("history")), text(from.at("history_start"))},
                   from.at("rolled_back").get<double>()};
    for (const Json& said : from.at("farewells"))
      stop.farewells[json::id(said.at("lease"))] = to_farewell(said);
    return stop;
  });
}

void require_known_format(std::string_view json) {
  try {
    json::parse(json, check_format, [](int depth, json::Event event, const Json&) {
      return depth == 0 || event != json::Event::object_end;
    });
  } catch (const Error& error) {
    if (error.code() == Code::kConflict) throw;
  }
}

}  // namespace tensorhold
