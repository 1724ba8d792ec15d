// Brings the copy of a table up to date, by imports of a bounded size.
#include "client/admin/staged_import.h"
#include "client/mirror/passes.h"
#include "client/tables/cursor.h"
#include "client/tables/leftovers.h"
#include "client/tables/table_state.h"
#include "core/fail.h"
#include "core/internals.h"
#include "core/process.h"
#include "core/text.h"
#include "protocol/specs/mirror_marks.h"
#include "tensor/optim/row_initializer.h"

namespace tensorhold {
namespace {

// The copy's readers wait while an owner applies its share of so much.
constexpr std::int64_t kBytesPerImport = std::int64_t{8} << 20;

// A restored backup has the marks of one shard on all of them, so a mark counts only in its own generation.
std::string mark_for(std::uint64_t generation, const std::string& cursor) {
  return fmt::format("{:016x} {:016x} {}", generation, random_id(), cursor);
}

std::optional<std::string> earliest_in(std::vector<std::string> marks, std::uint64_t generation) {
  for (std::string& mark : marks)
    mark = mark.starts_with(fmt::format("{:016x} ", generation)) ? mark.substr(mark.rfind(' ') + 1) : "";
  const std::optional<Cursor> earliest = Cursor::earliest(marks);
  return earliest ? std::optional(earliest->text()) : std::nullopt;
}

bool reads_alike(const Table& one, const Table& other) {
  return one.dim() == other.dim() && one.dtype() == other.dtype() && one.salt() == other.salt() &&
         describe(one.initializer()) == describe(other.initializer());
}

void add_to(StagedImport& staged, const RowChanges& batch, Synced& synced) {
  staged.remove(batch.removed.values<std::int64_t>());
  staged.add(batch.ids, batch.rows);
  synced.rows += batch.ids.size();
  synced.removed += batch.removed.size();
  synced.bytes += static_cast<std::int64_t>(batch.ids.bytes() + batch.rows.bytes() + batch.removed.bytes());
}

// The name appears only once the copy is whole.
Synced make_copy(const MirrorPass& pass, const Table& source) {
  const TableOptions options{.dim = source.dim(),
                             .init = source.initializer(),
                             .timeout = pass.timeout,
                             .salt = source.salt(),
                             .dtype = source.dtype()};
  StagedImport staged = StagedImport::into_new_table(pass.target, pass.name, options, pass.timeout);
  Synced synced{.whole = true};
  TableChanges changes = source.changes({}, pass.timeout);
  while (const std::optional<RowChanges> batch = changes.next()) add_to(staged, *batch, synced);
  staged.check();
  staged.commit(
      MirrorPass::metadata(*state_of(source), mark_for(staged.generation(), changes.cursor()), pass.start));
  return synced;
}

class CopyUpdate {
 public:
  CopyUpdate(const MirrorPass& pass, const Table& source, const Table& copy)
      : pass_(pass), source_(source), copy_(copy) {}

  Synced run() && {
    since_ = earliest_in(staged_.marks(), copy_.generation());
    if (!since_ || !copy_changes()) copy_all();
    return synced_;
  }

 private:
  StagedImport begin() const { return StagedImport::into(*state_of(copy_), pass_.timeout); }

  // False if the source no longer knows them.
  bool copy_changes() {
    std::optional<TableChanges> changes;
    for (;;) {
      std::optional<RowChanges> batch;
      try {
        if (!changes) changes = source_.changes(since_, pass_.timeout);
        batch = changes->next();
      } catch (const Error& error) {
        if (error.code() == Code::kExpired) return false;
        throw;
      }
      if (!batch) break;
      add(*batch);
    }
    commit(changes->cursor(), pass_.start);
    return true;
  }

  // It reads the source twice, so that old rows go before new ones need their room. What changes between the
  // two readings comes in the next pass.
  void copy_all() {
    since_.reset();
    synced_.whole = true;
    commit_so_far();
    Leftovers leftovers(copy_, pass_.timeout);
    TableChanges changes = source_.changes({}, pass_.timeout);
    while (const std::optional<RowChanges> batch = changes.next()) leftovers.keep(batch->ids);
    const std::vector<std::int64_t> removed = leftovers.ids();
    staged_.remove(removed);
    synced_.removed += std::ssize(removed);
    const Tensor none = Tensor::empty({0}, DType::kInt64);
    for (TableScan scan = source_.scan(pass_.timeout); const std::optional<RowBatch> batch = scan.next();)
      add({batch->ids, batch->rows, none});
    commit(changes.cursor(), pass_.start);
  }

  void add(const RowChanges& batch) {
    if (synced_.bytes - committed_bytes_ >= kBytesPerImport) commit_so_far();
    add_to(staged_, batch, synced_);
  }

  std::string commit(const std::string& cursor, const std::string& time) {
    std::string mark = mark_for(copy_.generation(), cursor);
    staged_.commit(MirrorPass::metadata(*state_of(source_), mark, time));
    committed_bytes_ = synced_.bytes;
    return mark;
  }

  // The cursor stays, since changes may be applied again.
  void commit_so_far() {
    const Metadata& before = state_of(copy_)->spec.metadata;
    const std::string mark =
        commit(since_.value_or(""), before.contains(kMirrorTimeKey) ? before.at(kMirrorTimeKey) : "0");
    staged_ = begin();
    if (!staged_.all_have(mark))
      throw stale("the copy of '{}' has been restored meanwhile, or another mirror has written to it",
                  printable(pass_.name));
  }

  const MirrorPass& pass_;
  const Table& source_;
  const Table& copy_;
  StagedImport staged_ = begin();
  std::optional<std::string> since_;
  Synced synced_;
  std::int64_t committed_bytes_ = 0;
};

}  // namespace

Synced sync_table(const MirrorPass& pass, const Table& source, const std::optional<Table>& copy) {
  if (!copy) return make_copy(pass, source);
  pass.require_own(*state_of(source), *state_of(*copy), reads_alike(source, *copy));
  return CopyUpdate(pass, source, *copy).run();
}

}  // namespace tensorhold
