#include "supervise/agent/hang_evidence.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "dlrun/base/error.hpp"
#include "dlrun/base/file_descriptor.hpp"
#include "dlrun/job/rank_files.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kMaxStackSize = 32 << 10;

}  // namespace

HangEvidence::HangEvidence(const PythonHook& hook, int first_rank, int rank_count)
    : hook_(hook), heartbeat_(heartbeat_file(hook.directory())) {
  make_untouched_file(heartbeat_);
  for (int i = 0; i < rank_count; ++i) make_untouched_file(stack_file(hook.directory(), first_rank + i));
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
  const std::string dump = read_file(stack_file(hook_.directory(), rank)).value_or("");
  return dump.substr(dump.size() - std::min(dump.size(), kMaxStackSize));  // The main thread comes last.
}

}  // namespace dlrun
