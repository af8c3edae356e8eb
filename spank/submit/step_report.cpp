#include "spank/submit/step_report.hpp"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <list>
#include <thread>

#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/diagnosis/job_report.hpp"
#include "dlrun/diagnosis/step_blame.hpp"
#include "dlrun/probe/node_report.hpp"
#include "spank/submit/slurmctld.hpp"

namespace dlrun::spank {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxReportSize = 64 << 20;
constexpr std::size_t kMaxCallers = 128;
constexpr Duration kPauseBeforeSecondLook = 2s;
constexpr Duration kLookAfterEarlyExit = 20s;

class StepReport {
 public:
  StepReport(StepQuestion question, std::string run, int world_size, FileDescriptor listener, std::string token)
      : question_(std::move(question)),
        run_(std::move(run)),
        listener_(std::move(listener)),
        token_(std::move(token)),
        blame_(world_size) {
    question_.cancel = stop_.read_end.get();
    // srun takes its signals in a thread of its own.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &before);
    thread_ = std::thread([this] { serve(); });
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void finish() {
    if (::getpid() != owner_ || !thread_.joinable()) return;
    write_all(stop_.write_end.get(), "x");
    thread_.join();
    std::ranges::for_each(verdict_ ? verdict_->report : blame_.warnings(), say);
  }

 private:
  struct Caller {
    FileDescriptor socket;
    std::string received;
  };

  void serve() {
    try {
      while (wait_for_callers(look_at_.value_or(Clock::time_point::max()))) {
        if (!held_.empty()) decide();
        if (look_at_ && Clock::now() >= *look_at_) look_after_early_exit();
      }
      // A node does not wait for a reply to a success, so the last report may still be unread.
      read_what_has_come();
    } catch (const std::exception& error) {
      say(fmt::format("there will be no report of this step: {}", error.what()));
    }
    listener_.reset();
    held_.clear();
  }

  // False once srun is exiting.
  bool wait_for_callers(Clock::time_point deadline) {
    const auto left = std::chrono::ceil<Duration>(deadline - Clock::now()).count();
    read_callers(deadline == Clock::time_point::max() ? -1 : static_cast<int>(std::max<Duration::rep>(left, 0)),
                 /*or_stop=*/true);
    pollfd stop{stop_.read_end.get(), POLLIN, 0};
    return ::poll(&stop, 1, 0) == 0;
  }

  // With a limit, since anybody can keep calling.
  void read_what_has_come() {
    const auto deadline = Clock::now() + 1s;
    while (read_callers(0, /*or_stop=*/false) > 0 && Clock::now() < deadline) {
    }
  }

  int read_callers(int timeout_ms, bool or_stop) {
    std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}, {or_stop ? stop_.read_end.get() : -1, POLLIN, 0}};
    for (const Caller& caller : callers_) watched.push_back({caller.socket.get(), POLLIN, 0});
    const int ready = ::poll(watched.data(), watched.size(), timeout_ms);
    std::size_t index = 2;
    std::erase_if(callers_, [&](Caller& caller) { return watched[index++].revents != 0 && !read_more(caller); });
    if (watched[0].revents == 0) return ready;
    FileDescriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
      ::usleep(10000);  // srun may be out of descriptors.
      return 0;
    }
    if (callers_.size() == kMaxCallers) {
      const auto lacks_token = [this](const Caller& caller) { return caller.received.size() < token_.size(); };
      const auto stranger = std::ranges::find_if(callers_, lacks_token);
      callers_.erase(stranger != callers_.end() ? stranger : callers_.begin());
    }
    callers_.push_back({std::move(socket)});
    return ready;
  }

  // False when the caller is done with.
  bool read_more(Caller& caller) {
    std::array<char, 65536> chunk;
    const ssize_t count = ::read(caller.socket.get(), chunk.data(), chunk.size());
    caller.received.append(chunk.data(), std::max<ssize_t>(count, 0));
    if (caller.received.size() >= token_.size() && !caller.received.starts_with(token_)) return false;
    if (count != 0) return (count > 0 || errno == EAGAIN) && caller.received.size() < kMaxReportSize;
    if (caller.received.size() < token_.size()) return false;
    NodeReport report;
    try {
      report = decode_node_report(std::string_view(caller.received).substr(token_.size()));
    } catch (const Error&) {
      return false;  // The node has given up on us half way, and speaks for itself.
    }
    if (report.failed_rank) held_.push_back(std::move(caller.socket));
    if (verdict_) return false;  // What follows the verdict may be the stop's doing.
    blame_.add(std::move(report.node), report.failed_rank);
    if (!std::exchange(has_heard_, true)) look_at_ = Clock::now() + kLookAfterEarlyExit;
    return false;
  }

  JobEvidence ask_nodes() {
    // Only now, so that a healthy step costs the controller no further question.
    const auto components = load_component_jobs(std::stoul(question_.jobs.at(0).job_id));
    for (const auto& [group, id] : components) {
      const auto job = std::ranges::find(question_.jobs, std::to_string(id), &JobNodes::job_id);
      if (job == question_.jobs.end()) continue;
      job->leader = std::to_string(components.begin()->second);
      job->group = group;
    }
    StepAnswers answers = ask_job_nodes(question_);
    const auto run = std::ranges::find(answers.runs, run_, &JobEvidence::run);
    return run != answers.runs.end() ? std::move(*run) : JobEvidence{.silent_hosts = answers.silent_hosts};
  }

  void look_after_early_exit() {
    look_at_.reset();
    if (verdict_ || !blame_.few_have_left()) return;
    if (const auto warning = warn_of_early_exit(ask_nodes())) say(*warning);
  }

  void decide() {
    if (!verdict_) {
      if (!blame_.has_cause() && !blame_.knows_all_ranks()) blame_.add(ask_nodes());
      if (!blame_.is_settled()) {
        const auto deadline = Clock::now() + kPauseBeforeSecondLook;
        while (!blame_.has_cause() && Clock::now() < deadline && wait_for_callers(deadline)) {
        }
        if (!blame_.has_cause()) blame_.add(ask_nodes());
      }
      read_what_has_come();
      verdict_ = blame_.verdict();
    }
    SrunsReply reply;
    const std::string named = fmt::format("rank {} on ", verdict_->cause.rank.value_or(-1));
    for (const std::string& line : verdict_->report) {
      if (line.starts_with(named)) reply = {verdict_->cause.rank, line};
    }
    for (const FileDescriptor& socket : std::exchange(held_, {})) write_all(socket.get(), encode(reply));
  }

  StepQuestion question_;
  std::string run_;
  FileDescriptor listener_;
  std::string token_;
  StepBlame blame_;
  Pipe stop_ = make_pipe();
  pid_t owner_ = ::getpid();
  std::list<Caller> callers_;
  std::vector<FileDescriptor> held_;  // Nodes that have a failure, and wait for our reply.
  bool has_heard_ = false;
  std::optional<Clock::time_point> look_at_;
  std::optional<Verdict> verdict_;
  std::thread thread_;
};

// Never destroyed, since a child that srun has forked has no thread to join.
StepReport*& step_report() {
  static StepReport* report = nullptr;
  return report;
}

}  // namespace

std::string begin_step_report(std::vector<JobNodes> jobs, std::string run, int world_size, FileDescriptor listener) {
  std::array<std::uint64_t, 2> random{};
  if (!listener || step_report() != nullptr || ::getentropy(random.data(), sizeof random) != 0) return "";
  const std::string token = fmt::format("{:016x}{:016x}", random[0], random[1]);
  std::string contact = fmt::format("{} {}", port_of(listener.get()), token);
  StepQuestion question{
      .jobs = std::move(jobs), .environment = to_environment(environ), .srun = link_target("/proc/self/exe")};
  step_report() = new StepReport(std::move(question), std::move(run), world_size, std::move(listener), token);
  return contact;
}

void finish_step_report() {
  if (step_report() != nullptr) step_report()->finish();
}

}  // namespace dlrun::spank
