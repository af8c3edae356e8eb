#include "dlrun/probe/step_evidence.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <set>

#include "dlrun/base/command.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/hostlist.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/probe/node_evidence.hpp"
#include "dlrun/probe/records.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstAnswerTimeout = 12s;
constexpr Duration kNextAnswerTimeout = 4s;

// srun keeps lines of up to 1 KiB whole. So an answer comes in pieces, as "dlrun-evidence HOST TEXT", and ends with an
// empty one.
constexpr std::string_view kPieceMark = "dlrun-evidence ";
constexpr std::size_t kPieceSize = 700;

StartedCommand start_step(const StepQuestion& question, const JobNodes& job) {
  const std::string count = std::to_string(job.hosts.size());
  std::vector<std::string> command{question.srun, "--jobid=" + (job.leader.empty() ? job.job_id : job.leader),
                                   "--nodelist=" + fold_hosts(job.hosts), "--nodes=" + count, "--ntasks=" + count};
  if (!job.leader.empty()) command.push_back(fmt::format("--het-group={}", job.group));
  for (const auto flag : split_words(slurm::kHelperStepFlags)) command.emplace_back(flag);
  command.emplace_back("--job-name=dlrun-inspect");
  command.insert(command.end(), question.program.begin(), question.program.end());
  Environment environment = slurm::for_helper_step(question.environment);
  environment.erase("SLURM_JOB_ID");
  environment[kQuestionVariable] = fmt::format("{} {}", job.job_id, question.question.sample.count());
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(name + "=" + value);
  return start_command(std::move(command), to_pointers(variables).data(), /*errors_too=*/true);
}

class AnswerReader {
 public:
  explicit AnswerReader(const StepQuestion& question) {
    for (const JobNodes& job : question.jobs) awaited_.insert(job.hosts.begin(), job.hosts.end());
  }

  // Leaves the last line in `text` if it is unfinished. Whether any was a piece of an answer.
  bool read_lines(std::string& text) {
    const std::size_t whole = text.rfind('\n') + 1;
    bool has_piece = false;
    for (const auto line : split(std::string_view(text).substr(0, whole), '\n')) {
      if (line.starts_with(kPieceMark)) {
        read_piece(line.substr(kPieceMark.size()));
        has_piece = true;
      } else if (complaint_.empty() && (!line.starts_with("srun: ") || line.starts_with("srun: error"))) {
        complaint_ = line;
      }
    }
    text.erase(0, whole);
    return has_piece;
  }

  bool is_complete() const { return awaited_.empty(); }

  StepAnswers answers() && {
    StepAnswers answers{merge_runs(std::move(shares_)), {awaited_.begin(), awaited_.end()}, complaint_};
    for (JobEvidence& run : answers.runs) run.silent_hosts = answers.silent_hosts;
    return answers;
  }

 private:
  void read_piece(std::string_view piece) {
    const std::size_t space = std::min(piece.find(' '), piece.size());
    const std::string host(piece.substr(0, space));
    if (space + 1 < piece.size()) {
      unfinished_[host] += piece.substr(space + 1);
      return;
    }
    try {
      const Json json = Json::parse(std::exchange(unfinished_[host], ""));
      std::ranges::move(from_json<std::vector<JobEvidence>>(json), std::back_inserter(shares_));
      awaited_.erase(host);
    } catch (const Error& error) {
      complaint_ = fmt::format("the answer from {} is damaged: {}", host, error.what());
    }
  }

  std::set<std::string> awaited_;
  std::map<std::string, std::string> unfinished_;
  std::vector<JobEvidence> shares_;
  std::string complaint_;
};

// srun ends by itself soon after its tasks. One that waits for a dead node is told to give its step up.
void end_step(pid_t srun, bool is_complete) {
  if (!is_complete) ::kill(srun, SIGTERM);
  for (const auto deadline = Clock::now() + 500ms; Clock::now() < deadline; ::usleep(1000)) {
    if (::waitpid(srun, nullptr, WNOHANG) != 0) return;
  }
  ::kill(srun, SIGKILL);
  ::waitpid(srun, nullptr, 0);
}

}  // namespace

StepAnswers ask_job_nodes(const StepQuestion& question) {
  std::vector<StartedCommand> steps;
  std::vector<pollfd> watched;
  for (const JobNodes& job : question.jobs) {
    watched.push_back({steps.emplace_back(start_step(question, job)).output.get(), POLLIN, 0});
    if (steps.back().pid == 0) watched.back().fd = -1;
  }
  watched.push_back({question.cancel, POLLIN, 0});
  std::vector<std::string> outputs(steps.size());
  AnswerReader reader(question);
  auto deadline = Clock::now() + question.question.sample + kFirstAnswerTimeout;
  const auto any_runs = [&] {
    return std::any_of(watched.begin(), watched.end() - 1, [](pollfd one) { return one.fd >= 0; });
  };
  while (!reader.is_complete() && any_runs() && watched.back().revents == 0 && Clock::now() < deadline) {
    if (::poll(watched.data(), watched.size(), 100) <= 0) continue;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (watched[i].revents == 0) continue;
      std::array<char, 65536> chunk;
      const ssize_t count = ::read(watched[i].fd, chunk.data(), chunk.size());
      if (count <= 0) watched[i].fd = -1;
      outputs[i].append(chunk.data(), std::max<ssize_t>(count, 0));
      if (reader.read_lines(outputs[i])) deadline = Clock::now() + kNextAnswerTimeout;
    }
  }
  for (const StartedCommand& step : steps) {
    if (step.pid != 0) end_step(step.pid, reader.is_complete());
  }
  return std::move(reader).answers();
}

void answer_for_node(const std::string& question, const std::string& host) {
  const auto words = split_words(question);
  if (words.size() < 2) throw failure("{} is damaged; only dlrun may set it", kQuestionVariable);
  auto journals = find_journals();
  std::erase_if(journals,
                [&](const Journal& journal) { return journal.ranks().begin()->second.start.slurm_job != words[0]; });
  const Duration sample(parse_number(words[1]).value_or(0));
  const std::string text = to_json(collect_evidence(std::move(journals), {.sample = sample})).dump();
  std::string pieces;
  for (std::size_t at = 0; at < text.size(); at += kPieceSize) {
    pieces += fmt::format("{}{} {}\n", kPieceMark, host, text.substr(at, kPieceSize));
  }
  write_all(STDOUT_FILENO, fmt::format("{}{}{} \n", pieces, kPieceMark, host));
}

}  // namespace dlrun
