// Downloads, uploads and the finite check.
#include "tensor/streams/staging.h"
#include "tensor/finite.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <thread>

#include "device/suite.h"
#include "tensor/elements.h"

namespace tensorhold {
namespace {

using namespace std::chrono_literals;

Tensor run_of(const Tensor& host, std::int64_t first, std::int64_t count, DType dtype) {
  Tensor run = Tensor::empty({count}, dtype);
  read_elements(host, first, count, dtype, run.mutable_data());
  return run;
}

TEST_P(Devices, EachChunkOfADownloadIsThereWhenItsFutureCompletes) {
  const Tensor host = counting(kCount);
  const Tensor tensor = host.to(kGpu);
  // The smallest chunks are more than can each have a copy of their own.
  for (const std::int64_t chunk_bytes : {8, 256, 1 << 20}) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kInt64}) {
      constexpr std::int64_t kFirst = 3, kLength = 990;
      const Download landing = download(tensor, kFirst, kLength, dtype, chunk_bytes);
      EXPECT_TRUE(landing.host.frozen());
      const std::int64_t per_chunk = chunk_bytes / size_of(dtype);
      ASSERT_EQ(landing.chunks.size(), (kLength + per_chunk - 1) / per_chunk);
      for (std::int64_t done = 0; done < kLength; done += per_chunk) {
        landing.chunks[done / per_chunk].get();
        const std::int64_t count = std::min(per_chunk, kLength - done);
        ASSERT_TRUE(
            same(run_of(landing.host, done, count, dtype), run_of(host, kFirst + done, count, dtype)));
      }
    }
  }
  EXPECT_TRUE(download(tensor, kCount, 0, DType::kFloat32, 8).chunks.empty());
  EXPECT_TRUE(
      fails_with([&] { download(tensor, 1, kCount, DType::kFloat32, 8); }, Code::kInvalidArgument, "inside"));
}

TEST_P(Devices, DownloadTakesItsPlaceInTheCallersStream) {
  const Stream stream = rig().new_stream(kGpu);
  const StreamScope scope(stream);
  const StreamGate gate = rig().hold(stream);
  const Tensor tensor = written(1);
  const Download landing = download(tensor, 0, kCount, DType::kFloat32, 64);
  overwrite(tensor, 2);
  rig().settle();
  EXPECT_FALSE(landing.chunks.front().done());
  gate.open();
  landing.chunks.back().get();
  EXPECT_TRUE(same(landing.host, floats(1, kCount)));
}

// Hardware queues are few, so a real GPU may not keep all streams apart.
TEST_P(DoubleOnly, ASlowStreamHoldsUpNoOtherDownload) {
  const Stream slow = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(slow);
  const auto download_under = [&](Stream stream) {
    const StreamScope scope(stream);
    return download(written(1), 0, kCount, DType::kFloat32, 1 << 20);
  };
  const Download held = download_under(slow);
  for (int i = 0; i < 8; ++i) EXPECT_TRUE(download_under(Stream::from_pool(kGpu)).chunks[0].wait_for(60s));
  EXPECT_FALSE(held.chunks[0].done());
}

TEST_P(Devices, ADroppedDownloadKeepsItsBufferUntilItHasLanded) {
  const Stream slow = rig().new_stream(kGpu);
  const StreamGate gate = rig().hold(slow);
  const StreamScope scope(slow);
  const Tensor tensor = written(1);
  const std::byte* dropped = download(tensor, 0, kCount, DType::kFloat32, 1 << 20).host.data();
  EXPECT_NE(download(tensor, 0, kCount, DType::kFloat32, 1 << 20).host.data(), dropped);
}

TEST_P(Devices, UploadTakesItsPlaceInTheStreamItWasMadeUnder) {
  const Stream stream = rig().new_stream(kGpu);
  const StreamScope scope(stream);
  const StreamGate gate = rig().hold(stream);
  const Tensor tensor = written(1);
  const Reading before = read(tensor);
  std::jthread([upload = Upload(tensor)]() mutable {
    Upload mine = std::move(upload);
    for (std::int64_t first = 0; first < kCount; first += 100) {
      const Tensor piece = floats(2, 100).cast(first % 200 == 0 ? DType::kFloat32 : DType::kBFloat16);
      mine.write(first, 100, piece.dtype(), piece.data());
    }
  }).join();
  const Reading after = read(tensor);
  rig().settle();
  gate.open();
  EXPECT_TRUE(before.all_are(1));
  EXPECT_TRUE(after.all_are(2));
}

TEST_P(Devices, AnAbandonedUploadStillOrdersWhatItWrote) {
  const Stream lender = rig().new_stream(kGpu);
  const Stream slow = rig().new_stream(kGpu);
  const Tensor tensor = Tensor::wrap(lend(floats(1, kCount), lender), DType::kFloat32, {kCount}, lender);
  const StreamGate gate = rig().hold(slow);
  const auto give_up = [&] {
    const StreamScope scope(slow);
    Upload upload(tensor);
    upload.write(0, kCount, DType::kFloat32, floats(2, kCount).data());
    upload.write(kCount, 1, DType::kFloat32, floats(2, 1).data());
  };
  EXPECT_TRUE(fails_with(give_up, Code::kInvalidArgument, "inside"));
  const Reading reading(rig(), lender, tensor);
  rig().settle();
  gate.open();
  EXPECT_TRUE(reading.all_are(2));
}

TEST_P(Devices, UploadHonoursStridesAndLeavesTheGaps) {
  const Stream stream = Stream::current(kGpu);
  const Tensor expected = floats(-1, 24);
  std::byte* memory = lend(expected, stream);
  const Tensor numbers = counting(12).cast(DType::kFloat64);
  write_elements(Tensor::wrap(expected.mutable_data(), DType::kFloat32, {3, 4}, {8, 24}), 1, 10,
                 DType::kFloat64, numbers.data());
  Upload(Tensor::wrap(memory, DType::kFloat32, {3, 4}, stream, {8, 24}))
      .write(1, 10, DType::kFloat64, numbers.data());
  EXPECT_TRUE(same(Tensor::wrap(memory, DType::kFloat32, {24}, stream), expected));
  EXPECT_TRUE(fails_with([&] { Upload{written(1).snapshot()}; }, Code::kInvalidArgument, "frozen"));
}

TEST_P(Devices, LargeTensorsGoThereAndBack) {
  const Tensor host = counting((20 << 20) / sizeof(float) + 3);
  const Tensor back = host.to(kGpu).to({});
  EXPECT_TRUE(back.writable());
  EXPECT_TRUE(same(back, host));
}

TEST_P(Devices, FiniteCheckAgreesWithTheHost) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Tensor fine = counting(kCount).to(kGpu);
  for (const double last :
       {1.0, 448.0, 7e4, 0x1.fffffefffffffp127, 0x1.ffffffp127, -kInfinity, std::nan("")}) {
    for (int code = 0; code < kNumDTypes; ++code) {
      if (is_opaque(static_cast<DType>(code))) continue;
      std::vector<double> numbers(301);
      numbers.back() = last;
      const Tensor host = Tensor::of(numbers).cast(static_cast<DType>(code));
      EXPECT_EQ(all_finite_async({fine, host.to(kGpu), fine}).get(), all_finite(host))
          << last << " as " << name_of(host.dtype());
      EXPECT_EQ(all_finite_async({fine, host}).get(), all_finite(host));
    }
  }
  EXPECT_TRUE(all_finite_async({Tensor::empty({0}, DType::kFloat32, kGpu)}).get());
}

TEST_P(Devices, RangeCheckAgreesWithTheHost) {
  constexpr std::array kFloats = {DType::kFloat8E4M3FN, DType::kFloat8E5M2, DType::kFloat16,
                                  DType::kBFloat16,     DType::kFloat32,    DType::kFloat64};
  for (const double last : {448.0, 465.0, 65519.0, -65520.0, 0x1.ffffffp127, -HUGE_VAL, std::nan("")}) {
    for (const DType given : kFloats) {
      const Tensor host = Tensor::of(std::vector{1.0, last}).cast(given);
      const Tensor on_gpu = host.to(kGpu);
      for (const DType stored : kFloats) {
        EXPECT_EQ(all_fit_async({on_gpu}, stored).get(), fits_in(host, stored))
            << last << " from " << name_of(given) << " to " << name_of(stored);
      }
    }
  }
}

TEST_P(Devices, FiniteCheckFollowsTheCallersStreamWithoutBlocking) {
  const Tensor tensor = written(1);
  const StreamGate gate = rig().hold(Stream::current(kGpu));
  overwrite(tensor, std::numeric_limits<float>::infinity());
  const Future<bool> finite = all_finite_async({tensor});
  rig().settle();
  EXPECT_FALSE(finite.done());
  gate.open();
  EXPECT_FALSE(finite.get());
}

}  // namespace
}  // namespace tensorhold
