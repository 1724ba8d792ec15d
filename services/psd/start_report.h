// Telling whoever started psd how its start went.
#pragma once

#include <string>

namespace tensorhold::psd {

// Listeners are a pipe, named by $TENSORHOLD_REPORT_FD, and systemd, named by $NOTIFY_SOCKET. Make this
// before any thread: it takes the first out of the environment.
class StartReport {
 public:
  StartReport();

  void ready();
  bool failed(std::string why);  // false if nobody hears it

 private:
  bool send(std::string line);

  int fd_ = -1;
  std::string notify_socket_;
};

}  // namespace tensorhold::psd
