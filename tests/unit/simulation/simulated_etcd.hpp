// An etcd in memory, with leases on the simulated clock, and the client through which one node's fibers call it.
#pragma once

#include <map>
#include <memory>

#include "fiber.hpp"
#include "supervise/etcd/etcd.hpp"
#include "testbed.hpp"

namespace dlrun {

// It answers at once. A lease ends exactly on time, which is the worst case: the real one is up to 500 ms late.
class SimulatedEtcd final : public Etcd {
 public:
  static constexpr const char* kHost = "etcd";

  explicit SimulatedEtcd(const Scheduler& scheduler) : scheduler_(scheduler) {}

  bool is_up() const { return outages_ == 0; }

  // Outages may overlap.
  void stop() {
    expire_leases();
    ++outages_;
  }

  // Like the real one, it gives every lease its full time again.
  void start() {
    --outages_;
    for (auto& [id, lease] : leases_) lease.end = scheduler_.now() + lease.time_to_live;
  }

  std::string name() const override { return "etcd at etcd:2379"; }

  Lease grant(Duration time_to_live) const override {
    const Duration whole = std::chrono::ceil<std::chrono::seconds>(time_to_live);
    leases_[++last_lease_] = {whole, scheduler_.now() + whole};
    return last_lease_;
  }

  void revoke(Lease lease) const override {
    require(lease);
    leases_.at(lease).end = scheduler_.now();
  }

  Duration renew(Lease lease) const override {
    expire_leases();
    if (leases_.contains(lease)) leases_.at(lease).end = scheduler_.now() + leases_.at(lease).time_to_live;
    return time_left(lease);
  }

  Duration time_left(Lease lease) const override {
    expire_leases();
    if (!leases_.contains(lease)) return {};
    return std::chrono::floor<std::chrono::seconds>(leases_.at(lease).end - scheduler_.now());
  }

  std::vector<Entry> read(const std::vector<std::string>& keys) const override {
    expire_leases();
    std::vector<Entry> found;
    for (const auto& key : keys) found.push_back(entries_.contains(key) ? entries_.at(key) : Entry{key});
    return found;
  }

  std::optional<std::int64_t> write_if(const std::vector<Entry>& unchanged,
                                       const std::vector<Entry>& changes) const override {
    for (const Entry& entry : unchanged) {
      if (read({entry.key})[0].revision != entry.revision) return std::nullopt;
    }
    for (const Entry& entry : changes) {
      if (entry.lease != 0) require(entry.lease);
    }
    ++revision_;
    for (const Entry& entry : changes) entries_[entry.key] = {entry.key, entry.value, entry.lease, revision_};
    return revision_;
  }

  // So many calls in a hundred time out. Each takes effect all the same, before or after its caller has given up.
  int timeout_percent = 0;

 private:
  struct LeaseTimes {
    Duration time_to_live;
    Clock::time_point end;
  };

  void require(Lease lease) const {
    expire_leases();
    if (!leases_.contains(lease)) throw EtcdUnavailable(name() + " (etcdserver: requested lease not found)");
  }

  void expire_leases() const {
    if (!is_up()) return;
    if (std::erase_if(leases_, [this](const auto& lease) { return lease.second.end <= scheduler_.now(); }) == 0) return;
    std::erase_if(entries_, [this](const auto& entry) {
      return entry.second.lease != 0 && !leases_.contains(entry.second.lease);
    });
  }

  const Scheduler& scheduler_;
  int outages_ = 0;

  // The interface's calls are const, because the real state is in another process.
  mutable std::map<Lease, LeaseTimes> leases_;
  mutable std::map<std::string, Entry> entries_;
  mutable Lease last_lease_ = 0;
  mutable std::int64_t revision_ = 0;
};

// Each call blocks the running fiber, so anything may happen between a request, its effect and its answer.
class SimulatedEtcdClient final : public Etcd {
 public:
  SimulatedEtcdClient(Testbed& testbed, SimulatedEtcd& server, std::string host)
      : testbed_(testbed), server_(server), host_(std::move(host)) {}

  std::string name() const override { return server_.name(); }
  Lease grant(Duration time_to_live) const override {
    return call<Lease>([this, time_to_live] { return server_.grant(time_to_live); });
  }
  void revoke(Lease lease) const override {
    send([this, lease] { server_.revoke(lease); });
  }
  Duration renew(Lease lease) const override {
    return call<Duration>([this, lease] { return server_.renew(lease); });
  }
  Duration time_left(Lease lease) const override {
    return call<Duration>([this, lease] { return server_.time_left(lease); });
  }
  std::vector<Entry> read(const std::vector<std::string>& keys) const override {
    return call<std::vector<Entry>>([this, keys] { return server_.read(keys); });
  }
  std::optional<std::int64_t> write_if(const std::vector<Entry>& unchanged,
                                       const std::vector<Entry>& changes) const override {
    return call<std::optional<std::int64_t>>(
        [this, unchanged, changes] { return server_.write_if(unchanged, changes); });
  }

 private:
  template <typename Answer>
  Answer call(const std::function<Answer()>& request) const {
    const auto answer = std::make_shared<Answer>();  // The request may outlive this call.
    send([answer, request] { *answer = request(); });
    return *answer;
  }

  void send(const Scheduler::Action& request) const {
    Scheduler& scheduler = testbed_.scheduler;
    const auto deadline = scheduler.now() + kTimeout;
    travel(deadline);
    if (!server_.is_up()) throw EtcdUnavailable(name() + " (Connection refused)");
    if (scheduler.pick(100) < server_.timeout_percent) {
      scheduler.after(scheduler.delay(2 * kTimeout), [this, request] { apply_unanswered(request); });
      time_out(deadline);
    }
    request();
    travel(deadline);
  }

  void apply_unanswered(const Scheduler::Action& request) const {
    try {
      if (server_.is_up()) request();
    } catch (const Error& error) {
      testbed_.log(SimulatedEtcd::kHost, error.what());
    }
  }

  void travel(Clock::time_point deadline) const {
    Fiber::sleep_until(testbed_.scheduler.now() + testbed_.scheduler.delay(testbed_.timing.latency));
    if (!testbed_.network.can_reach(host_, SimulatedEtcd::kHost)) time_out(deadline);
  }

  [[noreturn]] void time_out(Clock::time_point deadline) const {
    Fiber::sleep_until(deadline);
    throw EtcdUnavailable(name() + " (Connection timed out)");
  }

  Testbed& testbed_;
  SimulatedEtcd& server_;
  std::string host_;
};

}  // namespace dlrun
