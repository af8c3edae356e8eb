#include "supervise/output/input_lines.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "dlrun/base/error.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kLongestInputLine = 32 << 10;  // A longer one is passed on in pieces.

}  // namespace

// A Watch on the input itself would make it non-blocking, also for whoever reads it after us.
FileDescriptor watch_input() {
  FileDescriptor watcher(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{.events = EPOLLIN};
  // A file cannot be watched, and is always readable.
  if (watcher && ::epoll_ctl(watcher.get(), EPOLL_CTL_ADD, STDIN_FILENO, &event) != 0) {
    watcher.reset(errno == EPERM ? ::eventfd(1, EFD_CLOEXEC) : -1);
  }
  if (!watcher) throw system_failure("watch the standard input");
  return watcher;
}

void InputLines::read(Reader reader) {
  readers_.push_back(std::move(reader));
  if (!input_) input_.emplace(loop_, watch_input());
  read_available();
}

// A byte at a time, so as not to take the next line too.
void InputLines::read_available() {
  while (!readers_.empty() && wait_until_ready(STDIN_FILENO, POLLIN, Clock::now())) {
    char byte = 0;
    const ssize_t count = ::read(STDIN_FILENO, &byte, 1);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count > 0) line_ += byte;
    if (count > 0 && byte != '\n' && line_.size() < kLongestInputLine) continue;
    const Reader reader = std::move(readers_.back());
    readers_.pop_back();
    reader(std::exchange(line_, {}));
  }
  if (readers_.empty() || std::exchange(is_waiting_, true)) return;
  input_->when_readable([this] {
    is_waiting_ = false;
    read_available();
  });
}

}  // namespace dlrun
