// A broadcast through a file on a disk that all hosts share.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "clusters/broadcast.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun::clusters {
namespace {

using namespace std::chrono_literals;

// NFS may take a minute to show a new file.
constexpr Duration kLongestWait = 2min;

void write_line(const std::string& path, const std::string& line) {
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file || !write_all(file.get(), line + "\n")) {
    throw failure("{}; start in a directory that you can write to, or {}",
                  system_failure("write " + quote(path)).what(), kGiveEndpoint);
  }
}

// Nothing until the whole line is there.
std::optional<std::string> read_line(const std::string& path) {
  // Opening the directory makes NFS forget that the file was missing.
  if (DIR* const directory = ::opendir(std::filesystem::path(path).parent_path().c_str())) ::closedir(directory);
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) return std::nullopt;
  if (status.st_uid != ::geteuid())
    throw failure("{} is another user's; start in a directory of your own", quote(path));
  const std::string text = read_to_end(file.get(), 1 << 16).value_or("");
  return text.ends_with('\n') ? std::optional(std::string(trim(text))) : std::nullopt;
}

}  // namespace

std::string broadcast_through_file(const std::string& path, const std::optional<std::string>& line, Duration timeout) {
  if (line) {
    write_line(path, *line);
    return *line;
  }
  // Sooner than the coordinator gives up, which cannot know the reason.
  const Duration limit = std::min(timeout / 2, kLongestWait);
  for (const auto deadline = Clock::now() + limit; Clock::now() < deadline; std::this_thread::sleep_for(50ms)) {
    if (const auto found = read_line(path)) return *found;
  }
  throw Error(kExitTimeout,
              fmt::format("{} did not appear on {} within {}; start in a directory that all hosts share, or {}",
                          quote(path), local_host_name(), format_duration(limit), kGiveEndpoint));
}

}  // namespace dlrun::clusters
