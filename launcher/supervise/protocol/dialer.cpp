#include "supervise/protocol/dialer.hpp"

#include <algorithm>

#include "dlrun/base/network.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kConnectTimeout = 1500ms;  // Time for one lost SYN.
constexpr Duration kAnswerTimeout = 10s;
constexpr Duration kLongestPause = 500ms;

}  // namespace

void Dialer::dial(Duration timeout) {
  started_ = effects_.now();
  timeout_ = timeout;
  pause_ = 5ms;
  next_notice_ = 5s;
  current_ = 0;
  enter(Phase::kPausing, 0ms);
}

void Dialer::on_connected() {
  nonces_ = effects_.make_nonce();
  effects_.send({.body = Greeting{nonces_, own_release()}});
  enter(Phase::kAwaitingGreeting, kAnswerTimeout);
}

void Dialer::on_connect_failed(const std::string& error) {
  if (current_ == 0) last_error_ = effects_.resolves(contact_.addresses[0]) ? error : "the name does not resolve";
  try_next_address();
}

void Dialer::on_closed(LinkEnd end, const std::string& reason) {
  // Neither says who is there. A coordinator that is stopped for a while does not answer either.
  if (end != LinkEnd::kClosed) {
    effects_.disconnect();
    on_connect_failed("the server there " + reason);
    return;
  }
  reject(failure("the server at {} is not this job's coordinator: it {}; choose another port on all nodes", endpoint(),
                 reason));
}

void Dialer::on_deadline() {
  if (phase_ == Phase::kPausing) {
    enter(Phase::kConnecting);
    effects_.connect(contact_.addresses.at(current_), contact_.port, kConnectTimeout);
  } else if (phase_ == Phase::kAwaitingGreeting) {
    on_closed(LinkEnd::kSilent, "does not answer");
  } else if (phase_ == Phase::kAwaitingProof) {
    enter(Phase::kIdle);
    effects_.disconnect();
    throw Error(
        kExitTimeout,
        fmt::format("the server at {} did not prove this job's secret in time; check that it is this job's coordinator",
                    endpoint()));
  }
}

void Dialer::enter(Phase phase, std::optional<Duration> time_limit) {
  phase_ = phase;
  deadline_ = time_limit ? std::optional(effects_.now() + *time_limit) : std::nullopt;
}

std::string Dialer::endpoint() const { return format_endpoint(contact_.addresses.at(current_), contact_.port); }

void Dialer::try_next_address() {
  current_ = (current_ + 1) % contact_.addresses.size();
  Duration pause = 0ms;
  if (current_ == 0) {
    const auto waited = effects_.now() - started_;
    if (waited >= timeout_) {
      throw Error(kExitTimeout,
                  fmt::format("{} found no coordinator at {} within {} ({}); start node 0 there, or check the address",
                              own_host_, endpoint(), format_duration(timeout_), last_error_));
    }
    if (waited >= next_notice_) {
      next_notice_ *= 3;
      effects_.say(fmt::format("{} is waiting for the coordinator at {} ({})", own_host_, endpoint(), last_error_));
    }
    // The pause is random, so that thousands of nodes do not try again at the same moment.
    pause_ = std::min(pause_ * 2, kLongestPause);
    pause = pause_ / 2 + effects_.random_below(pause_) / 2;
  }
  enter(Phase::kPausing, pause);
}

// One of several addresses may lead to another server, for example through this node's own container bridge, so the
// next is tried. But the first address is the likeliest to be right, so a refusal by a dlrun there is final.
void Dialer::reject(const Error& error) {
  enter(Phase::kIdle);
  effects_.disconnect();
  if (contact_.addresses.size() == 1 || (current_ == 0 && error.exit_code() == kExitUsage)) throw error;
  last_error_ = error.what();
  try_next_address();
}

void Dialer::hear(const Message& message) {
  if (std::holds_alternative<UnknownMessage>(message.body)) return;
  if (const auto* greeting = std::get_if<Greeting>(&message.body); greeting && phase_ == Phase::kAwaitingGreeting) {
    if (const auto conflict = find_release_conflict(greeting->release)) {
      reject(usage_error("the coordinator at {} {}; install the same release on all nodes", endpoint(), *conflict));
      return;
    }
    nonces_.insert(0, greeting->nonce);
    effects_.send({.body = Proof{make_proof(contact_.secret, Prover::kAgent, nonces_)}});
    // The server is a dlrun, so it gets longer to answer: it may be busy with thousands of other nodes.
    enter(Phase::kAwaitingProof, std::max(timeout_, kAnswerTimeout));
    return;
  }
  const auto* proof = std::get_if<Proof>(&message.body);
  if (phase_ == Phase::kAwaitingProof && proof != nullptr &&
      is_proof(proof->mac, contact_.secret, Prover::kCoordinator, nonces_)) {
    enter(Phase::kIdle);
    effects_.hand_over();
  } else if (const auto* finish = std::get_if<Finish>(&message.body)) {
    reject(usage_error("{} was refused at {}: {}", own_host_, endpoint(), printable(join(finish->report, " "))));
  } else {
    reject(failure("the server at {} did not prove this job's secret; choose another port on all nodes", endpoint()));
  }
}

}  // namespace dlrun
