// The simulated clock, and the queue of what is to happen. A seed decides every delay, and the order of events that
// are due at the same time, so a run can be repeated exactly.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <utility>

#include "dlrun/base/time.hpp"

namespace dlrun {

class Scheduler {
 public:
  using Action = std::function<void()>;

  // Orders by time and then by chance. It holds plain numbers because chrono is slow in an unoptimised build.
  struct Key {
    Clock::rep time;
    std::uint64_t chance;
    bool operator<(const Key& other) const { return time != other.time ? time < other.time : chance < other.chance; }
  };

  explicit Scheduler(unsigned seed) : random_(seed) {}

  Clock::time_point now() const { return now_; }
  int pick(std::size_t count) { return static_cast<int>(random_() % count); }
  Duration up_to(Duration limit) { return Duration(pick(limit.count() + 1)); }

  // Like up_to(), but often one of the two extremes, which is where races are.
  Duration delay(Duration limit) {
    const int choice = pick(4);
    if (choice < 2) return {};
    return choice == 2 ? limit : up_to(limit);
  }

  Key at(Clock::time_point time, Action action) {
    const Key key{std::max(time, now_).time_since_epoch().count(), random_()};
    queue_.emplace(key, std::move(action));
    return key;
  }
  Key after(Duration time, Action action) { return at(now_ + time, std::move(action)); }
  void cancel(const Key& key) { queue_.erase(key); }

  // Runs the next event, unless none is due by `end`.
  bool step(Clock::time_point end) {
    if (queue_.empty() || queue_.begin()->first.time > end.time_since_epoch().count()) return false;
    const auto event = queue_.extract(queue_.begin());
    now_ = Clock::time_point(Clock::duration(event.key().time));
    event.mapped()();
    return true;
  }

  void run_for(Duration time) {
    const auto end = now_ + time;
    while (step(end)) {
    }
    now_ = end;
  }

 private:
  std::mt19937_64 random_;
  Clock::time_point now_;
  std::map<Key, Action> queue_;
};

// One event that can be moved or cancelled.
class SimulatedTimer {
 public:
  explicit SimulatedTimer(Scheduler& scheduler) : scheduler_(scheduler) {}
  SimulatedTimer(const SimulatedTimer&) = delete;
  SimulatedTimer& operator=(const SimulatedTimer&) = delete;
  ~SimulatedTimer() { cancel(); }

  bool is_set() const { return is_set_; }

  // With no time, it only cancels.
  void at(std::optional<Clock::time_point> time, Scheduler::Action action) {
    cancel();
    if (!time) return;
    is_set_ = true;
    action_ = std::move(action);
    key_ = scheduler_.at(*time, [this] {
      is_set_ = false;
      std::exchange(action_, nullptr)();
    });
  }
  void after(Duration time, Scheduler::Action action) { at(scheduler_.now() + time, std::move(action)); }

  void cancel() {
    if (std::exchange(is_set_, false)) scheduler_.cancel(key_);
  }

 private:
  Scheduler& scheduler_;
  Scheduler::Key key_{};
  Scheduler::Action action_;
  bool is_set_ = false;
};

}  // namespace dlrun
