// A connection to etcd, as bytes in both directions. Used in the main process, by one thread at a time.
#pragma once

#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "dlrun/base/time.hpp"

namespace dlrun {

// The connection has failed. The text says how, and fits into brackets after the server's name.
class StreamError : public std::runtime_error {
 public:
  enum class Kind {
    kAway,       // The server refused the connection or was too slow, which may pass.
    kClosed,     // It hung up, as a server does when it dies, but also when it expects another protocol.
    kGarbled,    // It speaks another protocol.
    kUntrusted,  // One side does not accept the other's certificate. The text names the fix.
  };

  StreamError(Kind kind, const std::string& text) : std::runtime_error(text), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

// Both calls block until the deadline at most, and throw StreamError.
class Stream {
 public:
  virtual ~Stream() = default;

  // A write to a server that has hung up is dropped, since the next read may still tell why it did.
  virtual void write(std::string_view bytes, Clock::time_point deadline) = 0;

  // Returns how many bytes it has read, which is zero only at the end.
  virtual std::size_t read(std::span<char> buffer, Clock::time_point deadline) = 0;
};

}  // namespace dlrun
