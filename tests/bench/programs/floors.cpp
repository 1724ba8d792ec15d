// What this machine allows with no product in the way.
//
//   floors KIND BYTES SECONDS
//
// repeats one operation for about SECONDS, and prints its median time in seconds.
//
//   tcp, zeromq   a client and a server in two processes on loopback: a request names a size, and
//                 the reply is that many bytes
//   zeromq-64     the same with 64 requests in flight; the time is the mean between two replies
//   ring          the same through shared memory, where each side sleeps on an eventfd until the other has
//                 written. Each has a core of its own, if there are two
//   memcpy        a copy, on one thread
//   adam          a fused Adam step on that many bytes of float32 weights, on one thread
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zmq.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <new>
#include <string_view>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

void require(bool ok, const char* what) {
  if (ok) return;
  std::perror(what);
  std::_Exit(1);
}

// Memory as a well-tuned program would have it: in huge pages, and faulted in.
void* warm_buffer(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(memory != MAP_FAILED, "mmap");
  madvise(memory, bytes, MADV_HUGEPAGE);
  return std::memset(memory, 1, bytes);
}

// A child process that serves until this object, or its parent, ends.
class Server {
 public:
  explicit Server(const std::function<void()>& serve) : pid_(fork()) {
    require(pid_ >= 0, "fork");
    if (pid_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    serve();
    std::_Exit(0);
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

 private:
  pid_t pid_;
};

Seconds median_time(Seconds span, const std::function<void()>& request) {
  constexpr int kWarmUps = 3;
  for (int i = 0; i < kWarmUps; ++i) request();
  std::vector<Seconds> times;
  const auto end = Clock::now() + span;
  do {
    const auto start = Clock::now();
    request();
    times.emplace_back(Clock::now() - start);
  } while (Clock::now() < end);
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

// Replies come in bursts when several requests are in flight, so their median would say nothing.
Seconds mean_time(Seconds span, const std::function<void()>& request) {
  constexpr int kBetweenClocks = 256;
  for (int i = 0; i < kBetweenClocks; ++i) request();
  double count = 0;
  const auto start = Clock::now();
  do {
    for (int i = 0; i < kBetweenClocks; ++i) request();
    count += kBetweenClocks;
  } while (Clock::now() - start < span);
  return (Clock::now() - start) / count;
}

struct Listener {
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};

  Listener() {
    socklen_t size = sizeof address;
    require(bind(fd, generic(), size) == 0 && listen(fd, 1) == 0, "listen");
    require(getsockname(fd, generic(), &size) == 0, "getsockname");
  }
  sockaddr* generic() { return reinterpret_cast<sockaddr*>(&address); }
};

int without_delay(int fd) {
  const int on = 1;
  require(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "TCP_NODELAY");
  return fd;
}

Seconds tcp(std::size_t bytes, Seconds span) {
  Listener listener;
  const Server server([&] {
    const void* data = warm_buffer(bytes);
    const int fd = without_delay(accept(listener.fd, nullptr, nullptr));
    for (std::size_t wanted = 0; recv(fd, &wanted, sizeof wanted, MSG_WAITALL) > 0;) {
      require(send(fd, data, wanted, 0) == static_cast<ssize_t>(wanted), "send");
    }
  });

  void* data = warm_buffer(bytes);
  const int fd = without_delay(socket(AF_INET, SOCK_STREAM, 0));
  require(connect(fd, listener.generic(), sizeof listener.address) == 0, "connect");
  close(listener.fd);
  return median_time(span, [&] {
    require(send(fd, &bytes, sizeof bytes, 0) > 0, "send");
    require(recv(fd, data, bytes, MSG_WAITALL) == static_cast<ssize_t>(bytes), "recv");
  });
}

// DEALER to ROUTER, with one thread on each side that blocks in its socket.
template <int kInFlight>
Seconds zeromq(std::size_t bytes, Seconds span) {
  std::array<int, 2> pipe_ends{};
  require(pipe(pipe_ends.data()) == 0, "pipe");
  std::array<char, 64> endpoint{};
  const Server server([&] {
    const void* data = warm_buffer(bytes);
    void* router = zmq_socket(zmq_ctx_new(), ZMQ_ROUTER);
    std::size_t size = endpoint.size();
    require(zmq_bind(router, "tcp://127.0.0.1:*") == 0, "zmq_bind");
    require(zmq_getsockopt(router, ZMQ_LAST_ENDPOINT, endpoint.data(), &size) == 0, "ZMQ_LAST_ENDPOINT");
    require(write(pipe_ends[1], endpoint.data(), size) > 0, "write");
    std::array<char, 256> peer{};
    for (std::size_t wanted = 0;;) {
      const int peer_size = zmq_recv(router, peer.data(), peer.size(), 0);
      require(peer_size > 0 && zmq_recv(router, &wanted, sizeof wanted, 0) > 0, "zmq_recv");
      zmq_send(router, peer.data(), peer_size, ZMQ_SNDMORE);
      require(zmq_send(router, data, wanted, 0) > 0, "zmq_send");
    }
  });

  close(pipe_ends[1]);
  require(read(pipe_ends[0], endpoint.data(), endpoint.size()) > 0, "read");
  void* data = warm_buffer(bytes);
  void* dealer = zmq_socket(zmq_ctx_new(), ZMQ_DEALER);
  require(zmq_connect(dealer, endpoint.data()) == 0, "zmq_connect");
  const auto ask = [&] { require(zmq_send(dealer, &bytes, sizeof bytes, 0) > 0, "zmq_send"); };
  for (int i = 1; i < kInFlight; ++i) ask();
  return (kInFlight == 1 ? median_time : mean_time)(span, [&] {
    ask();
    require(zmq_recv(dealer, data, bytes, 0) == static_cast<int>(bytes), "zmq_recv");
  });
}

// One direction of a ring with one message in flight. The bell is rung only for a sleeper.
class Slot {
 public:
  static constexpr std::size_t kMaxBytes = 4096;

  void put(const void* message, std::size_t bytes) {
    std::memcpy(bytes_.data(), message, bytes);
    full_ = true;
    if (reader_sleeps_) eventfd_write(bell_, 1);
  }

  void take(void* message, std::size_t bytes) {
    reader_sleeps_ = true;
    for (eventfd_t rings = 0; !full_;) eventfd_read(bell_, &rings);
    reader_sleeps_ = false;
    std::memcpy(message, bytes_.data(), bytes);
    full_ = false;
  }

 private:
  const int bell_ = eventfd(0, 0);
  std::atomic<bool> full_ = false;
  std::atomic<bool> reader_sleeps_ = false;
  std::array<char, kMaxBytes> bytes_{};
};

// Keeps this process on the `nth` of the cores that it may use, if there are so many.
void keep_to_core(int nth) {
  cpu_set_t allowed;
  require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "sched_getaffinity");
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &allowed) || nth-- > 0) continue;
    CPU_ZERO(&allowed);
    CPU_SET(core, &allowed);
    require(sched_setaffinity(0, sizeof allowed, &allowed) == 0, "sched_setaffinity");
    return;
  }
}

Seconds sleeping_ring(std::size_t bytes, Seconds span) {
  struct Ring {
    Slot requests;
    Slot replies;
  };
  require(bytes <= Slot::kMaxBytes, "too many bytes for the ring");
  void* shared = mmap(nullptr, sizeof(Ring), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(shared != MAP_FAILED, "mmap");
  Ring& ring = *new (shared) Ring;
  const Server server([&] {
    keep_to_core(1);
    const void* data = warm_buffer(bytes);
    for (std::size_t wanted = 0;;) {
      ring.requests.take(&wanted, sizeof wanted);
      ring.replies.put(data, wanted);
    }
  });

  keep_to_core(0);
  void* data = warm_buffer(bytes);
  return median_time(span, [&] {
    ring.requests.put(&bytes, sizeof bytes);
    ring.replies.take(data, bytes);
  });
}

Seconds copy(std::size_t bytes, Seconds span) {
  const void* from = warm_buffer(bytes);
  void* to = warm_buffer(bytes);
  return median_time(span, [&] { std::memcpy(to, from, bytes); });
}

#ifdef __x86_64__
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void adam_step(float* __restrict weights, float* __restrict means, float* __restrict squares,
               const float* __restrict gradients, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    means[i] = 0.9F * means[i] + 0.1F * gradients[i];
    squares[i] = 0.999F * squares[i] + 0.001F * gradients[i] * gradients[i];
    weights[i] -= 0.001F * means[i] / (std::sqrt(squares[i]) + 1e-8F);
  }
}

Seconds adam(std::size_t bytes, Seconds span) {
  const std::size_t count = bytes / sizeof(float);
  std::array<float*, 4> arrays{};
  std::size_t shift = 0;  // or the same element of each would fall into one cache set
  for (float*& array : arrays) {
    array = static_cast<float*>(warm_buffer(bytes + shift * sizeof(float))) + shift;
    std::fill_n(array, count, 0.5F);  // far from the denormals, which are slow
    shift += 272;
  }
  return median_time(span, [&] { adam_step(arrays[0], arrays[1], arrays[2], arrays[3], count); });
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, Seconds (*)(std::size_t, Seconds)> floors = {
      {"tcp", tcp},     {"zeromq", zeromq<1>}, {"zeromq-64", zeromq<64>}, {"ring", sleeping_ring},
      {"memcpy", copy}, {"adam", adam}};
  const auto floor = floors.find(argc == 4 ? argv[1] : "");
  const long bytes = argc == 4 ? std::strtol(argv[2], nullptr, 10) : 0;
  if (floor == floors.end() || bytes <= 0) {
    std::fputs("usage: floors tcp|zeromq|zeromq-64|ring|memcpy|adam BYTES SECONDS\n", stderr);
    return 2;
  }
  const Seconds span(std::strtod(argv[3], nullptr));
  std::printf("%.12f\n", floor->second(bytes, span).count());
}
