#include "supervise/output/console.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "dlrun/base/error.hpp"

namespace dlrun {

Console::Console(WriterThread& writer, Callback reader_gone) : writer_(writer), reader_gone_(std::move(reader_gone)) {
  struct stat out {};
  struct stat err {};
  streams_share_a_file_ = ::fstat(STDOUT_FILENO, &out) == 0 && ::fstat(STDERR_FILENO, &err) == 0 &&
                          out.st_dev == err.st_dev && out.st_ino == err.st_ino;
}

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
  return fmt::format("up to {} bytes of output could not be written: {}", lost_bytes_, std::strerror(first_error_));
}

}  // namespace dlrun
