#include "supervise/output/console.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "dlrun/base/error.hpp"

namespace dlrun {

bool is_same_file(int one, int other) {
  struct stat first {};
  struct stat second {};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

std::string describe_unwritten(std::size_t bytes, std::string_view reason) {
  return fmt::format("up to {} bytes of output could not be written: {}", bytes, reason);
}

Console::Console(WriterThread& writer, Callback reader_gone)
    : writer_(writer),
      reader_gone_(std::move(reader_gone)),
      streams_share_a_file_(is_same_file(STDOUT_FILENO, STDERR_FILENO)) {}

void Console::write(Output output, Callback written) {
  const Author author{output.fd == STDOUT_FILENO ? STDOUT_FILENO : STDERR_FILENO, output.rank};
  auto& open_line = open_line_.at(author.fd == STDERR_FILENO && !streams_share_a_file_ ? 1 : 0);
  if (!output.bytes.empty()) {
    // One rank's progress bar may draw over another's.
    if (open_line && open_line != author && !output.bytes.starts_with('\r')) output.bytes.insert(0, "\n");
    open_line = output.bytes.ends_with('\n') ? std::nullopt : std::optional(author);
  }
  writer_.write(author.fd, std::move(output.bytes),
                [this, fd = author.fd, written = std::move(written)](int error, const std::string& bytes) {
                  if (error != 0) note_failure(fd, error, bytes.size());
                  if (written) written();
                });
}

void Console::say(const std::string& text) { write({STDERR_FILENO, -1, fmt::format("dlrun: {}\n", text)}, nullptr); }

void Console::flush(Callback flushed) {
  if (writer_.is_unused()) {
    flushed();
  } else {
    write({}, std::move(flushed));
  }
}

void Console::note_failure(int fd, int error, std::size_t size) {
  if (error == EPIPE) {
    if (reader_gone_) std::exchange(reader_gone_, nullptr)();
    return;
  }
  lost_bytes_ += size;
  if (first_error_ != 0) return;
  first_error_ = error;
  if (fd == STDOUT_FILENO)
    say(fmt::format("cannot write to stdout: {}; the job goes on, but loses output", std::strerror(error)));
}

std::optional<std::string> Console::describe_loss() const {
  if (first_error_ == 0) return std::nullopt;
  return describe_unwritten(lost_bytes_, std::strerror(first_error_));
}

}  // namespace dlrun
