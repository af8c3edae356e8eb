#include "supervise/protocol/dialer.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "dlrun/base/network.hpp"
#include "dlrun/base/release.hpp"
#include "dlrun/base/text.hpp"
#include "supervise/protocol/frames.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kConnectTimeout = 1500ms;  // Time for one lost SYN. Signals wait this long at most.
constexpr Duration kAnswerTimeout = 10s;
constexpr Duration kLongestPause = 500ms;

}  // namespace

Dialer::Dialer(EventLoop& loop, CoordinatorContact contact, Duration timeout, Handlers handlers)
    : loop_(loop), contact_(std::move(contact)), handlers_(std::move(handlers)), timer_(loop), timeout_(timeout) {
  timer_.after(0ms, [this] { dial(); });
}

std::string Dialer::endpoint() const { return format_endpoint(contact_.addresses.at(current_), contact_.port); }

void Dialer::dial() {
  errno = 0;
  FileDescriptor socket = connect_to(contact_.addresses.at(current_), contact_.port, Clock::now() + kConnectTimeout);
  if (!socket) {
    if (current_ == 0) {
      const int error = errno;
      last_error_ = resolve(contact_.addresses[0]).empty() ? "the name does not resolve" : std::strerror(error);
    }
    dial_later();
    return;
  }
  const auto foreign = [this](const std::string& reason) {
    reject(failure("the server at {} is not this job's coordinator: it {}; choose another port on all nodes",
                   endpoint(), reason));
  };
  connection_ = std::make_shared<Connection>(loop_, std::move(socket), kAgentSilenceLimit);
  connection_->receive({[this](const Message& message) { hear(message); }, foreign}, kMaxHandshakeSize);
  nonces_ = random_hex(16);
  greeted_ = false;
  connection_->send({.body = Greeting{nonces_, own_release()}});
  timer_.after(kAnswerTimeout, [foreign] { foreign("does not answer"); });
}

void Dialer::dial_later() {
  current_ = (current_ + 1) % contact_.addresses.size();
  Duration pause = 0ms;
  if (current_ == 0) {
    const auto waited = Clock::now() - started_;
    if (waited >= timeout_) {
      throw Error(kExitTimeout,
                  fmt::format("{} found no coordinator at {} within {} ({}); start node 0 there, or check the address",
                              local_host_name(), endpoint(), format_duration(timeout_), last_error_));
    }
    if (waited >= next_notice_) {
      next_notice_ *= 3;
      handlers_.waiting(
          fmt::format("{} is waiting for the coordinator at {} ({})", local_host_name(), endpoint(), last_error_));
    }
    // Thousands of nodes must not come back at the same moment.
    pause_ = std::min(pause_ * 2, kLongestPause);
    pause = pause_ / 2 + Duration(jitter_() % pause_.count()) / 2;
  }
  timer_.after(pause, [this] { dial(); });
}

// One of several addresses may well lead somewhere else, such as to this node's own container bridge. But the first is
// the likeliest, so a dlrun that refuses us there has the last word.
void Dialer::reject(const Error& error) {
  connection_.reset();
  if (contact_.addresses.size() == 1 || (current_ == 0 && error.exit_code() == kExitUsage)) throw error;
  last_error_ = error.what();
  dial_later();
}

void Dialer::hear(const Message& message) {
  if (const auto* greeting = std::get_if<Greeting>(&message.body); greeting && !std::exchange(greeted_, true)) {
    if (const auto conflict = find_release_conflict(greeting->release)) {
      reject(usage_error("the coordinator at {} {}; install the same release on all nodes", endpoint(), *conflict));
      return;
    }
    nonces_.insert(0, greeting->nonce);
    connection_->send({.body = Proof{make_proof(contact_.secret, Prover::kAgent, nonces_)}});
    // It is a dlrun, which may be busy with thousands of others.
    timer_.after(std::max(timeout_, kAnswerTimeout), [this] {
      throw Error(
          kExitTimeout,
          fmt::format(
              "the server at {} did not prove this job's secret in time; check that it is this job's coordinator",
              endpoint()));
    });
    return;
  }
  const auto* proof = std::get_if<Proof>(&message.body);
  if (greeted_ && proof != nullptr && is_proof(proof->mac, contact_.secret, Prover::kCoordinator, nonces_)) {
    timer_.cancel();
    handlers_.connected(std::move(connection_));
  } else if (const auto* finish = std::get_if<Finish>(&message.body)) {
    reject(
        usage_error("{} was refused at {}: {}", local_host_name(), endpoint(), printable(join(finish->report, " "))));
  } else {
    reject(failure("the server at {} did not prove this job's secret; choose another port on all nodes", endpoint()));
  }
}

}  // namespace dlrun
