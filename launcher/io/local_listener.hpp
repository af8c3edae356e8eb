// Takes connections from this user's processes on this host, at an abstract Unix socket.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "io/event_loop.hpp"

namespace dlrun {

class LocalListener {
 public:
  using Handler = std::function<void(FileDescriptor socket, pid_t peer)>;

  // If the name cannot be had, nobody can connect.
  LocalListener(EventLoop& loop, std::string name, Handler handler);

  const std::string& name() const { return name_; }

 private:
  void accept();

  std::string name_;
  Handler handler_;
  std::optional<Watch> listener_;
  Timer pause_;
};

}  // namespace dlrun
