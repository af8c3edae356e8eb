#include "supervise/agent/hang_evidence.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "dlrun/base/error.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMaxStackSize = 32 << 10;

std::string stack_file(int rank) { return fmt::format("stack-{}", rank); }

}  // namespace

HangEvidence::HangEvidence(const PythonHook& hook) : hook_(hook), heartbeat_(hook.make_file("heartbeat")) {}

void HangEvidence::equip(PlannedRank& planned, const Environment& environment) const {
  planned.plan.set["DL_HEARTBEAT_FILE"] = heartbeat_;
  planned.plan.set["DL_STACK_FILE"] = hook_.make_file(stack_file(planned.rank.global));
  // Python would hold back 8 KiB of what it prints into a pipe, and a job that prints little would look silent.
  if (!environment.contains("PYTHONUNBUFFERED")) planned.plan.set["PYTHONUNBUFFERED"] = "1";
}

std::optional<Duration> HangEvidence::since_heartbeat() const {
  struct stat status {};
  if (::stat(heartbeat_.c_str(), &status) != 0 || status.st_mtim.tv_sec == 0) return std::nullopt;
  // The file system's own clock gives "now", since that of a file server may differ from ours.
  struct stat now {};
  const char* const directory = hook_.directory().c_str();
  if (::utimensat(AT_FDCWD, directory, nullptr, 0) != 0 || ::stat(directory, &now) != 0) return std::nullopt;
  const Duration age((now.st_mtim.tv_sec - status.st_mtim.tv_sec) * 1000 +
                     (now.st_mtim.tv_nsec - status.st_mtim.tv_nsec) / 1000000);
  return std::max(age, Duration(0));
}

std::string HangEvidence::read_stack(int rank) const {
  const std::string dump = read_file(hook_.directory() + "/" + stack_file(rank)).value_or("");
  return dump.substr(dump.size() - std::min(dump.size(), kMaxStackSize));  // The main thread comes last.
}

}  // namespace dlrun
