#include "supervise/agent/input_copier.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "dlrun/base/error.hpp"
#include "supervise/output/input_lines.hpp"

namespace dlrun {
namespace {

// A rank that is this far behind holds the others back, as it would under srun.
constexpr std::size_t kMaxBacklog = 1 << 20;

}  // namespace

InputCopier::InputCopier(EventLoop& loop) : loop_(loop), input_(loop, watch_input()) {}

FileDescriptor InputCopier::open() {
  Pipe pipe = make_pipe();
  readers_.push_back({std::make_unique<Watch>(loop_, std::move(pipe.write_end))});
  read_on_if_room();
  return std::move(pipe.read_end);
}

void InputCopier::read() {
  reading_ = false;
  if (!wait_until_ready(STDIN_FILENO, POLLIN, Clock::now())) {  // Another process was quicker.
    read_on_if_room();
    return;
  }
  std::array<char, 16 << 10> chunk;
  const ssize_t count = ::read(STDIN_FILENO, chunk.data(), chunk.size());
  ended_ = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  for (Reader& reader : readers_) {
    if (!reader.pipe) continue;
    const bool was_waiting = !reader.backlog.empty();
    reader.backlog.append(chunk.data(), std::max<ssize_t>(count, 0));
    if (!was_waiting) feed(reader);
  }
  read_on_if_room();
}

void InputCopier::feed(Reader& reader) {
  const ssize_t count = ::write(reader.pipe->fd(), reader.backlog.data(), reader.backlog.size());
  const bool has_gone = count < 0 && errno != EAGAIN;
  reader.backlog.erase(0, has_gone ? std::string::npos : std::max<ssize_t>(count, 0));
  if (has_gone || (ended_ && reader.backlog.empty())) reader.pipe.reset();
  if (reader.backlog.empty()) return;
  reader.pipe->when_writable([this, &reader] {
    feed(reader);
    read_on_if_room();
  });
}

void InputCopier::read_on_if_room() {
  const auto is_full = [](const Reader& reader) { return reader.backlog.size() >= kMaxBacklog; };
  if (ended_ || reading_ || std::any_of(readers_.begin(), readers_.end(), is_full)) return;
  reading_ = true;
  input_.when_readable([this] { read(); });
}

void exit_discarding_input() {
  if (::fork() == 0) {
    ::close(STDOUT_FILENO);
    ::close(STDERR_FILENO);
    for (const int signal : {SIGUSR1, SIGUSR2}) (void)std::signal(signal, SIG_IGN);
    std::array<char, 16 << 10> chunk;
    while (::read(STDIN_FILENO, chunk.data(), chunk.size()) > 0) {
    }
  }
  ::_exit(0);
}

}  // namespace dlrun
