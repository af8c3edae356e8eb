#include "dlrun/probe/journal.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>

#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/probe/memory_files.hpp"
#include "dlrun/probe/records.hpp"

namespace dlrun {

DLRUN_RECORD(RankStart, run, name, slurm_job, world_size, host, start_time, srun)

namespace {

constexpr std::size_t kMaxJournalSize = 64 << 20;

// Runs that are nested in each other hold the descriptors that follow.
constexpr int kSearchedDescriptors = 16;

std::size_t append_line(int journal, const Json& line) {
  const std::string text = line.dump() + "\n";
  return write_all(journal, text) ? text.size() : 0;
}

}  // namespace

std::size_t note_start(int journal, int rank, int pid, RankStart start) {
  start.start_time = read_process_stat(pid).value_or(ProcessStat()).start_time;
  return append_line(journal, Json::Object{{"rank", rank}, {"pid", pid}, {"start", to_json(start)}});
}

void note_exit(int journal, int rank, int wait_status) {
  append_line(journal, Json::Object{{"rank", rank}, {"wait_status", wait_status}});
}

RankEvidence Journal::Rank::choose_last_words(std::optional<int> status) const {
  // A script may go on after a Python has failed. So a helper's exception counts only if it fits the rank's exit.
  const int code = exit_code_of_wait_status(status.value_or(0));
  const LastWords* chosen = nullptr;
  const auto weight = [&](const LastWords& words) {
    if (words.evidence.has_met || words.evidence.trains_alone) return 3;
    if (words.evidence.exception.find("CalledProcessError") != std::string::npos) return words.pid == pid ? 1 : 0;
    return words.pid == pid || code == 1 ? 2 : 0;
  };
  for (const LastWords& words : last_words) {
    if (weight(words) > 0 && (chosen == nullptr || weight(words) >= weight(*chosen))) chosen = &words;
  }
  return chosen != nullptr ? chosen->evidence : RankEvidence();
}

Journal::Journal(const std::string& path) {
  FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  file_ = std::move(file);
  inode_ = status.st_ino;
  update();
}

void Journal::update() {
  if (!file_) return;
  ::lseek(file_.get(), static_cast<off_t>(offset_), SEEK_SET);
  std::string added = read_to_end(file_.get(), kMaxJournalSize).value_or("");
  added.resize(added.rfind('\n') + 1);
  offset_ += added.size();
  for (const auto line : split(added, '\n')) {
    try {
      if (!line.empty()) read_line(line);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): any process of the job can write there.
    }
  }
}

void Journal::read_line(std::string_view line) {
  const Json json = Json::parse(line);
  const int number = from_json<int>(json["rank"]);
  if (json.contains("start")) {
    ranks_[number] = {from_json<int>(json["pid"]), from_json<RankStart>(json["start"]), std::nullopt,
                      std::exchange(early_words_[number], {})};
  }
  const auto rank = ranks_.find(number);
  if (rank != ranks_.end()) read_field(json["wait_status"], rank->second.wait_status);
  if (!json.contains("last_words")) return;
  LastWords words{.pid = from_json<int>(json["pid"]), .evidence = from_json<RankEvidence>(json["last_words"])};
  read_field(json["pipe_inode"], words.pipe_inode);
  read_field(json["at_ms"], words.at_ms);
  (rank != ranks_.end() ? rank->second.last_words : early_words_[number]).push_back(std::move(words));
}

std::vector<Journal> find_journals() {
  const std::string wanted = fmt::format("/memfd:{} (deleted)", kJournalName);
  const std::string own_network = link_target("/proc/self/ns/net");  // The probes' sockets belong to it.
  std::vector<Journal> journals;
  std::set<std::uint64_t> inodes;
  for (const std::string& name : directory_entries("/proc")) {
    const std::string process = "/proc/" + name;
    struct stat status {};
    if (!parse_number(name) || ::stat(process.c_str(), &status) != 0 || status.st_uid != ::geteuid()) continue;
    if (link_target(process + "/ns/net") != own_network) continue;
    for (int fd = kFirstProbeDescriptor; fd < kFirstProbeDescriptor + kSearchedDescriptors; ++fd) {
      const std::string path = fmt::format("{}/fd/{}", process, fd);
      if (link_target(path) != wanted || ::stat(path.c_str(), &status) != 0 || inodes.contains(status.st_ino)) continue;
      if (Journal journal(path); !journal.ranks().empty()) {
        inodes.insert(status.st_ino);
        journals.push_back(std::move(journal));
      }
    }
  }
  return journals;
}

}  // namespace dlrun
