#include "supervise/hang_probe.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "dlrun/error.hpp"
#include "dlrun/text.hpp"

namespace dlrun {
namespace {

constexpr std::string_view kSiteCustomize =
#include "python/sitecustomize.inc"
    ;

constexpr std::size_t kMaxStackSize = 32 << 10;

// Its time of change is 0, so that any touch shows.
void make_file(const std::string& path, std::string_view text) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const std::array<timespec, 2> never{};
  if (!file || !write_all(file.get(), text) || ::futimens(file.get(), never.data()) != 0) {
    throw system_failure(fmt::format("write {} on {}", quote(path), local_host_name()));
  }
}

}  // namespace

HangProbe::HangProbe(const Environment& environment)
    : directory_((std::filesystem::absolute(lookup(environment, "TMPDIR").value_or("/tmp")) / "dlrun-XXXXXX")
                     .lexically_normal()) {
  if (::mkdtemp(directory_.data()) == nullptr) {
    throw system_failure(fmt::format("make a directory like {} on {}", quote(directory_), local_host_name()));
  }
  make_file(directory_ + "/sitecustomize.py", kSiteCustomize);
  make_file(directory_ + "/heartbeat", "");
}

HangProbe::~HangProbe() {
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

std::string HangProbe::stack_file(int rank) const { return fmt::format("{}/stack-{}", directory_, rank); }

void HangProbe::equip(PlannedRank& planned, const Environment& inherited) const {
  Environment& set = planned.plan.set;
  const auto path = lookup(set.contains("PYTHONPATH") ? set : inherited, "PYTHONPATH");
  set["PYTHONPATH"] = path ? directory_ + ":" + *path : directory_;
  set["DL_HEARTBEAT_FILE"] = directory_ + "/heartbeat";
  make_file(set["DL_STACK_FILE"] = stack_file(planned.rank.global), "");
}

std::optional<Duration> HangProbe::since_heartbeat() const {
  struct stat status {};
  if (::stat((directory_ + "/heartbeat").c_str(), &status) != 0 || status.st_mtim.tv_sec == 0) return std::nullopt;
  // The file system's own clock gives "now", since that of a file server may differ from ours.
  struct stat now {};
  if (::utimensat(AT_FDCWD, directory_.c_str(), nullptr, 0) != 0 || ::stat(directory_.c_str(), &now) != 0)
    return std::nullopt;
  const Duration age((now.st_mtim.tv_sec - status.st_mtim.tv_sec) * 1000 +
                     (now.st_mtim.tv_nsec - status.st_mtim.tv_nsec) / 1000000);
  return std::max(age, Duration(0));
}

std::string HangProbe::read_stack(int rank) const {
  const std::string dump = read_file(stack_file(rank)).value_or("");
  return dump.substr(dump.size() - std::min(dump.size(), kMaxStackSize));  // The main thread comes last.
}

}  // namespace dlrun
