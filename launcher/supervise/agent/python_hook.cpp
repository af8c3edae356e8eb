#include "supervise/agent/python_hook.hpp"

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

constexpr std::string_view kSiteCustomize =
#include "python/sitecustomize.inc"
    ;

constexpr std::string_view kPreload =
#include "python/dlrun_preload.inc"
    ;

constexpr std::size_t kMaxStackSize = 32 << 10;

// Where all nodes share TMPDIR, each would otherwise look into every other's directory.
constexpr int kMaxSweptDirectories = 256;

std::string parent_directory(const std::string& path) { return std::filesystem::path(path).parent_path(); }

// Named for the host, since another's lock may not show on a shared file system.
std::string lock_file(const std::string& directory) { return directory + "/lock-" + local_host_name(); }

int create_private_file(const std::string& path) {
  return ::open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
}

bool is_there(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

// Through a rename, so that no Python reads half of it.
bool ensure_file(const std::string& path, std::string_view text) {
  if (is_there(path)) return true;
  const std::string draft = path + ".new";
  const FileDescriptor file(create_private_file(draft));
  return file && write_all(file.get(), text) && ::rename(draft.c_str(), path.c_str()) == 0;
}

// The main thread comes last.
std::string end_of_dump(int fd) {
  const off_t size = ::lseek(fd, 0, SEEK_END);
  std::string dump(std::clamp<off_t>(size, 0, kMaxStackSize), '\0');
  dump.resize(std::max<ssize_t>(::pread(fd, dump.data(), dump.size(), size - std::ssize(dump)), 0));
  return dump;
}

}  // namespace

// The thread's. Descriptors are plain numbers, since the loop's thread must never close them. A function that gives
// false has set errno.
struct PythonHook::Files {
  // Only compared for equality, so that no clock matters.
  using Stamp = std::array<std::int64_t, 6>;

  bool create(std::string pattern) {
    struct stat status {};
    if (::mkdtemp(pattern.data()) == nullptr || ::lstat(pattern.c_str(), &status) != 0) return false;
    path = std::move(pattern);
    owner = status.st_uid;
    return true;
  }

  // Once the directory is gone, another user may take its name. Ranks must not be given that one's sitecustomize.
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
    return ensure_file(path + "/sitecustomize.py", kSiteCustomize) && ensure_file(path + "/dlrun_preload.py", kPreload);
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

  bool prepare(const std::string& pattern, int first_rank, int rank_count) {
    for (const auto& [rank, fd] : std::exchange(stack_files, {})) ::close(fd);
    if ((path.empty() || !mend()) && !(create(pattern) && mend())) return false;
    for (int rank = first_rank; rank < first_rank + rank_count; ++rank) {
      stack_files[rank] = create_private_file(stack_file(path, rank));
      if (stack_files[rank] < 0) return false;
    }
    return rank_count == 0 || make_heartbeat();
  }

  Heartbeat look() {
    mend();
    const auto now = read_stamp();
    if (!now) return is_ours() && make_heartbeat() ? Heartbeat::kWasMissing : Heartbeat::kUnreadable;
    return std::exchange(stamp, now) == now ? Heartbeat::kUntouched : Heartbeat::kTouched;
  }

  // A rank writes to the file that it opened at its start: ours, even if deleted since, or one that it had to make.
  std::map<int, std::string> read_stacks() const {
    std::map<int, std::string> stacks;
    for (const auto& [rank, fd] : stack_files) {
      stacks[rank] = end_of_dump(fd);
      if (!stacks[rank].empty() || !is_ours()) continue;
      const FileDescriptor file(::open(stack_file(path, rank).c_str(), O_RDONLY | O_CLOEXEC));
      if (file) stacks[rank] = end_of_dump(file.get());
    }
    return stacks;
  }

  // Removes the directories beside ours whose agents are dead.
  void sweep() const {
    const std::string parent = parent_directory(path);
    int swept = 0;
    for (const std::string& name : directory_entries(parent)) {
      const Files other{.path = std::filesystem::path(parent) / name, .owner = owner};
      if (!is_hook_directory_name(name) || other.path == path || !other.is_ours()) continue;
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
    for (const auto& [rank, fd] : std::exchange(stack_files, {})) ::close(fd);
    if (lock >= 0) ::close(std::exchange(lock, -1));
    remove_directory();
  }

  std::string path;
  uid_t owner = 0;
  int lock = -1;
  std::map<int, int> stack_files;  // By rank.
  std::optional<Stamp> stamp;
};

PythonHook::PythonHook(EventLoop& loop, const Environment& environment,
                       std::function<void(const std::string& text)> notice)
    : loop_(loop), notice_(std::move(notice)), patterns_{hook_directory_pattern(environment)} {
  for (const char* place : {"/tmp", "/dev/shm"}) {
    std::string pattern = hook_directory_pattern({{"TMPDIR", place}});
    if (pattern != patterns_[0]) patterns_.push_back(std::move(pattern));
  }
  use_place();
}

void PythonHook::use_place() {
  files_ = std::make_shared<Files>();
  thread_ = std::make_unique<FileThread>(loop_, [this] {
    if (is_preparing()) make_files();
  });
}

void PythonHook::prepare(int first_rank, int rank_count, Callback ready) {
  if (patterns_.empty()) return;
  first_rank_ = first_rank;
  rank_count_ = rank_count;
  ready_ = std::move(ready);
  make_files();
}

void PythonHook::make_files() {
  if (thread_->is_stalled()) {
    leave_place("it has not answered for " + format_duration(kFileTimeout));
    return;
  }
  struct Result {
    std::string path;
    int error = 0;
  };
  const auto result = std::make_shared<Result>();
  const auto work = [files = files_, result, pattern = patterns_[0], first = first_rank_, count = rank_count_] {
    result->error = files->prepare(pattern, first, count) ? 0 : errno;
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

void PythonHook::leave_place(const std::string& reason) {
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

const std::string& PythonHook::directory() const {
  if (patterns_.empty()) throw failure("{}; set TMPDIR to a directory that can be written", problem_);
  return directory_;
}

void PythonHook::look(std::function<void(Heartbeat)> seen) {
  const auto result = std::make_shared<Heartbeat>();
  thread_->run([files = files_, result] { *result = files->look(); },
               [seen = std::move(seen), result] { seen(*result); });
}

void PythonHook::read_stacks(std::function<void(const std::map<int, std::string>& by_rank)> read) {
  const auto result = std::make_shared<std::map<int, std::string>>();
  thread_->run([files = files_, result] { *result = files->read_stacks(); },
               [read = std::move(read), result] { read(*result); });
}

void PythonHook::remove(Clock::time_point deadline) {
  thread_->run([files = files_] { files->close_and_remove(); });
  thread_->wait_until(deadline);
}

}  // namespace dlrun
