#include "cli/fork_totals.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <tuple>

#include "core/fail.h"
#include "core/text.h"

namespace tensorhold::cli {
namespace {

bool is_consistent(const report::ForkPage& page) {
  const auto sizes = {page.origin.size(), page.request.size(),     page.count.size(),
                      page.bytes.size(),  page.age_seconds.size(), page.idle_seconds.size()};
  return std::ranges::all_of(sizes, [&](std::size_t size) { return size == page.label.size(); }) &&
         std::ranges::all_of(page.label, [&](std::uint32_t label) { return label < page.labels.size(); });
}

// Overwrites the fields of a dict in their order, and so reuses the memory of the previous row.
class RowRefill {
 public:
  explicit RowRefill(Dict& row) : row_(row) {}

  template <class T>
  T& next(const char* key) {
    if (filled_ == row_.size()) row_.emplace_back(key, T());
    return std::get<T>(row_[filled_++].second.variant());
  }

 private:
  Dict& row_;
  std::size_t filled_ = 0;
};

}  // namespace

void ForkTotals::add(const std::string& owner, const report::ForkPage& page,
                     const std::function<bool(const report::ForkLabel&)>& wanted) {
  if (!is_consistent(page)) throw conflict("the report of {} on its forks is malformed", printable(owner));
  std::vector<const Label*> labels;
  labels.reserve(page.labels.size());
  for (const report::ForkLabel& it : page.labels) {
    labels.push_back(wanted(it) ? &*labels_.insert({owner, it.holder, it.site, it.type, it.suspect}).first
                                : nullptr);
  }
  for (std::size_t i = 0; i < page.label.size(); ++i) {
    if (labels[page.label[i]] == nullptr) continue;
    forks_.push_back({.label = labels[page.label[i]],
                      .id = {page.origin[i], page.request[i]},
                      .count = page.count[i],
                      .bytes = page.bytes[i],
                      .age_seconds = page.age_seconds[i],
                      .idle_seconds = page.idle_seconds[i]});
    total_forks_ += page.count[i];
  }
}

std::strong_ordering ForkTotals::compare_objects(const Forks& a, const Forks& b) {
  return a.id != b.id ? a.id <=> b.id : a.label->owner <=> b.label->owner;
}

std::strong_ordering ForkTotals::compare_groups(const Forks& a, const Forks& b) const {
  if (by_ == By::kObject) return compare_objects(a, b);
  if (a.label == b.label) return std::strong_ordering::equal;
  if (by_ == By::kHolder) return a.label->holder <=> b.label->holder;
  if (by_ == By::kLine) return a.label->site <=> b.label->site;
  return std::tie(a.label->holder, a.label->site, a.label->owner) <=>
         std::tie(b.label->holder, b.label->site, b.label->owner);
}

RowSource ForkTotals::rows() && {
  std::ranges::sort(forks_, [this](const Forks& a, const Forks& b) {
    const std::strong_ordering order = compare_groups(a, b);
    return std::is_lt(std::is_neq(order) ? order : compare_objects(a, b));
  });
  for (std::size_t i = 0; i < forks_.size(); ++i) {
    const Forks& forks = forks_[i];
    const bool opens_group = i == 0 || std::is_neq(compare_groups(forks, forks_[i - 1]));
    Group& group = opens_group ? groups_.emplace_back(Group{.begin = i}) : groups_.back();
    group.end = i + 1;
    if (opens_group || forks.id == ObjectId() || std::is_neq(compare_objects(forks, forks_[i - 1]))) {
      group.objects += forks.count;
      group.bytes += forks.bytes;
    }
  }
  std::ranges::sort(groups_, {}, [](const Group& group) { return std::pair(-group.bytes, group.begin); });
  const auto kept = std::make_shared<const ForkTotals>(std::move(*this));
  return {kept->groups_.size(), [kept, row = Value(Dict())](std::size_t i) mutable -> const Value& {
            kept->fill(std::get<Dict>(row.variant()), kept->groups_[i]);
            return row;
          }};
}

void ForkTotals::fill(Dict& row, const Group& group) const {
  const Forks& first = forks_[group.begin];
  std::int64_t count = 0;
  double age_seconds = 0;
  double idle_seconds = first.idle_seconds;
  bool suspect = false;
  for (std::size_t i = group.begin; i < group.end; ++i) {
    const Forks& forks = forks_[i];
    count += forks.count;
    age_seconds = std::max(age_seconds, forks.age_seconds);
    idle_seconds = std::min(idle_seconds, forks.idle_seconds);
    suspect |= forks.label->suspect;
  }
  RowRefill fields(row);
  fields.next<std::string>("id") = first.id.to_string();
  fields.next<std::string>("owner") = first.label->owner;
  fields.next<std::string>("type") = first.label->type;
  fields.next<std::int64_t>("bytes") = group.bytes;
  fields.next<double>("age_seconds") = age_seconds;
  fields.next<double>("idle_seconds") = idle_seconds;
  fill(fields.next<List>("holders"), group, &Label::holder);
  fill(fields.next<List>("sites"), group, &Label::site);
  fields.next<std::int64_t>("forks") = count;
  fields.next<bool>("suspect") = suspect;
  fields.next<std::int64_t>("references") = group.objects;
  fields.next<std::string>("holder") = first.label->holder;
  fields.next<std::string>("site") = first.label->site;
}

// Sets `words` to the group's distinct holders or sites, in order.
void ForkTotals::fill(List& words, const Group& group, std::string Label::* word) const {
  if (group.end - group.begin == 1 && words.size() == 1) {
    std::get<std::string>(words.front().variant()) = forks_[group.begin].label->*word;
    return;
  }
  std::set<std::string_view> distinct;
  for (std::size_t i = group.begin; i < group.end; ++i) distinct.insert(forks_[i].label->*word);
  words = List(distinct.begin(), distinct.end());
}

}  // namespace tensorhold::cli
