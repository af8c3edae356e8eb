// Calls a real etcd through its JSON gateway, with one HTTP connection for each call. Runs in the main process, and
// may be used from several threads at once.
#pragma once

#include "dlrun/base/network.hpp"
#include "supervise/etcd/etcd.hpp"

namespace dlrun {

class EtcdClient final : public Etcd {
 public:
  static constexpr int kDefaultPort = 2379;

  explicit EtcdClient(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  std::string name() const override { return "etcd at " + format_endpoint(endpoint_.host, endpoint_.port); }
  Lease grant(Duration time_to_live) const override;
  void revoke(Lease lease) const override;
  Duration renew(Lease lease) const override;
  Duration time_left(Lease lease) const override;
  std::vector<Entry> read(const std::vector<std::string>& keys) const override;
  std::optional<std::int64_t> write_if(const std::vector<Entry>& unchanged,
                                       const std::vector<Entry>& changes) const override;

 private:
  Endpoint endpoint_;
};

}  // namespace dlrun
