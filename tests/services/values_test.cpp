// The kinds of value that C++ programs send.
#include <complex>
#include <map>

#include "services/served.h"

namespace tensorhold {
namespace {

TEST(Values, DictsKeepTheirIntKeysAndTheirOrder) {
  const Served served;
  const Value sent = Mapping{{{"1", "text"}, {1, filled(2, 3)}, {-5, Mapping{{{"only", 7}}}}}};
  const Value back = served.client.put(sent).to_here();
  EXPECT_EQ(back.as<Mapping>().entries.front().first, Mapping::Key("1"));
  EXPECT_EQ(back.at("1").as<std::string>(), "text");
  EXPECT_EQ(floats(back.at(1)), std::vector<float>(2, 3));
  EXPECT_EQ(back.at(-5).as<Dict>().size(), 1);
  EXPECT_EQ(back.at(-5).find(0), nullptr);
  EXPECT_TRUE(fails_with([&] { back.at(2); }, Code::kNotFound, "2"));
}

TEST(Values, AFunctionTakesAndGivesAMapWithIntKeys) {
  using Counts = std::map<std::int64_t, std::int64_t>;
  Registry functions;
  functions.add("count",
                [](Counts counts) {
                  ++counts[0];
                  return counts;
                },
                {"counts"});
  const Served served(std::move(functions));
  const Value once = served.client.call("ps-0", "count", {Value(Dict())});
  EXPECT_EQ(served.client.call("ps-0", "count", {once}).at(0).as<std::int64_t>(), 2);
  const Value named = Dict{{"0", 1}};
  EXPECT_TRUE(fails_with([&] { served.client.call("ps-0", "count", {named}); }, Code::kInvalidArgument,
                         "dict[int, int]"));
}

TEST(Values, ComplexTensorsHaveTypedElements) {
  const Served served;
  const std::vector<std::complex<double>> numbers = {{1, -2}, {3, 4}};
  const Tensor back = served.client.put(Tensor::of(numbers)).to_here().as<Tensor>();
  EXPECT_EQ(name_of(back.dtype()), "complex128");
  EXPECT_TRUE(std::ranges::equal(back.values<std::complex<double>>(), numbers));
  EXPECT_EQ(name_of(dtype_of<std::complex<float>>()), "complex64");
  EXPECT_TRUE(fails_with([&] { back.cast(DType::kComplex64); }, Code::kInvalidArgument, "complex128"));
}

TEST(Values, ATensorThatIsRepeatedTooOftenIsRefusedBeforeItIsCopied) {
  const Served served;
  const Value megabyte = filled(1 << 18, 1);
  EXPECT_EQ(served.client.put(List(3, megabyte)).to_here().as<List>().size(), 3);
  EXPECT_TRUE(
      fails_with([&] { served.client.put(List(100'000, megabyte)); }, Code::kResourceExhausted, "same"));
}

}  // namespace
}  // namespace tensorhold
