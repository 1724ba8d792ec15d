// Clients that count with every kind of object, and to which no fault may show.
#pragma once

#include "sim/programs.h"
#include "sim/world.h"

namespace tensorhold::sim {

inline constexpr std::int64_t kSize = 24;
inline constexpr std::int64_t kRows = 12;

Tensor filled(float value, Shape shape);
Tensor all_ids();

// The value that all the elements have.
float level_of(const Tensor& tensor, const char* what);
void expect_level(const Tensor& tensor, double expected, const char* what);

Future<ParameterSet> open_counter(const Client& client, const char* name,
                                  const Consistency& consistency = Async());
Future<Table> open_rows(const Client& client);

class Counting {
 public:
  // Starts two or three clients, which rest for up to `pause` after each step.
  Counting(World& world, int steps, Duration pause = {});

  bool is_done() const { return all_.done(); }
  const std::shared_ptr<Coverage>& coverage() const { return coverage_; }

  // Lets them finish, and throws unless all has succeeded and the totals are exact.
  void check_totals();

 private:
  World& world_;
  const int steps_;
  const std::shared_ptr<Coverage> coverage_ = std::make_shared<Coverage>();
  const std::shared_ptr<std::optional<Error>> first_failure_ = std::make_shared<std::optional<Error>>();
  std::vector<Future<>> programs_;
  Future<> all_ = ready_future();
};

}  // namespace tensorhold::sim
