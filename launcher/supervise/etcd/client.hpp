// The Etcd interface on a real etcd: puts each call into the JSON of etcd's gateway, and reads the answer. Runs in the
// main process, and may be used from several threads at once.
#pragma once

#include "supervise/etcd/etcd.hpp"
#include "supervise/etcd/gateway.hpp"

namespace dlrun {

class EtcdClient final : public Etcd {
 public:
  explicit EtcdClient(EtcdGateway& gateway) : gateway_(gateway) {}

  std::string name() const override { return gateway_.name(); }
  Lease grant(Duration time_to_live) const override;
  void revoke(Lease lease) const override;
  Duration renew(Lease lease) const override;
  Duration time_left(Lease lease) const override;
  std::vector<Entry> read(const std::vector<std::string>& keys) const override;
  std::optional<std::int64_t> write_if(const std::vector<Entry>& unchanged,
                                       const std::vector<Entry>& changes) const override;

 private:
  Json post(const std::string& method, const Json::Object& request) const { return gateway_.call(method, request); }

  EtcdGateway& gateway_;
};

}  // namespace dlrun
