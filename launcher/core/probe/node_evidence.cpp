#include "dlrun/probe/node_evidence.hpp"

#include <algorithm>

#include "dlrun/base/kernel_files.hpp"

namespace dlrun {
namespace {

using Processes = std::map<pid_t, ProcessStat>;

constexpr std::size_t kMostChildren = 64;
constexpr int kMostGenerations = 100;

// How many generations `pid` is below `ancestor`.
std::optional<int> depth_below(const Processes& processes, pid_t pid, pid_t ancestor) {
  for (int depth = 0; depth < kMostGenerations && processes.contains(pid); ++depth) {
    if (pid == ancestor) return depth;
    pid = processes.at(pid).parent;
  }
  return std::nullopt;
}

// The outermost Python that is in a process group, or else the outermost that is not just waiting for another.
const ProbeAnswer* find_training_process(std::vector<const ProbeAnswer*> answers, const Processes& processes,
                                         pid_t rank) {
  std::erase_if(answers, [](const ProbeAnswer* answer) { return answer->worker >= 0; });
  const auto order = [&](const ProbeAnswer* answer) {
    const RankEvidence& evidence = answer->evidence;
    const int depth = depth_below(processes, evidence.pid, rank).value_or(kMostGenerations);
    return std::tuple(!evidence.has_met && !evidence.trains_alone, answer->waits_for_child,
                      answer->waits_for_child ? -depth : depth, evidence.pid);
  };
  return answers.empty() ? nullptr : *std::ranges::min_element(answers, {}, order);
}

std::vector<ChildProcess> find_children(pid_t parent, const std::vector<const ProbeAnswer*>& answers,
                                        const Processes& processes) {
  std::map<pid_t, ChildProcess> children;
  for (const ProbeAnswer* answer : answers) {
    const pid_t pid = answer->evidence.pid;
    if (depth_below(processes, pid, parent) > 0) {
      children[pid] = {pid, answer->worker, answer->evidence.stack, processes.at(pid).is_stopped};
    }
  }
  for (const auto& [pid, stat] : processes) {
    if (stat.parent == parent && stat.wait_status) children[pid] = {.pid = pid, .wait_status = stat.wait_status};
  }
  std::vector<ChildProcess> listed;
  for (auto& [pid, child] : children) {
    if (listed.size() < kMostChildren) listed.push_back(std::move(child));
  }
  return listed;
}

RankEvidence describe_exited(const Journal::Rank& rank, std::optional<int> wait_status) {
  RankEvidence evidence = rank.choose_last_words(wait_status);
  evidence.has_exited = true;
  evidence.wait_status = wait_status;
  return evidence;
}

// A Python that began after the words is the job's next stage. So is an older one that has PyTorch and goes on by
// itself, such as a trainer that has tried a batch size in a child.
bool is_wrapper_around(const ProbeAnswer& answer, const LastWords& words) {
  return answer.began_at_ms.value_or(INT64_MAX) < words.at_ms && !answer.evidence.has_met &&
         (answer.waits_for_child || !answer.has_torch);
}

// Whether the Python that left these words was the rank's training process, and no other has taken its place.
bool ended_training(const LastWords& words, const std::vector<const ProbeAnswer*>& answers) {
  return words.evidence.has_met && std::ranges::all_of(answers, [&](const ProbeAnswer* answer) {
           return answer->pipe_inode == words.pipe_inode || answer->worker >= 0 || is_wrapper_around(*answer, words);
         });
}

RankEvidence describe_running(const Journal::Rank& rank, const std::vector<const ProbeAnswer*>& answers,
                              const Processes& processes) {
  const ProbeAnswer* const training = find_training_process(answers, processes, rank.pid);
  RankEvidence evidence = training != nullptr ? training->evidence : RankEvidence{.pid = rank.pid};
  // A Python that is ending answers no more, and a wrapper may outlive it.
  for (const LastWords& words : rank.last_words) {
    const bool is_ending = training != nullptr && training->pipe_inode == words.pipe_inode;
    const bool has_ended = ended_training(words, answers);
    if (!is_ending && !has_ended) continue;
    const int known_pid = evidence.pid;
    evidence = words.evidence;
    evidence.pid = known_pid;
    evidence.script_has_ended = has_ended;
    if (training != nullptr && !is_ending && !training->waits_for_child) evidence.stack = training->evidence.stack;
  }
  if (training != nullptr) evidence.children = find_children(evidence.pid, answers, processes);
  for (const auto& [pid, stat] : processes) {
    if (!stat.is_stopped) continue;
    const bool is_rank = training != nullptr ? pid == evidence.pid : depth_below(processes, pid, rank.pid).has_value();
    evidence.is_stopped |= is_rank;
    evidence.in_debugger |= is_rank && stat.is_traced;
  }
  for (const ProbeAnswer* answer : answers) evidence.in_debugger |= answer->evidence.in_debugger;
  return evidence;
}

void add_rank(JobEvidence& job, int number, const Journal::Rank& rank, RankEvidence evidence) {
  job.run = rank.start.run;
  job.name = rank.start.name;
  job.world_size = rank.start.world_size;
  evidence.rank = number;
  evidence.host = rank.start.host;
  if (evidence.pid == 0) evidence.pid = rank.pid;
  job.ranks.push_back(std::move(evidence));
}

}  // namespace

std::vector<JobEvidence> collect_evidence(std::vector<Journal> journals, Question question) {
  std::set<std::uint64_t> inodes;
  for (const Journal& journal : journals) inodes.insert(journal.inode());
  const auto answers = ask_probes(inodes, question);
  std::map<std::pair<std::uint64_t, int>, std::vector<const ProbeAnswer*>> by_rank;
  for (const ProbeAnswer& answer : answers) by_rank[{answer.journal, answer.evidence.rank}].push_back(&answer);
  const Processes processes = read_all_processes();

  std::vector<JobEvidence> jobs;
  for (Journal& journal : journals) {
    journal.update();
    JobEvidence& job = jobs.emplace_back();
    for (const auto& [number, rank] : journal.ranks()) {
      const auto found = processes.find(rank.pid);
      const bool is_there = found != processes.end() && found->second.start_time == rank.start.start_time;
      const auto status = is_there && !rank.wait_status ? found->second.wait_status : rank.wait_status;
      add_rank(job, number, rank,
               is_there && !status ? describe_running(rank, by_rank[{journal.inode(), number}], processes)
                                   : describe_exited(rank, status));
    }
  }
  return jobs;
}

JobEvidence collect_evidence(Journal journal, Question question) {
  std::vector<Journal> journals;
  journals.push_back(std::move(journal));
  return std::move(collect_evidence(std::move(journals), question).at(0));
}

JobEvidence read_exits(const Journal& journal) {
  JobEvidence job;
  for (const auto& [number, rank] : journal.ranks()) {
    if (rank.wait_status) add_rank(job, number, rank, describe_exited(rank, rank.wait_status));
  }
  return job;
}

std::vector<JobEvidence> merge_runs(std::vector<JobEvidence> shares) {
  std::vector<JobEvidence> runs;
  for (JobEvidence& share : shares) {
    if (share.ranks.empty()) continue;
    auto run = std::ranges::find(runs, share.run, &JobEvidence::run);
    if (run == runs.end()) run = runs.insert(run, {share.run, share.name, share.world_size});
    std::ranges::move(share.ranks, std::back_inserter(run->ranks));
  }
  for (JobEvidence& run : runs) std::ranges::sort(run.ranks, {}, &RankEvidence::rank);
  std::ranges::sort(runs, {}, &JobEvidence::name);
  return runs;
}

}  // namespace dlrun
