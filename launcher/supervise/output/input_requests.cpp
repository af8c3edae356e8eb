#include "supervise/output/input_requests.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "dlrun/base/text.hpp"
#include "supervise/protocol/secret.hpp"

namespace dlrun {

InputRequests::InputRequests(EventLoop& loop, std::function<void(int rank)> ask)
    : loop_(loop),
      ask_(std::move(ask)),
      listener_(loop, "dlrun-input/" + random_hex(8),
                [this](FileDescriptor socket, pid_t /*peer*/) { admit(std::move(socket)); }) {}

void InputRequests::admit(FileDescriptor socket) {
  const auto caller = callers_.emplace(callers_.end(), loop_, std::move(socket));
  caller->when_readable([this, caller] {
    std::array<char, 16> text{};
    const auto rank = ::read(caller->fd(), text.data(), text.size() - 1) > 0 ? parse_number(text.data()) : std::nullopt;
    if (rank) {
      waiting_.emplace(*rank, caller->release());
      ask_(*rank);
    }
    callers_.erase(caller);
  });
}

FileDescriptor InputRequests::open_pipe(int rank) {
  Pipe pipe = make_pipe();
  ::fcntl(pipe.write_end.get(), F_SETFL, O_NONBLOCK);
  pipes_[rank] = std::move(pipe.write_end);
  return std::move(pipe.read_end);
}

void InputRequests::note_prompt(int rank) {
  if (pipes_.contains(rank)) ask_(rank);
}

// A line fits in the buffer of a socket or a pipe, so one write will do.
void InputRequests::deliver(const Input& input) {
  const auto write = [&](const FileDescriptor& to) { return ::write(to.get(), input.line.data(), input.line.size()); };
  if (const auto caller = waiting_.extract(input.rank)) {
    write(caller.mapped());
  } else if (pipes_.contains(input.rank) && write(pipes_.at(input.rank)) <= 0) {
    pipes_.erase(input.rank);
  }
}

void InputRequests::clear() {
  waiting_.clear();
  pipes_.clear();
}

}  // namespace dlrun
