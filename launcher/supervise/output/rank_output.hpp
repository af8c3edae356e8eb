// Carries the output of one attempt's local ranks to the console and to their logs. Runs in the agent process.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "io/writer_thread.hpp"
#include "supervise/launch/local_ranks.hpp"
#include "supervise/output/line_splitter.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

// Stops reading while too much is unwritten. The ranks then block, as they would on a pipe of their own.
class RankOutput {
 public:
  struct Sinks {
    std::function<void(Output output, Callback written)> console;
    std::function<void(const std::string& text)> notice;
    bool console_is_ours = true;  // Else it is the coordinator's.
  };

  // Must outlive its writes: destroy it only after finish() has called back.
  RankOutput(EventLoop& loop, WriterThread& writer, const Launch& launch, Sinks sinks);

  // Makes the rank's log files, and returns what its stdout and stderr are to be.
  std::array<FileDescriptor, 2> open(const PlannedRank& planned);

  // The end of what a rank that has exited wrote to stderr.
  std::string last_errors(int rank);

  // Nothing if there has been no output. A rank that waits for a slow reader is not silent.
  std::optional<Duration> since_output() const;

  // For when no process can write any more.
  void finish(Callback written);

 private:
  struct LogFile {
    FileDescriptor file;
    std::string path;
    bool failed = false;
  };

  struct Stream {
    int fd = 0;  // Which of the rank's.
    int rank = 0;
    bool shown = true;
    std::unique_ptr<Watch> source;  // Null after the end.
    bool paused = false;
    LineSplitter lines;
    std::unique_ptr<Timer> unfinished_timer;
    bool timer_is_set = false;
    LogFile log;
    std::string tail;
  };

  void wait_for_more(Stream& stream);
  bool read(Stream& stream);
  void drain(Stream& stream);
  void take(Stream& stream, std::string_view bytes);
  void show_unfinished_soon(Stream& stream);
  void pass_on(Stream& stream, std::string lines);
  void pass_on_last_line(Stream& stream);
  void show(const Stream& stream, std::string lines);
  Callback fallback_for(Stream& stream, const std::string& lines);
  void write_log(LogFile& log, std::string bytes, Callback fallback);
  void count_written(std::size_t size);
  static LogFile open_log(const std::string& path);

  EventLoop& loop_;
  WriterThread& writer_;
  const Launch& launch_;
  Sinks sinks_;
  bool is_interactive_;
  std::deque<Stream> streams_;
  std::deque<Stream*> paused_;
  std::array<LogFile, 2> copies_;  // Of the lines that match --duplicate-stdout-filters and its twin.
  std::size_t unwritten_ = 0;
  std::optional<Clock::time_point> last_output_;
  Callback finished_;
};

}  // namespace dlrun
