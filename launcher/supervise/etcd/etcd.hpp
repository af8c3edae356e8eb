// The few calls of etcd's v3 API that an election needs, as an interface. Used in the main process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/error.hpp"
#include "dlrun/base/time.hpp"

namespace dlrun {

// Asking again may help. The request may have taken effect all the same, or may still do so.
class EtcdUnavailable : public Error {
 public:
  explicit EtcdUnavailable(const std::string& message) : Error(kExitTimeout, message) {}
};

// Each call blocks for up to kTimeout. It throws EtcdUnavailable, or another Error if the server refuses or is no etcd.
class Etcd {
 public:
  using Lease = std::int64_t;

  struct Entry {
    std::string key;
    std::string value;
    Lease lease = 0;
    std::int64_t revision = 0;  // Of its last change; 0 if there is no such key.
  };

  static constexpr std::chrono::seconds kTimeout{2};

  virtual ~Etcd() = default;

  // "etcd at HOST:PORT"
  virtual std::string name() const = 0;

  virtual Lease grant(Duration time_to_live) const = 0;
  virtual void revoke(Lease lease) const = 0;

  // How long the lease lasts at least, from the time of the call. Zero once it is gone.
  virtual Duration renew(Lease lease) const = 0;
  virtual Duration time_left(Lease lease) const = 0;

  // An entry for each key, all as of one moment.
  virtual std::vector<Entry> read(const std::vector<std::string>& keys) const = 0;

  // Writes all of `changes` and returns their revision, unless one of `unchanged` has another revision by now. That
  // may be the doing of this very call, if it was repeated on another member. A lease that has run out is
  // EtcdUnavailable, since a new one helps.
  virtual std::optional<std::int64_t> write_if(const std::vector<Entry>& unchanged,
                                               const std::vector<Entry>& changes) const = 0;
};

}  // namespace dlrun
