// An owned file descriptor, and whole reads and writes.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "dlrun/base/time.hpp"

namespace dlrun {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(other.release()) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~FileDescriptor() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

struct Pipe {
  FileDescriptor read_end;
  FileDescriptor write_end;
};

// Both ends close on exec.
Pipe make_pipe();

// Linux 5.9's close_range, which glibc wraps only from 2.34 on. It has this number on every architecture.
inline constexpr long kCloseRangeCall = 436;

// As glibc 2.34's closefrom, which also aborts if it cannot.
void close_descriptors_from(int first);

// Waits where the descriptor is full. Returns false, with errno set, if it cannot be written.
bool write_all(int fd, std::string_view bytes);

// Whether one of poll's `events`, or an error, came before the deadline.
bool wait_until_ready(int fd, short events, Clock::time_point deadline);

// Reads to the end, but stops once it holds more than `limit` bytes. Nothing on an error or at the deadline.
std::optional<std::string> read_to_end(int fd, std::size_t limit,
                                       Clock::time_point deadline = Clock::time_point::max());

// As read_to_end. Nothing, with errno set, if the file cannot be read.
std::optional<std::string> read_file(const std::string& path, std::size_t limit = std::size_t{1} << 20);

}  // namespace dlrun
