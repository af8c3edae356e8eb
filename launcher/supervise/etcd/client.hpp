// The few calls of etcd's v3 API that an election needs, through its JSON gateway. Each blocks for up to two seconds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"

namespace dlrun {

// Asking again may help. The request may have taken effect all the same.
class EtcdUnavailable : public Error {
 public:
  explicit EtcdUnavailable(const std::string& message) : Error(kExitTimeout, message) {}
};

// Every call throws EtcdUnavailable, or another Error if the server refuses or is no etcd.
class Etcd {
 public:
  using Lease = std::int64_t;

  struct Entry {
    std::string key;
    std::string value;
    Lease lease = 0;
    std::int64_t revision = 0;  // Of its last change; 0 if there is no such key.
  };

  explicit Etcd(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  std::string name() const { return "etcd at " + format_endpoint(endpoint_.host, endpoint_.port); }

  Lease grant(Duration time_to_live) const;
  void revoke(Lease lease) const;

  // How long the lease lasts at least, from the time of the call. Zero once it is gone.
  Duration renew(Lease lease) const;
  Duration time_left(Lease lease) const;

  // An entry for each key, all as of one moment.
  std::vector<Entry> read(const std::vector<std::string>& keys) const;

  // Writes all of `changes` and returns their revision, unless one of `unchanged` has another revision by now.
  std::optional<std::int64_t> write_if(const std::vector<Entry>& unchanged, const std::vector<Entry>& changes) const;

 private:
  Endpoint endpoint_;
};

}  // namespace dlrun
