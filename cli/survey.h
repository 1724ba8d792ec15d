// psctl's view of a cluster: it asks all owners at once, and goes on without those that fail.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "tensorhold/client.h"

namespace tensorhold::cli {

class Survey {
 public:
  // Throws kUnavailable if no member answers.
  explicit Survey(const Arguments& arguments);
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;
  ~Survey();

  const Client& client() const { return client_; }

  // The report on `topic` of each owner that gives one, by its name.
  std::map<std::string, Value> reports(const std::string& topic, const Dict& arguments = {});

  // The rows of all owners' reports in the members' order, each with a field "owner".
  List rows(const std::string& topic, const Dict& arguments = {});

  // The same without keeping them, a page at a time.
  using Visitor = std::function<void(const std::string& owner, const Value& row)>;
  void visit_rows(const std::string& topic, const Dict& arguments, const Visitor& visit);

  // Leaves the other members out from now on. Throws kNotFound if there is no such member.
  void narrow_to(const std::string& owner);

  // Asks those that failed again from now on, and gives each owner `timeout`.
  void start_over(Duration timeout);

  // Waits for a request to `owner`. False if it failed, which is kept among the failures.
  template <class T>
  bool answered(const std::string& owner, const Future<T>& request) {
    request.wait_for(kForever);  // each request has its own deadline
    if (const Error* error = request.error()) failures_.insert({owner, *error});
    return request.error() == nullptr;
  }

  // Asks whether they are there. Throws kUnavailable, ending in `consequence`, if any has failed.
  void require_all(std::string_view consequence);

  // The members that have not failed so far. Asking the others again would cost another timeout.
  std::vector<std::string> healthy() const;

  const std::map<std::string, Error>& failures() const { return failures_; }

 private:
  std::map<std::string, Future<Value>> ask_all(const std::string& topic, const Dict& arguments) const;

  Client client_;
  std::string only_;
  Timeout timeout_;
  std::map<std::string, Error> failures_;
};

// A dict with one more field.
Value with(Value row, std::string key, Value field);

}  // namespace tensorhold::cli
