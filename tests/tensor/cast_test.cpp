// Casts, against tables of every code of the narrow floats, on each instruction set that this CPU has.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "tensor/cpu/convert.h"
#include "tensor/elements.h"
#include "tensorhold/tensor.h"

namespace tensorhold {
namespace {

using cpu::Simd;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

std::vector<Simd> available_simd() {
  std::vector all = {Simd::kBaseline, Simd::kAvx2, Simd::kAvx512};
  all.resize(static_cast<std::size_t>(cpu::best_simd()) + 1);
  return all;
}

Tensor converted(const Tensor& from, DType dtype, Simd simd) {
  Tensor to = Tensor::empty(from.shape(), dtype);
  cpu::convert(from.dtype(), from.data(), dtype, to.mutable_data(), from.size(), simd);
  return to;
}

template <class To, class From>
To cast_one(From value) {
  return Tensor::of<From>({value}).cast(dtype_of<To>()).template values<To>()[0];
}

// A format as its specification gives it.
struct Format {
  DType dtype;
  int mantissa_bits;
  int bias;
  unsigned largest_code;
  double largest;
  bool has_infinity;

  unsigned sign() const { return 1U << (8 * size_of(dtype) - 1); }

  // What a code without its sign would be worth if no code were special.
  double magnitude(unsigned code) const {
    const auto exponent = static_cast<int>(code >> mantissa_bits);
    const double fraction = std::ldexp(code % (1U << mantissa_bits), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }

  double value(unsigned code) const {
    if (code >= sign()) return -value(code - sign());
    if (code <= largest_code) return magnitude(code);
    return has_infinity && code == largest_code + 1 ? kInfinity : kNan;
  }

  unsigned code_at(const Tensor& tensor, std::size_t index) const {
    unsigned code = 0;
    std::memcpy(&code, tensor.data() + index * size_of(dtype), size_of(dtype));
    return code;
  }

  Tensor all_codes() const {
    Tensor codes = Tensor::empty({2L * sign()}, dtype);
    for (unsigned code = 0; code < 2 * sign(); ++code) {
      std::memcpy(codes.mutable_data() + code * size_of(dtype), &code, size_of(dtype));
    }
    return codes;
  }

  friend std::ostream& operator<<(std::ostream& out, const Format& format) {
    return out << name_of(format.dtype);
  }
};

class NarrowFloats : public testing::TestWithParam<Format> {
 protected:
  template <class T>
  void expect_codes(const std::vector<T>& values, const std::vector<unsigned>& codes) const {
    for (const Simd simd : available_simd()) {
      const Tensor narrow = converted(Tensor::of(values), format_.dtype, simd);
      for (std::size_t i = 0; i < values.size(); ++i) {
        ASSERT_EQ(format_.code_at(narrow, i), codes[i])
            << values[i] << " at level " << static_cast<int>(simd);
      }
    }
  }

  // Every number, every midpoint between two, and the closest T on either side of that midpoint.
  template <class T>
  void expect_nearest_even() const {
    std::vector<T> values;
    std::vector<unsigned> codes;
    const auto expect = [&](T value, unsigned code) {
      values.insert(values.end(), {value, -value});
      codes.insert(codes.end(), {code, code + format_.sign()});
    };
    for (unsigned code = 0; code <= format_.largest_code; ++code) {
      const auto middle = static_cast<T>((format_.magnitude(code) + format_.magnitude(code + 1)) / 2);
      expect(static_cast<T>(format_.magnitude(code)), code);
      expect(std::nextafter(middle, T{0}), code);
      expect(middle, code + code % 2);
      expect(std::nextafter(middle, std::numeric_limits<T>::max()), code + 1);
    }
    expect(std::numeric_limits<T>::denorm_min(), 0);
    expect(std::numeric_limits<T>::max(), format_.largest_code + 1);
    expect(std::numeric_limits<T>::infinity(), format_.largest_code + 1);
    expect_codes(values, codes);
  }

  const Format& format_ = GetParam();
};

INSTANTIATE_TEST_SUITE_P(, NarrowFloats,
                         testing::Values(Format{DType::kFloat8E4M3FN, 3, 7, 0x7E, 448, false},
                                         Format{DType::kFloat8E5M2, 2, 15, 0x7B, 57344, true},
                                         Format{DType::kFloat16, 10, 15, 0x7BFF, 65504, true},
                                         Format{DType::kBFloat16, 7, 127, 0x7F7F, 0x1.FEp127, true}),
                         testing::PrintToStringParamName());

TEST_P(NarrowFloats, EveryCodeWidensExactly) {
  ASSERT_EQ(format_.value(format_.largest_code), format_.largest);
  for (const Simd simd : available_simd()) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const Tensor wide = converted(format_.all_codes(), dtype, simd).cast(DType::kFloat64);
      for (unsigned code = 0; code < wide.size(); ++code) {
        const double actual = wide.values<double>()[code];
        const double expected = format_.value(code);
        ASSERT_TRUE(std::isnan(expected) ? std::isnan(actual) : actual == expected)
            << code << " gave " << actual;
        ASSERT_EQ(std::signbit(actual), code >= format_.sign()) << code;
      }
    }
  }
}

TEST_P(NarrowFloats, Float32RoundsToNearestEven) { expect_nearest_even<float>(); }

TEST_P(NarrowFloats, Float64RoundsOnlyOnce) { expect_nearest_even<double>(); }

TEST_P(NarrowFloats, IntegersRoundOnlyOnce) {
  std::vector<std::int64_t> signed_values;
  std::vector<unsigned> signed_codes;
  std::vector<std::uint64_t> values;
  std::vector<unsigned> codes;
  for (unsigned code = 0; code <= format_.largest_code && format_.magnitude(code) < 0x1p64; ++code) {
    const double gap = format_.magnitude(code + 1) - format_.magnitude(code);
    if (gap < 2) continue;
    const auto middle = static_cast<std::uint64_t>(format_.magnitude(code) + gap / 2);
    values.insert(values.end(), {middle - 1, middle, middle + 1});
    codes.insert(codes.end(), {code, code + code % 2, code + 1});
  }
  for (std::size_t i = 0; i < values.size() && values[i] >> 63 == 0; ++i) {
    signed_values.push_back(-static_cast<std::int64_t>(values[i]));
    signed_codes.push_back(codes[i] + format_.sign());
  }
  ASSERT_FALSE(signed_values.empty());
  expect_codes(values, codes);
  expect_codes(signed_values, signed_codes);
}

TEST_P(NarrowFloats, NanStaysNanWithTheSameBitsOnEveryInstructionSet) {
  std::vector<float> nans(24, std::bit_cast<float>(0xFFFF'FFFFU));
  for (unsigned bit = 0; bit < 23; ++bit) nans[bit] = std::bit_cast<float>(0x7F80'0000U | 1U << bit);
  const Tensor baseline = converted(Tensor::of(nans), format_.dtype, Simd::kBaseline);
  std::vector<unsigned> codes;
  for (std::size_t i = 0; i < nans.size(); ++i) {
    codes.push_back(format_.code_at(baseline, i));
    EXPECT_TRUE(std::isnan(format_.value(codes.back()))) << i;
  }
  expect_codes(nans, codes);
}

TEST_P(NarrowFloats, AllFiniteKnowsEveryCode) {
  const Tensor codes = format_.all_codes();
  for (unsigned code = 0; code < codes.size(); ++code) {
    const Tensor one(codes.storage(), code * size_of(format_.dtype), format_.dtype, {});
    ASSERT_EQ(all_finite(one), std::isfinite(format_.value(code))) << code;
  }
}

TEST(AllFinite, FindsOneBadElementAnywhere) {
  for (const DType dtype : {DType::kFloat8E5M2, DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    for (std::size_t at = 0; at < 150; ++at) {
      for (const double value : {kNan, kInfinity, -kInfinity, -57344.0}) {
        std::vector<double> values(150, 1.5);
        values[at] = value;
        const Tensor tensor = Tensor::of(values).cast(dtype);
        for (const Simd simd : available_simd()) {
          ASSERT_EQ(cpu::all_finite(dtype, tensor.data(), values.size(), simd), std::isfinite(value)) << at;
        }
      }
    }
  }
}

TEST(AllFinite, JudgesFloat64AsTheFloat32ItWouldBecome) {
  const double middle = (double{std::numeric_limits<float>::max()} + 0x1p128) / 2;
  for (const double value : {middle, -middle, std::nextafter(middle, 0), std::nextafter(-middle, 0), 1e300}) {
    EXPECT_EQ(all_finite(Tensor::of<double>({value})), std::isfinite(cast_one<float>(value))) << value;
  }
  EXPECT_TRUE(all_finite(Tensor::of<float>({std::numeric_limits<float>::max()})));
  EXPECT_TRUE(all_finite(Tensor::of<std::int32_t>({-1})));
}

TEST(Cast, KeepsSmallNumbersBetweenAllPairsOfDtypes) {
  std::vector<double> values(1300);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i % 7);
  for (int from = 0; !is_opaque(static_cast<DType>(from)); ++from) {
    for (int to = 0; !is_opaque(static_cast<DType>(to)); ++to) {
      const Tensor result = Tensor::of(values)
                                .cast(static_cast<DType>(from))
                                .cast(static_cast<DType>(to))
                                .cast(DType::kFloat64);
      const auto expected = [&](double value) { return from == 0 || to == 0 ? std::min(value, 1.0) : value; };
      EXPECT_TRUE(std::ranges::equal(result.values<double>(), values, {}, {}, expected))
          << from << " to " << to;
    }
  }
}

TEST(Cast, FloatsBecomeIntegersByTruncationAndSaturate) {
  EXPECT_EQ(cast_one<std::int8_t>(-1.9), -1);
  EXPECT_EQ(cast_one<std::int8_t>(127.9F), 127);
  EXPECT_EQ(cast_one<std::int8_t>(-1000.0), -128);
  EXPECT_EQ(cast_one<std::uint8_t>(-0.9), 0);
  EXPECT_EQ(cast_one<std::uint32_t>(kInfinity), UINT32_MAX);
  EXPECT_EQ(cast_one<std::int32_t>(kNan), 0);
  EXPECT_EQ(cast_one<std::int64_t>(0x1p63), INT64_MAX);
  EXPECT_EQ(cast_one<std::int64_t>(0x1p63 - 1024), INT64_MAX - 1023);
  EXPECT_EQ(cast_one<std::int64_t>(-kInfinity), INT64_MIN);
  EXPECT_EQ(cast_one<std::uint64_t>(0x1p63), 1ULL << 63);
  EXPECT_EQ(cast_one<std::uint64_t>(0x1p64), UINT64_MAX);
}

TEST(Cast, IntegersWrapAndRoundOnce) {
  EXPECT_EQ(cast_one<std::uint8_t>(300), 44);
  EXPECT_EQ(cast_one<std::uint64_t>(std::int8_t{-1}), UINT64_MAX);
  EXPECT_EQ(cast_one<double>(UINT64_MAX), 0x1p64);
  EXPECT_EQ(cast_one<float>((1LL << 60) + (1LL << 36) + 1), 0x1.000002p60F);
}

TEST(Cast, AnythingButZeroIsTrue) {
  EXPECT_TRUE(cast_one<bool>(256));
  EXPECT_TRUE(cast_one<bool>(1e-300));
  EXPECT_TRUE(cast_one<bool>(kNan));
  EXPECT_FALSE(cast_one<bool>(-0.0F));
  const std::uint8_t odd = 0xFE;
  EXPECT_EQ(Tensor::wrap(&odd, DType::kBool, {}).cast(DType::kInt32).values<std::int32_t>()[0], 1);
}

}  // namespace
}  // namespace tensorhold
