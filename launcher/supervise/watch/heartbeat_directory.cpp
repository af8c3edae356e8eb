#include "supervise/watch/heartbeat_directory.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>
#include <tuple>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/rank_files.hpp"

namespace dlrun {
namespace {

// Where all nodes share TMPDIR, each would otherwise look into every other's directory.
constexpr int kMaxSweptDirectories = 256;

std::string parent_directory(const std::string& path) { return std::filesystem::path(path).parent_path(); }

// Named for the host, since another's lock may not show on a shared file system.
std::string lock_file(const std::string& directory) { return directory + "/lock-" + local_host_name(); }

int create_private_file(const std::string& path) {
  return ::open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
}

bool is_there(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

}  // namespace

// The thread's. Descriptors are plain numbers, since the loop's thread must never close them. A function that gives
// false has set errno.
struct HeartbeatDirectory::Files {
  // Only compared for equality, so that no clock matters.
  using Stamp = std::array<std::int64_t, 6>;

  bool create(std::string pattern) {
    struct stat status {};
    if (::mkdtemp(pattern.data()) == nullptr || ::lstat(pattern.c_str(), &status) != 0) return false;
    path = std::move(pattern);
    owner = status.st_uid;
    return true;
  }

  // Once the directory is gone, another user may take its name. We must not write into that one.
  bool is_ours() const {
    struct stat status {};
    if (::lstat(path.c_str(), &status) != 0) return false;
    errno = EEXIST;
    return S_ISDIR(status.st_mode) && status.st_uid == owner;
  }

  bool mend() {
    if (!is_ours()) {
      std::error_code ignored;
      std::filesystem::create_directories(parent_directory(path), ignored);
      if (::mkdir(path.c_str(), 0700) != 0) return false;
    }
    if (!is_there(lock_file(path))) take_lock();
    return true;
  }

  // The file gets its name only when locked. Where there are no locks it never does, and nobody sweeps the directory.
  void take_lock() {
    if (lock >= 0) ::close(lock);
    const std::string draft = path + "/lock.new";
    lock = create_private_file(draft);
    if (::flock(lock, LOCK_EX | LOCK_NB) == 0) std::ignore = ::rename(draft.c_str(), lock_file(path).c_str());
  }

  std::optional<Stamp> read_stamp() const {
    struct stat status {};
    if (::stat(heartbeat_file(path).c_str(), &status) != 0) return std::nullopt;
    return Stamp{static_cast<std::int64_t>(status.st_ino),
                 status.st_size,
                 status.st_mtim.tv_sec,
                 status.st_mtim.tv_nsec,
                 status.st_ctim.tv_sec,
                 status.st_ctim.tv_nsec};
  }

  // Its time is 0, so that the first touch shows however coarse the file system's times are.
  bool make_heartbeat() {
    const FileDescriptor file(create_private_file(heartbeat_file(path)));
    const std::array<timespec, 2> never{};
    if (!file || ::futimens(file.get(), never.data()) != 0) return false;
    stamp = read_stamp();
    return true;
  }

  bool prepare(const std::string& pattern) {
    return ((!path.empty() && mend()) || (create(pattern) && mend())) && make_heartbeat();
  }

  Heartbeat look() {
    mend();
    const auto now = read_stamp();
    if (!now) return is_ours() && make_heartbeat() ? Heartbeat::kWasMissing : Heartbeat::kUnreadable;
    return std::exchange(stamp, now) == now ? Heartbeat::kUntouched : Heartbeat::kTouched;
  }

  // Removes the directories beside ours whose agents are dead.
  void sweep() const {
    const std::string parent = parent_directory(path);
    int swept = 0;
    for (const std::string& name : directory_entries(parent)) {
      const Files other{.path = std::filesystem::path(parent) / name, .owner = owner};
      if (!is_heartbeat_directory_name(name) || other.path == path || !other.is_ours()) continue;
      if (++swept > kMaxSweptDirectories) return;
      FileDescriptor file(::open(lock_file(other.path).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
      if (!file || ::flock(file.get(), LOCK_EX | LOCK_NB) != 0) continue;
      file.reset();
      other.remove_directory();
    }
  }

  void remove_directory() const {
    std::error_code ignored;
    if (is_ours()) std::filesystem::remove_all(path, ignored);
  }

  // NFS would keep the directory for the sake of its open files.
  void close_and_remove() {
    if (lock >= 0) ::close(std::exchange(lock, -1));
    remove_directory();
  }

  std::string path;
  uid_t owner = 0;
  int lock = -1;
  std::optional<Stamp> stamp;
};

HeartbeatDirectory::HeartbeatDirectory(EventLoop& loop, const Environment& environment,
                                       std::function<void(const std::string& text)> notice)
    : loop_(loop), notice_(std::move(notice)), patterns_{heartbeat_directory_pattern(environment)} {
  for (const char* place : {"/tmp", "/dev/shm"}) {
    std::string pattern = heartbeat_directory_pattern({{"TMPDIR", place}});
    if (pattern != patterns_[0]) patterns_.push_back(std::move(pattern));
  }
  use_place();
}

void HeartbeatDirectory::use_place() {
  files_ = std::make_shared<Files>();
  thread_ = std::make_unique<FileThread>(loop_, [this] {
    if (is_preparing()) make_files();
  });
}

void HeartbeatDirectory::prepare(Callback ready) {
  if (patterns_.empty()) return;
  ready_ = std::move(ready);
  make_files();
}

void HeartbeatDirectory::make_files() {
  if (thread_->is_stalled()) {
    leave_place("it has not answered for " + format_duration(kFileTimeout));
    return;
  }
  struct Result {
    std::string path;
    int error = 0;
  };
  const auto result = std::make_shared<Result>();
  const auto work = [files = files_, result, pattern = patterns_[0]] {
    result->error = files->prepare(pattern) ? 0 : errno;
    result->path = files->path;
    if (result->error != 0) files->close_and_remove();
  };
  thread_->run(work, [this, result] {
    if (result->error != 0) {
      leave_place(std::strerror(result->error));
      return;
    }
    if (std::exchange(directory_, result->path) != result->path) {
      if (!problem_.empty()) notice_(fmt::format("{}; using {}", problem_, parent_directory(directory_)));
      thread_->run([files = files_] { files->sweep(); });
    }
    if (ready_) loop_.post(std::exchange(ready_, nullptr));
  });
}

void HeartbeatDirectory::leave_place(const std::string& reason) {
  if (problem_.empty()) {
    problem_ = fmt::format("cannot keep temporary files in {} on {}: {}", quote(parent_directory(patterns_[0])),
                           local_host_name(), reason);
  }
  patterns_.erase(patterns_.begin());
  use_place();
  if (!patterns_.empty()) {
    make_files();
  } else if (ready_) {
    loop_.post(std::exchange(ready_, nullptr));
  }
}

const std::string& HeartbeatDirectory::directory() const {
  if (patterns_.empty()) throw failure("{}; set TMPDIR to a directory that can be written", problem_);
  return directory_;
}

void HeartbeatDirectory::look(std::function<void(Heartbeat)> seen) {
  const auto result = std::make_shared<Heartbeat>();
  thread_->run([files = files_, result] { *result = files->look(); },
               [seen = std::move(seen), result] { seen(*result); });
}

void HeartbeatDirectory::remove(Clock::time_point deadline) {
  thread_->run([files = files_] { files->close_and_remove(); });
  thread_->wait_until(deadline);
}

}  // namespace dlrun
