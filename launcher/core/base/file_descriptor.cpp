#include "dlrun/base/file_descriptor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "dlrun/base/error.hpp"
#include "dlrun/base/kernel_files.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

void FileDescriptor::reset(int fd) {
  const int saved = errno;  // Callers report an error after their descriptors have gone out of scope.
  if (fd_ >= 0) ::close(fd_);
  fd_ = fd;
  errno = saved;
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw system_failure("make a pipe");
  return {FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

void close_descriptors_from(int first) {
  if (::syscall(kCloseRangeCall, first, ~0U, 0) == 0) return;
  const auto names = directory_entries("/proc/self/fd");
  if (names.empty()) std::abort();
  for (const std::string& name : names) {
    if (const auto fd = parse_number(name); fd >= first) ::close(*fd);
  }
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      wait_until_ready(fd, POLLOUT, Clock::time_point::max());
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool wait_until_ready(int fd, short events, Clock::time_point deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<Duration>(deadline - Clock::now()).count();
    pollfd entry{fd, events, 0};
    const int ready = ::poll(&entry, 1, static_cast<int>(std::clamp<Duration::rep>(left, 0, INT_MAX)));
    if (ready > 0) return true;
    if (left <= 0 || (ready < 0 && errno != EINTR)) return false;
  }
}

std::optional<std::string> read_to_end(int fd, std::size_t limit, Clock::time_point deadline) {
  std::string bytes;
  // Growing step by step would copy a large file several times.
  if (struct stat status{}; ::fstat(fd, &status) == 0) bytes.reserve(std::min<std::size_t>(status.st_size, limit));
  std::array<char, 16384> chunk;
  while (bytes.size() <= limit) {
    if (deadline != Clock::time_point::max() && !wait_until_ready(fd, POLLIN, deadline)) return std::nullopt;
    const ssize_t count = ::read(fd, chunk.data(), chunk.size());
    if (count == 0) break;
    if (count > 0) {
      bytes.append(chunk.data(), static_cast<std::size_t>(count));
    } else if (errno != EINTR) {
      return std::nullopt;
    }
  }
  return bytes;
}

std::optional<std::string> read_file(const std::string& path, std::size_t limit) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  return read_to_end(file.get(), limit);
}

}  // namespace dlrun
