#include "supervise/output/rank_output.hpp"

#include <fcntl.h>
#include <pty.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "supervise/output/console.hpp"

namespace dlrun {
namespace {

constexpr std::size_t kChunkSize = 64 << 10;
constexpr std::size_t kMaxUnwritten = 256 << 10;
constexpr std::size_t kTailSize = 16 << 10;
constexpr std::size_t kLinesBeforePrompt = 3;
constexpr Duration kUnfinishedLineDelay{100};
constexpr std::string_view kCopyPrefix = "filtered_";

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

// The last `count` whole lines, and any unfinished one after them.
std::string_view end_of(std::string_view text, std::size_t count) {
  std::size_t start = text.size();
  for (std::size_t ends = 0; start > 0; --start) {
    if (text[start - 1] == '\n' && ends++ == count) break;
  }
  return text.substr(start);
}

std::string log_path(const PlannedRank& planned, int fd, std::string_view prefix = "") {
  return fmt::format("{}/{}{}.log", planned.log_directory, prefix, fd == STDOUT_FILENO ? "stdout" : "stderr");
}

}  // namespace

std::vector<std::string> log_paths(const OutputRules& rules, const std::vector<PlannedRank>& ranks) {
  std::vector<std::string> paths;
  for (const PlannedRank& planned : ranks) {
    if (planned.log_directory.empty()) continue;
    for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
      paths.push_back(log_path(planned, fd));
      const bool has_copy = &planned == ranks.data() && !rules.copied_lines.at(fd - 1).empty();
      if (has_copy) paths.push_back(log_path(planned, fd, kCopyPrefix));
    }
  }
  return paths;
}

RankOutput::RankOutput(EventLoop& loop, WriterThread& writer, const Launch& launch, Sinks sinks, Files files,
                       bool is_only_rank)
    : loop_(loop),
      writer_(writer),
      launch_(launch),
      sinks_(std::move(sinks)),
      files_(files),
      is_only_rank_(is_only_rank),
      is_interactive_(::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1) {
  files_.logs.when_room([this] { go_on(); });
}

std::array<FileDescriptor, 2> RankOutput::open(const PlannedRank& planned) {
  const auto out = files_.tasks.find(planned.rank.local, STDOUT_FILENO);
  const auto err = files_.tasks.find(planned.rank.local, STDERR_FILENO);
  // Two pipes into one file would mix up the order of the rank's writes, which a task's own file keeps.
  if (out && err && is_same_file(*out, *err) && planned.log_directory.empty() && !launch_.output.label) {
    FileDescriptor both = open_stream(planned, STDERR_FILENO);
    FileDescriptor copy(::fcntl(both.get(), F_DUPFD_CLOEXEC, 3));
    if (!copy) throw system_failure("make a pipe");
    return {std::move(copy), std::move(both)};
  }
  return {open_stream(planned, STDOUT_FILENO), open_stream(planned, STDERR_FILENO)};
}

FileDescriptor RankOutput::open_stream(const PlannedRank& planned, int fd) {
  const OutputRules& rules = launch_.output;
  const Rank& rank = planned.rank;
  const bool is_teed = rules.tee.has(rank.local, fd);
  const bool is_filtered_out = !rules.shown_local_ranks.empty() && !rules.shown_local_ranks.contains(rank.local);
  const std::string label = label_for(launch_, rank, is_teed);
  Stream& stream = streams_.emplace_back();
  stream.fd = fd;
  stream.rank = rank.global;
  stream.shown = !is_filtered_out && (is_teed || !rules.redirects.has(rank.local, fd));
  stream.task_file = files_.tasks.find(rank.local, fd);
  // A debugger's report is on its stdout, and the user has asked for it.
  const bool is_chosen = launch_.options().shown_ranks.has(rank.global) || !planned.plan.wrapped.empty();
  stream.is_hidden = stream.shown && !stream.task_file && !is_chosen;
  stream.shown &= !stream.is_hidden;
  stream.is_raw = label.empty() && (stream.task_file || (fd == STDOUT_FILENO && is_only_rank_));
  stream.lines = stream.copied_lines = LineSplitter(label);
  stream.unfinished_timer = std::make_unique<Timer>(loop_);
  if (!planned.log_directory.empty()) stream.log = &files_.logs.find(log_path(planned, fd));
  if (!rules.copied_lines.at(fd - 1).empty() && copies_.at(fd - 1) == nullptr) {
    copies_.at(fd - 1) = &files_.logs.find(log_path(planned, fd, kCopyPrefix));
  }

  const bool is_direct = sinks_.console_is_ours && stream.shown && stream.log == nullptr && !stream.task_file;
  auto terminal = is_direct ? terminal_like(fd) : std::nullopt;
  Pipe pipe = terminal ? *std::move(terminal) : make_pipe();
  stream.source = std::make_unique<Watch>(loop_, std::move(pipe.read_end));
  if (stream.log != nullptr && !stream.shown) {
    files_.logs.set_rescue(*stream.log, [this, &stream](std::string_view bytes, bool is_last, Callback shown) {
      rescue(stream, bytes, is_last, std::move(shown));
    });
  }
  wait_for_more(stream);
  return std::move(pipe.write_end);
}

bool RankOutput::must_wait() const { return unwritten_ >= kMaxUnwritten || files_.logs.is_full(); }

void RankOutput::wait_for_more(Stream& stream) {
  if (!stream.source) return;
  stream.source->when_readable([this, &stream] {
    stream.paused = must_wait();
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
  had_output_ = had_output_ || (launch_.options().progress.output && has_programs_output(bytes));
  stream.signs.feed(bytes, Clock::now());
  if (stream.fd == STDERR_FILENO || stream.is_hidden) {
    stream.tail += bytes.substr(bytes.size() - std::min(bytes.size(), kTailSize));
    if (stream.tail.size() > 2 * kTailSize) stream.tail.erase(0, stream.tail.size() - kTailSize);
  }
  if (stream.log != nullptr) files_.logs.append(*stream.log, bytes);
  if (copies_.at(stream.fd - 1) != nullptr) copy(stream, stream.copied_lines.feed(bytes));
  if (stream.shown) pass_on(stream, bytes);
  if (!ends_with_debuggers_prompt(bytes)) return;
  reveal(stream.rank);
  if (prompt_observer_) prompt_observer_(stream.rank);
}

// With the last lines of its stdout, in which a debugger has said where it is.
void RankOutput::reveal(int rank) {
  for (Stream& stream : streams_) {
    if (stream.rank != rank || !std::exchange(stream.is_hidden, false) || std::exchange(stream.shown, true)) continue;
    if (stream.fd != STDOUT_FILENO) continue;
    sinks_.console({STDERR_FILENO, -1, fmt::format("dlrun: showing rank {}, which waits for input\n", rank)}, [] {});
    pass_on(stream, end_of(stream.tail, kLinesBeforePrompt));
  }
}

void RankOutput::show_prompt(int rank) {
  for (Stream& stream : streams_) {
    if (stream.rank == rank) drain(stream);
  }
  reveal(rank);
  for (Stream& stream : streams_) {
    if (stream.rank == rank && stream.shown) show(stream, stream.lines.take_unfinished());
  }
}

void RankOutput::show_hidden_errors(int rank, std::size_t count) {
  for (Stream& stream : streams_) {
    if (stream.rank != rank || stream.fd != STDERR_FILENO || !stream.is_hidden || stream.shown) continue;
    drain(stream);
    LineSplitter lines(fmt::format("[{}] ", rank));
    std::string text = lines.feed(end_of(stream.tail, count));
    show(stream, text + lines.finish());
  }
}

// An unfinished line is held back unless somebody may be watching it: a progress bar, or a debugger's prompt.
void RankOutput::show_unfinished_soon(Stream& stream) {
  const auto is_watched = [this, &stream] {
    return stream.lines.holds_progress_bar() || stream.lines.holds_debuggers_prompt() ||
           (stream.lines.holds_unfinished() && is_interactive_);
  };
  if (stream.timer_is_set || !is_watched()) return;
  stream.timer_is_set = true;
  // What follows a prompt is the echo of the user's typing.
  const bool is_echo = is_interactive_ && stream.lines.is_mid_line();
  stream.unfinished_timer->after(is_echo ? Duration(5) : kUnfinishedLineDelay, [this, &stream, is_watched] {
    stream.timer_is_set = false;
    // With more in the pipe, the line only looks unfinished because we are behind.
    if (is_watched() && !stream.paused) show(stream, stream.lines.take_unfinished());
  });
}

void RankOutput::copy(const Stream& stream, std::string_view lines) {
  if (RankLogs::Log* const log = copies_.at(stream.fd - 1)) {
    files_.logs.append(*log, matching_lines(lines, launch_.output.copied_lines.at(stream.fd - 1)));
  }
}

void RankOutput::pass_on(Stream& stream, std::string_view bytes, Callback written) {
  show(stream, stream.is_raw ? std::string(bytes) : stream.lines.feed(bytes), std::move(written));
  show_unfinished_soon(stream);
}

void RankOutput::pass_on_last_line(Stream& stream) {
  copy(stream, stream.copied_lines.finish());
  if (stream.shown) show(stream, stream.lines.finish());
}

void RankOutput::show(Stream& stream, std::string lines, Callback written) {
  if (lines.empty()) {
    if (written) loop_.post(std::move(written));
    return;
  }
  if (lines.ends_with('\n') && std::exchange(stream.timer_is_set, false)) stream.unfinished_timer->cancel();
  unwritten_ += lines.size();
  Callback count = [this, size = lines.size(), written = std::move(written)] {
    unwritten_ -= size;
    if (written) written();
    go_on();
  };
  if (!stream.task_file) {
    sinks_.console({stream.fd, stream.rank, std::move(lines)}, std::move(count));
    return;
  }
  writer_.write(*stream.task_file, std::move(lines), [this, count](int error, const std::string& bytes) {
    if (error != 0) lost_bytes_ += bytes.size();
    if (first_error_ == 0) first_error_ = error;
    count();
  });
}

// What a log cannot keep goes to the console, and so does the rest of its stream.
void RankOutput::rescue(Stream& stream, std::string_view bytes, bool is_last, Callback shown) {
  for (; bytes.size() > kMaxUnwritten; bytes.remove_prefix(kMaxUnwritten)) {
    pass_on(stream, bytes.substr(0, kMaxUnwritten));
  }
  pass_on(stream, bytes, std::move(shown));
  stream.shown = is_last;
  if (is_last && !stream.source) pass_on_last_line(stream);
}

void RankOutput::go_on() {
  // In turn, so that one loud rank cannot starve the others.
  while (!must_wait() && !paused_.empty()) {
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

Sign RankOutput::sign(int rank) {
  Sign sign = Sign::kNone;
  for (Stream& stream : streams_) {
    if (stream.rank != rank) continue;
    if (!stream.paused) read(stream);
    sign = std::max(sign, stream.signs.sign(Clock::now()));
  }
  return sign;
}

bool RankOutput::take_activity() { return std::exchange(had_output_, false) || !paused_.empty(); }

std::optional<std::string> RankOutput::describe_loss() const {
  if (first_error_ == 0) return std::nullopt;
  return describe_unwritten(lost_bytes_, std::strerror(first_error_));
}

void RankOutput::finish(Callback written) {
  for (Stream& stream : streams_) {
    drain(stream);
    stream.source.reset();
    pass_on_last_line(stream);
  }
  files_.logs.finish([this, written = std::move(written)] {
    finished_ = written;
    go_on();
  });
}

}  // namespace dlrun
