// A function and a class for psd to run next to the data. From Python:
//
//   client.call("ps-0", "norm", ref)                    # only the number travels
//   losses = client.remote("ps-0", "MovingAverage", 0.9)
//   losses.call("add", 2.5)
#include <tensorhold/plugin.h>

#include <cmath>
#include <optional>
#include <stdexcept>

namespace {

// A reference that is passed for `x` arrives as its value. `p` may be left out.
double norm(const tensorhold::Tensor& x, std::optional<double> p) {
  const double order = p.value_or(2);
  const tensorhold::Tensor elements = x.cast(tensorhold::DType::kFloat64);
  double sum = 0;
  for (const double element : elements.values<double>()) sum += std::pow(std::abs(element), order);
  return std::pow(sum, 1 / order);
}

// Calls on one instance run one at a time, so it needs no lock.
class MovingAverage {
 public:
  // What it throws reaches the caller as a RemoteError.
  explicit MovingAverage(double decay) : decay_(decay) {
    if (!(decay >= 0 && decay < 1)) throw std::domain_error("decay must be at least 0 and less than 1");
  }

  void add(double sample) { average_ = decay_ * average_.value_or(sample) + (1 - decay_) * sample; }
  std::optional<double> value() const { return average_; }

 private:
  double decay_;
  std::optional<double> average_;
};

}  // namespace

TENSORHOLD_PLUGIN(registry) {
  registry.add("norm", norm, {"x", "p"});
  registry.add_class<MovingAverage, double>("MovingAverage", {"decay"})
      .method("add", &MovingAverage::add, {"sample"})
      .method("value", &MovingAverage::value);
}
