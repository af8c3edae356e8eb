#include "supervise/output/rank_logs.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {

struct RankLogs::Log : std::enable_shared_from_this<Log> {
  enum class State { kNew, kOpen, kReadingBack, kEnded, kClosed };

  std::string path;
  State state = State::kNew;
  bool is_busy = false;  // With the thread, or with the console while reading back.
  bool is_finishing = false;
  bool is_late = false;  // The console has taken over.
  Rescue rescue;         // Set while this is the stream's only copy.
  std::string pending;
  std::string open_line;  // The end of what is written, from its last newline on.
  std::size_t written = 0;
  std::size_t read_back = 0;

  // The thread's, while it is busy. The loop may still read `writing`.
  int fd = -1;
  int error = 0;
  std::string writing;
  std::string chunk;
};

namespace {

using Log = RankLogs::Log;

constexpr std::size_t kMaxLogBacklog = 8 << 20;

// A flood can outrun a healthy disk for a moment. One that does not take half of the backlog in this time is left.
constexpr Duration kFullLogTimeout{500};

constexpr std::size_t kMaxOpenLine = 64 << 10;
constexpr std::size_t kReadBackSize = 256 << 10;

void open_log(Log& log) {
  const auto open = [&] { return ::open(log.path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666); };
  std::error_code error;
  log.fd = open();
  if (log.fd < 0 && errno == ENOENT) {
    std::filesystem::create_directories(std::filesystem::path(log.path).parent_path(), error);
    log.fd = open();
  }
  if (log.fd < 0) log.error = error ? error.value() : errno;
}

// Asks for the links alone, since fstat would make NFS flush the file.
bool has_no_name(int fd) {
  struct statx status {};
  if (::statx(fd, "", AT_EMPTY_PATH, STATX_NLINK, &status) != 0) return errno == ESTALE;
  if ((status.stx_mask & STATX_NLINK) != 0 && status.stx_nlink == 0) return true;
  // NFS and FUSE rename an open file that is deleted, and remove it when it is closed.
  std::error_code ignored;
  const std::string path = std::filesystem::read_symlink(fmt::format("/proc/thread-self/fd/{}", fd), ignored);
  return base_name(path).starts_with(".nfs") || base_name(path).starts_with(".fuse_hidden");
}

void write_log(Log& log) {
  log.error = write_all(log.fd, log.writing) ? 0 : errno;
  if (has_no_name(log.fd)) log.error = ENOENT;
}

void read_log_back(Log& log) {
  log.chunk.resize(std::min(kReadBackSize, log.written - log.read_back));
  const ssize_t count = ::pread(log.fd, log.chunk.data(), log.chunk.size(), static_cast<off_t>(log.read_back));
  log.chunk.resize(std::max<ssize_t>(count, 0));
}

void close_log(Log& log) {
  log.error = 0;
  if (log.fd >= 0) ::close(std::exchange(log.fd, -1));
}

// A file server may refuse the data only now. Closing a copy tells, and leaves the file open for reading back.
void check_and_close_log(Log& log) {
  log.error = has_no_name(log.fd) ? ENOENT : 0;
  if (const int copy = ::fcntl(log.fd, F_DUPFD_CLOEXEC, 0); copy >= 0 && ::close(copy) != 0) log.error = errno;
  if (log.error == 0) close_log(log);
}

std::string describe_stall() { return "the file system has not answered for " + format_duration(kFileTimeout); }

}  // namespace

RankLogs::RankLogs(EventLoop& loop, std::function<void(const std::string& text)> notice)
    : loop_(loop), notice_(std::move(notice)), thread_(loop, [this] {
        take_over(describe_stall());
        if (is_full_) overflow();
        settle();
      }) {}

void RankLogs::open(const std::vector<std::string>& paths, Callback opened) {
  const bool is_behind = thread_.is_busy();  // With an earlier attempt's logs, and that has been said.
  refusal_.reset();
  has_no_ranks_ = false;
  for (const std::string& path : paths) {
    Log& log = *(logs_[path] = std::make_shared<Log>());
    log.path = path;
    log.is_late = is_behind;
    if (is_behind) log.state = Log::State::kClosed;
    advance(log);
  }
  if (!opened || is_behind) return;
  opened_ = std::move(opened);
  wait_timer_.after(kFileTimeout, [this] {
    if (opened_) std::exchange(opened_, nullptr)();
  });
}

void RankLogs::check_opened() const {
  if (refusal_) throw failure("{}", *refusal_);
}

void RankLogs::set_rescue(Log& log, Rescue rescue) {
  log.rescue = std::move(rescue);
  if (log.is_late) hand_to_console(log);
}

void RankLogs::append(Log& log, std::string_view bytes) {
  if (log.state == Log::State::kEnded || log.state == Log::State::kClosed) return;
  log.pending += bytes;
  backlog_ += bytes.size();
  advance(log);
  if (backlog_ < kMaxLogBacklog || is_full_) return;
  is_full_ = true;
  limit_wait(full_timer_, thread_.is_stalled() ? Duration(0) : kFullLogTimeout, &RankLogs::overflow);
}

void RankLogs::finish(Callback finished) {
  has_no_ranks_ = static_cast<bool>(std::exchange(opened_, nullptr));
  room_ = nullptr;
  finished_ = std::move(finished);
  for (const auto& [path, log] : logs_) {
    log->is_finishing = true;
    advance(*log);
  }
  limit_wait(wait_timer_, kFileTimeout, &RankLogs::give_up_closing);
  settle();
}

// Each log has at most one piece of work under way, so a slow file system gets fewer and larger writes.
void RankLogs::advance(Log& log) {
  using State = Log::State;
  if (log.is_busy) return;
  if (log.state == State::kNew) {
    run(log, open_log, &RankLogs::on_opened);
  } else if (log.state == State::kReadingBack) {
    run(log, read_log_back, &RankLogs::on_read_back);
  } else if (log.state == State::kEnded) {
    run(log, close_log, &RankLogs::on_closed);
  } else if (log.state == State::kOpen && !log.pending.empty()) {
    log.writing.swap(log.pending);
    run(log, write_log, &RankLogs::on_written);
  } else if (log.state == State::kOpen && log.is_finishing) {
    run(log, check_and_close_log, &RankLogs::on_closed);
  }
}

void RankLogs::run(Log& log, void (*work)(Log&), void (RankLogs::*done)(Log&)) {
  log.is_busy = true;
  const auto held = log.shared_from_this();
  thread_.run([held, work] { work(*held); },
              [this, held, done] {
                held->is_busy = false;
                (this->*done)(*held);
                advance(*held);
                settle();
              });
}

void RankLogs::on_opened(Log& log) {
  if (log.error == 0) {
    if (log.state == Log::State::kNew) log.state = Log::State::kOpen;
  } else if (opened_ || has_no_ranks_) {
    if (!refusal_) {
      refusal_ = fmt::format("cannot make the log {} on {}: {}; give another log directory", quote(log.path),
                             local_host_name(), std::strerror(log.error));
    }
    end(log);
  } else {
    fail(log, /*is_gone=*/false);
  }
}

void RankLogs::on_written(Log& log) {
  std::string bytes;
  bytes.swap(log.writing);
  if (log.error != 0) {
    log.pending.insert(0, bytes);
    fail(log, log.error == ENOENT || log.error == ESTALE);
    return;
  }
  backlog_ -= bytes.size();
  log.written += bytes.size();
  if (!log.rescue) return;
  const std::size_t line_start = bytes.rfind('\n') + 1;
  if (line_start > 0) log.open_line.clear();
  log.open_line.append(bytes, line_start);
  if (log.open_line.size() > kMaxOpenLine) log.open_line = "";
}

// A deleted file lives as long as we hold it open, so what only it has can still reach the console.
void RankLogs::on_read_back(Log& log) {
  if (log.state != Log::State::kReadingBack) return;
  log.read_back += log.chunk.size();
  if (log.chunk.empty()) {
    end(log);
    return;
  }
  log.is_busy = true;
  log.rescue(std::exchange(log.chunk, {}), false, [this, held = log.shared_from_this()] {
    held->is_busy = false;
    advance(*held);
  });
}

void RankLogs::on_closed(Log& log) {
  if (log.error != 0) {
    fail(log, /*is_gone=*/true);
  } else {
    log.state = Log::State::kClosed;
    log.rescue = nullptr;
  }
}

void RankLogs::fail(Log& log, bool is_gone) {
  say_once(is_gone && log.error == ENOENT ? "they have been deleted" : std::strerror(log.error));
  if (is_gone && log.rescue) {
    log.state = Log::State::kReadingBack;
    log.open_line.clear();
  } else {
    end(log);
  }
}

void RankLogs::end(Log& log) {
  hand_to_console(log);
  if (log.state != Log::State::kClosed) log.state = Log::State::kEnded;
  backlog_ -= log.pending.size();
  std::string().swap(log.pending);
}

void RankLogs::hand_to_console(Log& log) {
  log.is_late = true;
  if (!log.rescue) return;
  if (log.state == Log::State::kReadingBack) lost_bytes_ += log.written - log.read_back;
  std::exchange(log.rescue, nullptr)(log.open_line + log.writing + log.pending, true, nullptr);
}

void RankLogs::take_over(const std::string& reason) {
  say_once(reason);
  for (const auto& [path, log] : logs_) {
    if (log->state == Log::State::kReadingBack) {
      end(*log);
    } else {
      hand_to_console(*log);
    }
  }
}

// Reading back goes at the console's pace, which is no reason to give up.
void RankLogs::limit_wait(AwakeTimer& timer, Duration limit, void (RankLogs::*give_up)()) {
  timer.after(limit, [this, &timer, limit, give_up] {
    const auto is_reading_back = [](const auto& entry) { return entry.second->state == Log::State::kReadingBack; };
    if (std::ranges::any_of(logs_, is_reading_back)) {
      limit_wait(timer, std::max(limit, kFullLogTimeout), give_up);
    } else {
      (this->*give_up)();
      settle();
    }
  });
}

void RankLogs::overflow() {
  say_once("the file system does not keep up");
  for (const auto& [path, log] : logs_) {
    end(*log);
    advance(*log);
  }
  is_full_ = false;
  full_timer_.cancel();
  if (room_) room_();
}

void RankLogs::give_up_closing() {
  take_over(thread_.is_stalled() ? describe_stall() : "the file system does not keep up");
  logs_.clear();
}

// Calls back whoever has waited for the present state.
void RankLogs::settle() {
  if (is_full_ && backlog_ <= kMaxLogBacklog / 2) {
    is_full_ = false;
    full_timer_.cancel();
    if (room_) room_();
  }
  if (!opened_ && !finished_) return;
  const auto is_awaited = [this](const auto& entry) {
    return opened_ ? entry.second->state == Log::State::kNew : entry.second->state != Log::State::kClosed;
  };
  if (!thread_.is_stalled() && std::ranges::any_of(logs_, is_awaited)) return;
  wait_timer_.cancel();
  if (finished_) {
    logs_.clear();
    is_full_ = false;
    full_timer_.cancel();
  }
  loop_.post(std::exchange(opened_ ? opened_ : finished_, nullptr));
}

void RankLogs::say_once(const std::string& reason) {
  if (!notice_) return;
  std::exchange(notice_, nullptr)(
      fmt::format("cannot write logs on {}: {}; the output goes on to the console", local_host_name(), reason));
}

}  // namespace dlrun
