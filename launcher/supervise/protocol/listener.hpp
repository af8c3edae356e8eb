// Accepts connections for the coordinator, and passes on those whose peer proves the job's secret. Runs in the main
// process.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "supervise/protocol/connection.hpp"

namespace dlrun {

// For a caller to prove the secret, and then again for it to say Hello.
inline constexpr Duration kHandshakeTimeout = std::chrono::seconds(30);

// A peer that is slow, silent or foreign costs a descriptor for a while, and holds nobody up.
class Listener {
 public:
  struct Handlers {
    std::function<void(std::shared_ptr<Connection>)> admitted;
    std::function<void(const std::string& text)> refused;  // Called only if the peer is a dlrun.
  };

  Listener(EventLoop& loop, FileDescriptor socket, std::string secret, Handlers handlers);

 private:
  struct Caller {
    std::shared_ptr<Connection> connection;
    std::unique_ptr<Timer> timeout;
    std::string nonces;
    bool greeted = false;
  };

  void accept();
  void hear(std::uint64_t id, const Message& message);

  EventLoop& loop_;
  Watch socket_;
  Timer pause_;
  std::string secret_;
  Handlers handlers_;
  std::map<std::uint64_t, Caller> callers_;
  std::uint64_t next_id_ = 0;
};

}  // namespace dlrun
