#include "supervise/agent/hang_evidence.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "io/file_thread.hpp"

namespace dlrun {
namespace {

constexpr int kLooksPerTimeout = 20;
constexpr Duration kShortestLookInterval{25};
constexpr Duration kLongestLookInterval{250};  // Also how long a deleted heartbeat file stays away.

// A busy node makes a timer late, too.
constexpr Duration kLongestTick = 2 * kLongestLookInterval;

int to_milliseconds(Clock::duration time) {
  return static_cast<int>(std::min<Duration::rep>(std::chrono::floor<Duration>(time).count(), INT32_MAX));
}

}  // namespace

HangEvidence::HangEvidence(EventLoop& loop, PythonHook& hook, Duration hang_timeout, std::function<bool()> take_output)
    : hook_(hook),
      interval_(std::clamp(hang_timeout / kLooksPerTimeout, kShortestLookInterval, kLongestLookInterval)),
      take_output_(std::move(take_output)),
      timer_(loop) {
  timer_.after(interval_, [this] { tick(); });
}

void HangEvidence::tick() {
  const auto now = Clock::now();
  const auto elapsed = now - std::exchange(last_tick_, now);
  const auto awake = elapsed > kLongestTick ? interval_ : elapsed;
  ran_ += awake;
  unchecked_ += awake;
  // The ranks may be touching a file that we cannot see.
  if (take_output_() || (is_looking_ && unchecked_ > kFileTimeout)) note_sign();
  timer_.after(interval_, [this] { tick(); });
  if (std::exchange(is_looking_, true)) return;
  hook_.look([this, alive = std::weak_ptr(lifetime_)](PythonHook::Heartbeat heartbeat) {
    if (!alive.expired()) note_heartbeat(heartbeat);
  });
}

void HangEvidence::note_heartbeat(PythonHook::Heartbeat heartbeat) {
  using Heartbeat = PythonHook::Heartbeat;
  is_looking_ = false;
  silence_ += std::exchange(unchecked_, {});
  if (heartbeat == Heartbeat::kWasMissing) silence_ = {};
  if (heartbeat == Heartbeat::kTouched || heartbeat == Heartbeat::kUnreadable) note_sign();
}

void HangEvidence::note_sign() {
  any_ = true;
  silence_ = unchecked_ = {};
}

Activity HangEvidence::activity() {
  if (take_output_()) note_sign();
  return {any_, to_milliseconds(silence_), to_milliseconds(ran_)};
}

}  // namespace dlrun
