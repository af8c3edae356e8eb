#include "supervise/output/rank_output.hpp"

#include <fcntl.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kChunkSize = 64 << 10;
constexpr std::size_t kMaxUnwritten = 256 << 10;
constexpr std::size_t kTailSize = 16 << 10;
constexpr Duration kUnfinishedLineDelay{100};

// Programs colour their output, draw progress bars and flush by line only on a terminal, so they get one like ours.
std::optional<Pipe> terminal_like(int fd) {
  termios settings{};
  winsize size{};
  int master = -1;
  int slave = -1;
  if (::tcgetattr(fd, &settings) != 0 || ::ioctl(fd, TIOCGWINSZ, &size) != 0) return std::nullopt;
  settings.c_oflag &= ~OPOST;  // The real terminal will do that.
  if (::openpty(&master, &slave, nullptr, &settings, &size) != 0) return std::nullopt;
  ::fcntl(master, F_SETFD, FD_CLOEXEC);
  ::fcntl(slave, F_SETFD, FD_CLOEXEC);
  return Pipe{FileDescriptor(master), FileDescriptor(slave)};
}

std::string label_for(const Launch& launch, const Rank& rank, bool is_teed) {
  if (launch.output.label && launch.environment().contains(slurm::kHandedOver)) {  // As srun writes it.
    const int last = require_number(launch.environment(), "SLURM_STEP_NUM_TASKS") - 1;
    return fmt::format("{:>{}}: ", rank.global, std::to_string(last).size());
  }
  if (launch.output.label) return fmt::format("[{}] ", rank.global);
  if (!is_teed) return "";
  std::string label =
      lookup(launch.environment(), "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE").value_or("[${role_name}${local_rank}]:");
  const Environment macros{{"${role_name}", launch.role},
                           {"${rank}", std::to_string(rank.global)},
                           {"${local_rank}", std::to_string(rank.local)}};
  for (const auto& [macro, value] : macros) {
    for (auto at = label.find(macro); at != std::string::npos; at = label.find(macro, at + value.size())) {
      label.replace(at, macro.size(), value);
    }
  }
  return label;
}

std::string matching_lines(std::string_view lines, const std::vector<std::string>& wanted) {
  std::string matches;
  for (const auto line : split(lines, '\n')) {
    const auto is_in_line = [&](const std::string& text) { return line.find(text) != std::string_view::npos; };
    if (!line.empty() && std::any_of(wanted.begin(), wanted.end(), is_in_line)) matches.append(line).append("\n");
  }
  return matches;
}

}  // namespace

RankOutput::RankOutput(EventLoop& loop, WriterThread& writer, const Launch& launch, Sinks sinks)
    : loop_(loop),
      writer_(writer),
      launch_(launch),
      sinks_(std::move(sinks)),
      is_interactive_(::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1) {}

RankOutput::LogFile RankOutput::open_log(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), error);
  FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file) {
    throw failure("cannot make the log {} on {}: {}; give another log directory", quote(path), local_host_name(),
                  error ? error.message() : std::strerror(errno));
  }
  return {std::move(file), path};
}

std::array<FileDescriptor, 2> RankOutput::open(const PlannedRank& planned) {
  const OutputRules& rules = launch_.output;
  const Rank& rank = planned.rank;
  std::array<FileDescriptor, 2> ends;
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    const char* const name = fd == STDOUT_FILENO ? "stdout" : "stderr";
    const bool is_teed = rules.tee.has(rank.local, fd);
    const bool is_filtered_out = !rules.shown_local_ranks.empty() && !rules.shown_local_ranks.contains(rank.local);
    Stream& stream = streams_.emplace_back();
    stream.fd = fd;
    stream.rank = rank.global;
    stream.shown = !is_filtered_out && (is_teed || !rules.redirects.has(rank.local, fd));
    stream.lines = LineSplitter(label_for(launch_, rank, is_teed));
    stream.unfinished_timer = std::make_unique<Timer>(loop_);
    if (!planned.log_directory.empty()) stream.log = open_log(fmt::format("{}/{}.log", planned.log_directory, name));
    if (!rules.copied_lines.at(fd - 1).empty() && !copies_.at(fd - 1).file) {
      copies_.at(fd - 1) = open_log(fmt::format("{}/filtered_{}.log", planned.log_directory, name));
    }

    auto terminal = sinks_.console_is_ours && stream.shown && !stream.log.file ? terminal_like(fd) : std::nullopt;
    Pipe pipe = terminal ? *std::move(terminal) : make_pipe();
    stream.source = std::make_unique<Watch>(loop_, std::move(pipe.read_end));
    ends.at(fd - 1) = std::move(pipe.write_end);
    wait_for_more(stream);
  }
  return ends;
}

void RankOutput::wait_for_more(Stream& stream) {
  if (!stream.source) return;
  stream.source->when_readable([this, &stream] {
    stream.paused = unwritten_ >= kMaxUnwritten;
    if (stream.paused) {
      paused_.push_back(&stream);
      return;
    }
    read(stream);
    wait_for_more(stream);
  });
}

bool RankOutput::read(Stream& stream) {
  if (!stream.source) return false;
  std::array<char, kChunkSize> chunk;
  const ssize_t count = ::read(stream.source->fd(), chunk.data(), chunk.size());
  if (count > 0) {
    take(stream, {chunk.data(), static_cast<std::size_t>(count)});
  } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {  // A terminal ends with EIO.
    stream.source.reset();
    pass_on_last_line(stream);
  }
  return count > 0;
}

// Takes what a pipe can hold, however much is unwritten. A surviving child could go on writing for ever.
void RankOutput::drain(Stream& stream) {
  constexpr int kMaxReads = 32;
  for (int i = 0; i < kMaxReads && read(stream); ++i) {
  }
}

void RankOutput::take(Stream& stream, std::string_view bytes) {
  last_output_ = Clock::now();
  if (stream.fd == STDERR_FILENO) {
    stream.tail += bytes.substr(bytes.size() - std::min(bytes.size(), kTailSize));
    if (stream.tail.size() > 2 * kTailSize) stream.tail.erase(0, stream.tail.size() - kTailSize);
  }
  std::string lines = stream.lines.feed(bytes);
  if (stream.log.file) write_log(stream.log, std::string(bytes), fallback_for(stream, lines));
  pass_on(stream, std::move(lines));
  show_unfinished_soon(stream);
}

// An unfinished line is held back unless somebody may be watching it: a progress bar, or a debugger's prompt.
void RankOutput::show_unfinished_soon(Stream& stream) {
  const auto is_watched = [this, &stream] {
    return stream.lines.holds_progress_bar() || (stream.lines.holds_unfinished() && is_interactive_);
  };
  if (stream.timer_is_set || !is_watched()) return;
  stream.timer_is_set = true;
  // What follows a prompt is the echo of the user's typing.
  const bool is_echo = is_interactive_ && stream.lines.is_mid_line();
  stream.unfinished_timer->after(is_echo ? Duration(5) : kUnfinishedLineDelay, [this, &stream, is_watched] {
    stream.timer_is_set = false;
    // With more in the pipe, the line only looks unfinished because we are behind.
    if (is_watched() && !stream.paused) pass_on(stream, stream.lines.take_unfinished());
  });
}

void RankOutput::pass_on(Stream& stream, std::string lines) {
  if (lines.empty()) return;
  if (lines.ends_with('\n') && std::exchange(stream.timer_is_set, false)) stream.unfinished_timer->cancel();
  if (LogFile& copy = copies_.at(stream.fd - 1); copy.file) {
    write_log(copy, matching_lines(lines, launch_.output.copied_lines.at(stream.fd - 1)), nullptr);
  }
  if (stream.shown) show(stream, std::move(lines));
}

void RankOutput::pass_on_last_line(Stream& stream) {
  std::string line = stream.lines.finish();
  if (stream.log.file && !line.empty()) write_log(stream.log, "", fallback_for(stream, line));
  pass_on(stream, std::move(line));
}

void RankOutput::show(const Stream& stream, std::string lines) {
  if (lines.empty()) return;
  const std::size_t size = lines.size();
  unwritten_ += size;
  sinks_.console({stream.fd, stream.rank, std::move(lines)}, [this, size] { count_written(size); });
}

// What cannot go into a log goes to the console, if it is not there already.
Callback RankOutput::fallback_for(Stream& stream, const std::string& lines) {
  if (stream.shown) return nullptr;
  return [this, &stream, lines] {
    stream.shown = true;
    show(stream, lines);
  };
}

void RankOutput::write_log(LogFile& log, std::string bytes, Callback fallback) {
  if ((bytes.empty() && !fallback) || log.failed) return;
  const std::size_t size = bytes.size() + 1;  // Even an empty write must be waited for.
  unwritten_ += size;
  writer_.write(log.file.get(), std::move(bytes),
                [this, &log, size, fallback = std::move(fallback)](int error, const std::string& /*written*/) {
                  if (error != 0 && !std::exchange(log.failed, true)) {
                    sinks_.notice(fmt::format("cannot write logs on {}: {}; the output goes on to the console",
                                              local_host_name(), std::strerror(error)));
                  }
                  if (log.failed && fallback) fallback();
                  count_written(size);
                });
}

void RankOutput::count_written(std::size_t size) {
  unwritten_ -= size;
  // In turn, so that one loud rank cannot starve the others.
  while (unwritten_ < kMaxUnwritten && !paused_.empty()) {
    Stream& stream = *paused_.front();
    paused_.pop_front();
    stream.paused = false;
    read(stream);
    wait_for_more(stream);
  }
  if (unwritten_ == 0 && finished_) loop_.post(std::exchange(finished_, nullptr));
}

std::string RankOutput::last_errors(int rank) {
  for (Stream& stream : streams_) {
    if (stream.rank != rank || stream.fd != STDERR_FILENO) continue;
    drain(stream);
    return stream.tail;
  }
  return "";
}

std::optional<Duration> RankOutput::since_output() const {
  if (!last_output_) return std::nullopt;
  return paused_.empty() ? std::chrono::floor<Duration>(Clock::now() - *last_output_) : Duration(0);
}

void RankOutput::finish(Callback written) {
  for (Stream& stream : streams_) {
    drain(stream);
    stream.source.reset();
    pass_on_last_line(stream);
  }
  finished_ = std::move(written);
  count_written(0);
}

}  // namespace dlrun
