#include "transport/metrics/page.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>

#include "core/text.h"

namespace tensorhold {
namespace {

using prometheus::MetricType;

prometheus::MetricFamily family(std::string_view name, std::string_view help, MetricType type) {
  return {std::string("tensorhold_").append(name), std::string(help), type, {}};
}

// Prometheus refuses a whole page for one label that is not UTF-8, as a file's name need not be.
prometheus::ClientMetric& new_sample(prometheus::MetricFamily& of, const MetricsPage::Labels& labels) {
  prometheus::ClientMetric& sample = of.metric.emplace_back();
  for (const auto& [name, value] : labels) {
    sample.label.push_back({std::string(name), is_utf8(value) ? std::string(value) : printable(value)});
  }
  return sample;
}

}  // namespace

MetricsPage::MetricsPage() = default;
MetricsPage::~MetricsPage() = default;

MetricsPage& MetricsPage::gauge(std::string_view name, std::string_view help) {
  families_.push_back(family(name, help, MetricType::Gauge));
  return *this;
}

MetricsPage& MetricsPage::counter(std::string_view name, std::string_view help) {
  families_.push_back(family(name, help, MetricType::Counter));
  return *this;
}

MetricsPage& MetricsPage::histogram(std::string_view name, std::string_view help) {
  families_.push_back(family(name, help, MetricType::Histogram));
  return *this;
}

void MetricsPage::add_sample(double value, const Labels& labels) {
  prometheus::ClientMetric& sample = new_sample(families_.back(), labels);
  sample.gauge.value = sample.counter.value = value;
}

void MetricsPage::add_buckets(std::span<const double> bounds, std::span<const std::uint64_t> counts,
                              double sum, const Labels& labels) {
  prometheus::ClientMetric::Histogram& histogram = new_sample(families_.back(), labels).histogram;
  histogram.sample_sum = sum;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const double bound = i < bounds.size() ? bounds[i] : std::numeric_limits<double>::infinity();
    histogram.sample_count += counts[i];
    histogram.bucket.push_back({histogram.sample_count, bound});
  }
}

std::string MetricsPage::text() const { return prometheus::TextSerializer().Serialize(families_); }

}  // namespace tensorhold
