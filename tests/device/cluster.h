// Owners with a GPU in the test's own process, with their real threads and sockets, and a client of them.
#pragma once

#include <deque>

#include "device/suite.h"
#include "tensorhold/owner.h"
#include "transport/serving/zmq_listener.h"

namespace tensorhold {

struct GpuCluster {
  explicit GpuCluster(const Registry& functions = {}, std::size_t size = 1,
                      std::uint64_t max_device_memory = 0)
      : client(start(functions, size, max_device_memory)) {}

  Client start(const Registry& functions, std::size_t size, std::uint64_t max_device_memory) {
    std::vector<Member> members;
    {
      std::deque<ZmqListener> placeholders;
      while (members.size() < size) {
        const int port = placeholders.emplace_back(Address::parse("127.0.0.1:0")).port();
        members.push_back({"ps-" + std::to_string(members.size()), "127.0.0.1:" + std::to_string(port)});
      }
    }
    for (const Member& member : members) {
      owners.emplace_back(OwnerOptions{.name = member.name,
                                       .listen = member.address,
                                       .members = members,
                                       .threads = 2,
                                       .functions = functions,
                                       .devices = {kGpu},
                                       .max_device_memory = max_device_memory});
    }
    return connect(members.front().address);
  }

  std::int64_t gpu_figure(const char* key) const {
    return client.inspect("ps-0", "status").get().at("devices").as<List>().at(0).at(key).as<std::int64_t>();
  }

  std::deque<Owner> owners;
  Client client;
};

// A stream of the user's that is current, and held at a gate.
struct Held {
  explicit Held(Rig& rig) : stream(rig.new_stream(kGpu)), scope(stream), gate(rig.hold(stream)) {}

  Stream stream;
  StreamScope scope;
  StreamGate gate;
};

}  // namespace tensorhold
