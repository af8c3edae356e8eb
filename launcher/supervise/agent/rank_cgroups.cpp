// The ranks' cgroups are threaded ones. Only those may lie below a cgroup that holds processes itself, so neither
// the launcher nor the shell that started it has to be moved out of the way. cpuset works in them as in any other.
#include "supervise/agent/rank_cgroups.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/granted_resources.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kPrefix = "dlrun-";

bool write_control(const std::string& path, std::string_view value) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  return file && write_all(file.get(), value);
}

bool lists_cpuset(const std::string& path) { return has_word(split_words(file_text(path)), "cpuset"); }

// A user is given a cgroup by being made its owner. Root owns them all, so for root only systemd's mark counts.
bool is_delegated(const std::string& directory) {
  struct stat status {};
  if (::geteuid() != 0) return ::stat(directory.c_str(), &status) == 0 && status.st_uid == ::geteuid();
  for (const char* mark : {"trusted.delegate", "user.delegate"}) {
    char value = 0;
    if (::getxattr(directory.c_str(), mark, &value, 1) == 1 && value == '1') return true;
  }
  return false;
}

}  // namespace

std::unique_ptr<RankCgroups> RankCgroups::create(const std::vector<Placement>& ranks, const Environment& environment,
                                                 const std::string& root) {
  const auto is_unbound = [](const Placement& rank) { return rank.cpus.empty(); };
  if (slurm::is_in_job(environment) || std::any_of(ranks.begin(), ranks.end(), is_unbound)) return nullptr;
  const auto own = own_cpuset_cgroup(root);
  if (!own || !own->is_v2 || !is_delegated(own->directory) || !lists_cpuset(own->directory + "/cgroup.controllers")) {
    return nullptr;
  }
  std::unique_ptr<RankCgroups> cgroups(new RankCgroups(own->directory));
  return cgroups->make(ranks) ? std::move(cgroups) : nullptr;
}

// cpuset.mems stays unset: it is a hard limit, and a rank's memory must be able to spill over.
bool RankCgroups::make(const std::vector<Placement>& ranks) {
  for (std::size_t local = 0; local < ranks.size(); ++local) {
    const std::string directory = fmt::format("{}/{}{}-rank{}", parent_, kPrefix, ::getpid(), local);
    if (::mkdir(directory.c_str(), 0755) != 0) return false;
    directories_.push_back(directory);
    if (!write_control(directory + "/cgroup.type", "threaded")) return false;
  }
  const std::string controls = parent_ + "/cgroup.subtree_control";
  if (!lists_cpuset(controls)) enabled_cpuset_ = write_control(controls, "+cpuset");
  for (std::size_t local = 0; local < ranks.size(); ++local) {
    if (!write_control(directories_[local] + "/cpuset.cpus", format_ranges(ranks[local].cpus))) return false;
  }
  return true;
}

RankCgroups::~RankCgroups() {
  for (const auto& directory : directories_) ::rmdir(directory.c_str());
  const auto entries = directory_entries(parent_);
  const bool has_another_run =
      std::any_of(entries.begin(), entries.end(), [](const auto& name) { return name.starts_with(kPrefix); });
  if (enabled_cpuset_ && !has_another_run) write_control(parent_ + "/cgroup.subtree_control", "-cpuset");
}

void RankCgroups::enter(int local_rank) const {
  const std::string& directory = directories_.at(local_rank);
  if (!write_control(members_file(local_rank), "0")) throw system_failure("enter the cgroup " + directory);
}

}  // namespace dlrun
