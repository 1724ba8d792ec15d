// A page in Prometheus's text format, version 0.0.4.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace prometheus {
struct MetricFamily;
}

namespace tensorhold {

// Samples go to the family that was opened last. Names get the prefix "tensorhold_".
class MetricsPage {
 public:
  using Labels = std::vector<std::pair<std::string_view, std::string_view>>;  // a value is any text

  MetricsPage();
  ~MetricsPage();

  MetricsPage& gauge(std::string_view name, std::string_view help);
  MetricsPage& counter(std::string_view name, std::string_view help);
  MetricsPage& histogram(std::string_view name, std::string_view help);

  template <class Number>
    requires std::is_arithmetic_v<Number>
  void add(Number value, const Labels& labels = {}) {
    add_sample(static_cast<double>(value), labels);
  }

  // `counts` are not cumulative, and have one more than `bounds`, for +Inf.
  void add_buckets(std::span<const double> bounds, std::span<const std::uint64_t> counts, double sum,
                   const Labels& labels = {});

  std::string text() const;

 private:
  void add_sample(double value, const Labels& labels);

  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace tensorhold
