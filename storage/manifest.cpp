#include "storage/manifest.h"

#include <fmt/format.h>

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

void check_format(const Json& from) { require_known_format(whole(from.at("format"))); }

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

// Within a range in which no sum of a few overflows.
Time to_time(const Json& from) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 60;
  return Time(Duration(std::clamp(whole(from), -kLargest, kLargest)));
}

PageFile to_page_file(const Json& from) {
  PageFile file{text(from.at("file")), whole<std::uint64_t>(from.at("bytes")), json::id(from.at("xxh3"))};
  const bool is_plain = file.name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
  if (!is_plain || !file.name.ends_with(".safetensors"))
    throw invalid_argument("a page's file has a bad name");
  file.is_later = from.value("later", false);
  file.has_counts = from.value("counts", false);
  file.older_by = to_time(from.value("older_by_ns", Json(0))).time_since_epoch();
  return file;
}

Json from_page_file(const PageFile& file) {
  Json to = {{"file", file.name}, {"bytes", file.bytes}, {"xxh3", hex(file.checksum)}};
  if (file.is_later) to["later"] = true;
  if (file.has_counts) to["counts"] = true;
  if (file.older_by != Duration::zero()) to["older_by_ns"] = file.older_by.count();
  return to;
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

Json from_session(const std::pair<const Incarnation, SessionState>& session) {
  const auto& [origin, state] = session;
  const auto from_last = [](const auto& last) -> Json {
    return Json::array({hex(last.first), last.second.write, last.second.push});
  };
  return {
      {"origin", hex(origin)},
      {"key", state.key},
      {"ttl_ns", state.ttl.count()},
      {"ended", state.ended},
      {"floor", state.floor},
      {"answers", array_of(state.answers,
                           [](const auto& answer) { return Json::array({answer.first, answer.second}); })},
      {"last_calls", array_of(state.last_calls, from_last)}};
}

SessionState to_session(const Json& from) {
  SessionState state{text(from.at("key")), to_time(from.at("ttl_ns")).time_since_epoch(),
                     from.at("ended").get<bool>(), whole<RequestId>(from.at("floor"))};
  for (const Json& answer : from.at("answers"))
    state.answers[whole<RequestId>(answer.at(0))] = whole<std::uint64_t>(answer.at(1));
  for (const Json& last : from.at("last_calls"))
    state.last_calls[json::id(last.at(0))] = {whole<RequestId>(last.at(1)), whole<RequestId>(last.at(2))};
  return state;
}

Lineage to_lineage(const Json& from) {
  return {json::id(from.at("history")), text(from.at("history_start")), from.at("rolled_back").get<double>(),
          from.value("marks_all", false)};
}

Json from_moment(const Heading& heading, const Moment& moment) {
  return {{"cut", hex(heading.cut)},
          {"entry", heading.entry},
          {"joint", heading.is_joint},
          {"common", hex(heading.common)},
          {"clock_ns", moment.time.time_since_epoch().count()},
          {"history", hex(moment.lineage.history)},
          {"history_start", moment.lineage.start},
          {"rolled_back", moment.lineage.rolled_back},
          {"marks_all", moment.lineage.marks_all},
          {"marked", moment.marked},
          {"sessions", array_of(moment.sessions.by_origin, from_session)},
          {"has_forgotten", moment.sessions.has_forgotten}};
}

void read_moment(const Json& from, Manifest& manifest) {
  manifest.heading.cut = json::id(from.at("cut"));
  manifest.heading.entry = whole<std::uint64_t>(from.at("entry"));
  manifest.heading.is_joint = from.at("joint").get<bool>();
  manifest.heading.common = json::id(from.at("common"));
  Moment& moment =
      manifest.moment = {to_time(from.at("clock_ns")), to_lineage(from), each(from.at("marked"), text)};
  for (const Json& session : from.at("sessions"))
    moment.sessions.by_origin[json::id(session.at("origin"))] = to_session(session);
  moment.sessions.has_forgotten = from.at("has_forgotten").get<bool>();
}

}  // namespace

std::string name_of_partition(PartitionId partition) { return fmt::format("partition-{}", partition); }

Seat Seat::of(const ClusterMap& map, MemberIndex member) {
  Seat seat{.member = member};
  for (PartitionId partition = 0; partition < map.partitions().size(); ++partition)
    seat.members.push_back(map.is_replicated() ? name_of_partition(partition) : map.name_of(partition));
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

ManifestWriter::ManifestWriter(const Seat& seat, const Heading& heading, const Moment& moment, TextSink out)
    : out_(std::move(out)) {
  Json to = from_seat(seat);
  to.update({{"id", hex(heading.id)},
             {"tag", heading.tag},
             {"cause", heading.cause},
             {"time", heading.time},
             {"names", heading.names},
             {"memory_limit", heading.memory_limit},
             {"uneven", heading.uneven}});
  if (heading.cut != 0) to["moment"] = from_moment(heading, moment);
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
  ManifestWriter writer(manifest.seat, manifest.heading, manifest.moment,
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
    read.heading.uneven = each(from.value("uneven", Json::array()), text);
    if (from.contains("moment")) read_moment(from.at("moment"), read);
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

CleanStop parse_clean_stop(std::string_view json) {
  return json::parse(json, [](const Json& from) {
    check_format(from);
    return CleanStop{json::id(from.at("checkpoint")), to_lineage(from)};
  });
}

void require_known_format(std::int64_t format) {
  if (format > kFormat) {
    throw conflict("it has format {}, and this release reads up to {}; use the release that wrote it", format,
                   kFormat);
  }
  if (format < 1) throw invalid_argument("there is no format {}", format);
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
