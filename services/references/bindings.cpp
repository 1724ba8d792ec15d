#include "services/references/bindings.h"

#include "core/fail.h"
#include "core/text.h"
#include "rref/holder/holder.h"

namespace tensorhold {

Future<Answer> Bindings::serve(IncomingPtr incoming, const op::Bind& bind) {
  check_name("a name", bind.name);
  const RRef ref = references_.import(*incoming, bind.ref, bind.name);
  co_await on(host_->loop, fork_of(ref)->confirmation());
  incoming->require_wanted(host_->now());
  const Directory::Entry* const entry = directory_.find(bind.name);
  if (entry == nullptr) {
    directory_.add(bind.name, {ref, 0, incoming->client->holder});
  } else if (const auto* bound = std::get_if<RRef>(&entry->state);
             bound == nullptr || bound->id() != ref.id()) {
    throw conflict("the name '{}' is taken, by {}; drop it first", printable(bind.name),
                   bound != nullptr ? "another reference" : fmt::format("a {}", entry->noun()));
  }
  co_return Answer();
}

Answer Bindings::serve(const IncomingPtr& /*incoming*/, const op::Lookup& lookup) {
  const Directory::Entry* const entry = directory_.find(lookup.name);
  if (entry == nullptr) {
    throw not_found("no reference is bound to '{}'; `psctl ls` lists the names", printable(lookup.name));
  }
  if (const auto* ref = std::get_if<RRef>(&entry->state)) return references_.answer_with(*ref);
  throw other_kind(lookup.name, *entry, "reference");
}

}  // namespace tensorhold
