#include "supervise/watch/activity_watch.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "io/file_thread.hpp"

namespace dlrun {
namespace {

constexpr int kLooksPerTimeout = 20;
constexpr Duration kShortestLookInterval{25};
constexpr Duration kLongestLookInterval{250};  // Also how long a deleted heartbeat file stays away.

constexpr Duration kLongestProbeInterval = std::chrono::seconds(10);

// A busy node makes a timer late, too.
constexpr Duration kLongestTick = 2 * kLongestLookInterval;

int to_milliseconds(Clock::duration time) {
  return static_cast<int>(std::min<Duration::rep>(std::chrono::floor<Duration>(time).count(), INT32_MAX));
}

}  // namespace

ActivityWatch::ActivityWatch(EventLoop& loop, HeartbeatDirectory& heartbeat, RankProbes& probes, const Options& options,
                             std::function<bool()> take_output)
    : heartbeat_(heartbeat),
      probes_(probes),
      signs_(options.progress),
      interval_(std::clamp(options.hang_timeout / kLooksPerTimeout, kShortestLookInterval, kLongestLookInterval)),
      probe_interval_(std::clamp(options.hang_timeout / 4, kLongestLookInterval, kLongestProbeInterval)),
      take_output_(std::move(take_output)),
      timer_(loop) {
  timer_.after(interval_, [this] { tick(); });
}

void ActivityWatch::tick() {
  const auto now = Clock::now();
  const auto elapsed = now - std::exchange(last_tick_, now);
  const auto awake = elapsed > kLongestTick ? interval_ : elapsed;
  ran_ += awake;
  unchecked_ += awake;
  // The ranks may be touching a file that we cannot see.
  if (take_output_() || (is_looking_ && unchecked_ > kFileTimeout)) note_sign();
  // The probes sleep on while there are other signs.
  unasked_ += awake;
  if (std::min(unasked_, silence_) >= probe_interval_ && !std::exchange(is_asking_, true)) {
    ask_probes([this] { is_asking_ = false; });
  }
  timer_.after(interval_, [this] { tick(); });
  if (!signs_.heartbeat) silence_ += std::exchange(unchecked_, {});
  if (!signs_.heartbeat || std::exchange(is_looking_, true)) return;
  heartbeat_.look([this, alive = std::weak_ptr(lifetime_)](HeartbeatDirectory::Heartbeat heartbeat) {
    if (!alive.expired()) note_heartbeat(heartbeat);
  });
}

void ActivityWatch::note_heartbeat(HeartbeatDirectory::Heartbeat heartbeat) {
  using Heartbeat = HeartbeatDirectory::Heartbeat;
  is_looking_ = false;
  silence_ += std::exchange(unchecked_, {});
  if (heartbeat == Heartbeat::kWasMissing) silence_ = {};
  if (heartbeat == Heartbeat::kTouched || heartbeat == Heartbeat::kUnreadable) note_sign();
}

void ActivityWatch::note_sign() {
  any_ = true;
  silence_ = unchecked_ = {};
}

void ActivityWatch::ask_probes(Callback answered) {
  probes_.ask({.only_progress = true},
              [this, alive = std::weak_ptr(lifetime_), answered = std::move(answered)](const JobEvidence& node) {
                if (alive.expired()) return;
                unasked_ = {};
                bool has_advanced = false;
                for (const RankEvidence& rank : node.ranks) {
                  // A rank that does not answer this time gives 0, which is no progress.
                  if (rank.progress != 0)
                    has_advanced |= std::exchange(progress_[rank.rank], rank.progress) != rank.progress;
                }
                if ((has_advanced && signs_.collectives) || std::ranges::any_of(node.ranks, &RankEvidence::in_debugger))
                  note_sign();
                answered();
              });
}

void ActivityWatch::report(std::function<void(Activity)> answer) {
  const auto give = [this, answer = std::move(answer)] {
    if (take_output_()) note_sign();
    answer({any_, to_milliseconds(silence_), to_milliseconds(ran_)});
  };
  if (silence_ < probe_interval_) {
    give();
  } else {
    ask_probes(give);
  }
}

}  // namespace dlrun
