#include "dlrun/diagnosis/blame.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kQuotedLines = 15;
constexpr std::size_t kLinesOfAnError = 8;
constexpr std::size_t kQuotedWidth = 300;

// What Gloo, NCCL, the stores and gRPC say when the rank at the other end has gone.
constexpr std::array<std::string_view, 12> kSignsOfLostPeer{"Connection closed by peer",
                                                            "Connection reset by peer",
                                                            "Connection was likely closed",
                                                            "DistNetworkError",
                                                            "DistStoreError",
                                                            "Broken pipe",
                                                            "Read error [",
                                                            "connectFullMesh failed",
                                                            "ncclRemoteError",
                                                            "remote process exited",
                                                            "Socket closed",
                                                            "another task died"};
constexpr std::array<std::string_view, 2> kSignsOfTimeOut{"collective operation timeout", "Timed out waiting"};

// A connection of the script's own, as to a storage server.
constexpr std::array<std::string_view, 3> kSignsOfPythonsSocket{"[Errno ", "ConnectionResetError", "BrokenPipeError"};

// C++ libraries put dozens of lines of their own stack below the message.
bool is_noise(std::string_view line) { return trim(line).empty() || line.find("frame #") != std::string_view::npos; }

std::vector<std::string_view> last_lines(std::string_view text, std::size_t count) {
  std::vector<std::string_view> lines;
  for (std::string_view line : split(text, '\n')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    line.remove_prefix(line.rfind('\r') + 1);  // A progress bar's last state.
    if (!is_noise(line)) lines.push_back(line);
  }
  lines.erase(lines.begin(), lines.end() - static_cast<std::ptrdiff_t>(std::min(count, lines.size())));
  return lines;
}

// No library answers the loss of a peer in these ways, whatever it has logged before.
bool crashed(const RankExit& ended) {
  const int signal = exit_code_of_wait_status(ended.wait_status) - 128;
  return !ended.after_stop && (signal == SIGKILL || signal == SIGSEGV || signal == SIGBUS);
}

bool last_lines_hold(const RankExit& ended, std::span<const std::string_view> signs) {
  for (const auto line : last_lines(ended.last_errors, kLinesOfAnError)) {
    const auto is_in_line = [&](std::string_view sign) { return line.find(sign) != std::string_view::npos; };
    if (std::ranges::any_of(signs, is_in_line) && std::ranges::none_of(kSignsOfPythonsSocket, is_in_line)) return true;
  }
  return false;
}

bool lost_a_peer(const RankExit& ended) {
  return !crashed(ended) && (last_lines_hold(ended, kSignsOfLostPeer) || last_lines_hold(ended, kSignsOfTimeOut));
}

bool shows_traceback(const RankExit& ended) {
  return ended.last_errors.find("Traceback (most recent call last)") != std::string::npos;
}

// Not one that the script caught, printed and went on from.
bool ends_with_traceback(const RankExit& ended) {
  const auto is_frame = [](std::string_view line) { return line.find("  File \"") != std::string_view::npos; };
  return shows_traceback(ended) && std::ranges::any_of(last_lines(ended.last_errors, kLinesOfAnError), is_frame);
}

// Another attempt would end the same way: the program is missing, or has refused its arguments.
bool cannot_run(const RankExit& ended) {
  const int code = exit_code_of_wait_status(ended.wait_status);
  const auto said = [&](std::string_view text) { return ended.last_errors.find(text) != std::string::npos; };
  return code == 126 || code == 127 ||
         (code == kExitUsage && (said("usage:") || said("Usage:") || said("can't open file"))) ||
         (code == 1 && said(": No module named") && !shows_traceback(ended));
}

}  // namespace

void Blame::rank_ended(RankExit ended, const std::string& host) {
  std::optional<Ending>* first = nullptr;
  if (ended.wait_status != 0 && lost_a_peer(ended)) {
    ++followers_;
    first = &first_follower_;
  } else if (ended.after_stop) {
    ++stopped_;
    first = ends_with_traceback(ended) ? &first_stopped_in_error_ : &first_stopped_;
  } else if (ended.wait_status != 0) {
    ++own_failures_;
    first = &first_own_failure_;
  } else {
    first = &first_early_success_;
  }
  if (first != nullptr && !*first) *first = Ending{std::move(ended), host};
}

void Blame::fault(Verdict verdict) {
  if (!fault_) fault_ = std::move(verdict);
}

void Blame::node_lost(const std::string& host, const std::string& text) {
  if (has_cause()) {
    also_lost_.push_back(host);
  } else {
    fault({kExitFailure, {text}, {Cause::Kind::kNodeLost, host}});
  }
}

std::optional<std::string> Blame::first_success() const {
  if (!first_early_success_) return std::nullopt;
  return fmt::format("rank {} on {}", first_early_success_->ended.rank, first_early_success_->host);
}

const Blame::Ending* Blame::culprit() const {
  if (first_own_failure_) return &*first_own_failure_;
  if (!first_follower_) return nullptr;
  return first_stopped_in_error_ ? &*first_stopped_in_error_ : &*first_follower_;
}

Verdict Blame::accuse(const Ending& culprit) const {
  const RankExit& ended = culprit.ended;
  const bool only_raised = ended.after_stop && !lost_a_peer(ended);
  Verdict verdict{.exit_code = only_raised ? 1 : exit_code_of_wait_status(ended.wait_status),  // Python would give 1.
                  .cause = {.kind = cannot_run(ended) ? Cause::Kind::kCannotRun : Cause::Kind::kRankFailed,
                            .host = culprit.host,
                            .rank = ended.rank,
                            .gpu = printable(ended.gpu.substr(0, kQuotedWidth)),
                            .signal = WIFSIGNALED(ended.wait_status) && !only_raised ? WTERMSIG(ended.wait_status) : 0,
                            .out_of_memory = ended.out_of_memory}};
  verdict.report.push_back(fmt::format(
      "rank {} on {}{} {}{}", ended.rank, culprit.host, ended.gpu.empty() ? "" : " (" + verdict.cause.gpu + ")",
      only_raised ? "raised an error and then did not exit" : describe_wait_status(ended.wait_status),
      ended.out_of_memory ? "; its cgroup ran out of memory" : ""));
  for (const auto line : last_lines(ended.last_errors, kQuotedLines)) {
    verdict.report.push_back("  | " + printable(line.substr(0, kQuotedWidth)));
  }
  if (lost_a_peer(ended) && first_early_success_) {
    verdict.report.push_back(
        fmt::format("it lost a connection after {} had exited with code 0, which may be the cause", *first_success()));
  } else if (lost_a_peer(ended) && first_stopped_ &&
             stopped_ < followers_ + (last_lines_hold(ended, kSignsOfTimeOut) ? 1 : 0)) {
    suspect_stuck_rank(verdict);
  }
  return verdict;
}

// Most ranks gave up on a peer, or half of them timed out, and none failed by itself: they were waiting for those that
// we had to stop.
void Blame::suspect_stuck_rank(Verdict& verdict) const {
  const auto& [ended, host] = *first_stopped_;
  verdict.report.insert(
      verdict.report.begin(),
      fmt::format("rank {} on {}{} may be stuck: still running when {} had given up on a peer", ended.rank, host,
                  stopped_ > 1 ? fmt::format(" and {} more", stopped_ - 1) : "", counted(followers_, "rank")));
  verdict.cause = {.kind = Cause::Kind::kHang,
                   .host = host,
                   .rank = ended.rank,
                   .gpu = printable(ended.gpu.substr(0, kQuotedWidth))};
}

Verdict Blame::verdict() const {
  const Ending* const cause = fault_ ? nullptr : culprit();
  if (!fault_ && cause == nullptr) return {};
  Verdict verdict = fault_ ? *fault_ : accuse(*cause);
  const auto other_than_cause = [&](int count, const std::optional<Ending>& first) {
    return first && &*first == cause ? count - 1 : count;
  };
  const std::array others{std::pair{other_than_cause(own_failures_, first_own_failure_), "failed too"},
                          std::pair{other_than_cause(followers_, first_follower_), "lost a connection"},
                          std::pair{other_than_cause(stopped_, first_stopped_in_error_), "stopped by dlrun"}};
  std::vector<std::string> counts;
  for (const auto& [count, fate] : others) {
    if (count > 0) counts.push_back(fmt::format("{} {}", count, fate));
  }
  if (!counts.empty()) verdict.report.push_back("other ranks: " + join(counts, ", "));
  if (!also_lost_.empty()) verdict.report.push_back("also lost " + name_hosts(also_lost_));
  return verdict;
}

}  // namespace dlrun
