// Carries the output of one attempt's local ranks to the console and to their logs. Runs in the agent process.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dlrun/diagnosis/signs.hpp"
#include "io/writer_thread.hpp"
#include "supervise/launch/local_ranks.hpp"
#include "supervise/output/line_splitter.hpp"
#include "supervise/output/rank_logs.hpp"
#include "supervise/output/task_streams.hpp"
#include "supervise/protocol/messages.hpp"

namespace dlrun {

// The files that RankOutput writes for a node's ranks.
std::vector<std::string> log_paths(const OutputRules& rules, const std::vector<PlannedRank>& ranks);

// Stops reading while too much is unwritten. The ranks then block, as they would on a pipe of their own.
class RankOutput {
 public:
  struct Sinks {
    std::function<void(Output output, Callback written)> console;
    std::function<void(const std::string& text)> notice;
    bool console_is_ours = true;  // Else it is the coordinator's.
  };

  // What lasts from one attempt to the next.
  struct Files {
    RankLogs& logs;  // With this attempt's log_paths() opened.
    const TaskStreams& tasks;
  };

  // Must outlive its writes: destroy it only after finish() has called back.
  RankOutput(EventLoop& loop, WriterThread& writer, const Launch& launch, Sinks sinks, Files files, bool is_only_rank);

  // What the rank's stdout and stderr are to be. Call for the ranks in order.
  std::array<FileDescriptor, 2> open(const PlannedRank& planned);

  // The end of what a rank that has exited wrote to stderr.
  std::string last_errors(int rank);

  // Shows the last `count` lines of that, if the show-ranks option has kept them from the console.
  void show_hidden_errors(int rank, std::size_t count);

  // The rank waits for the user. Shows its unfinished line and, from now on, what show-ranks would hide.
  void show_prompt(int rank);

  // `observer` hears of each rank that has shown a debugger's prompt.
  void observe_prompts(std::function<void(int rank)> observer) { prompt_observer_ = std::move(observer); }

  // What the rank has lately said of its peers, in either stream.
  Sign sign(int rank);

  // Whether there was output that counts as progress since the last call. A rank that waits for a slow reader is not
  // silent.
  bool take_activity();

  // Bytes that the console, or a task's file, has not taken yet.
  std::size_t unwritten() const { return unwritten_; }

  // Set if a task's file could not be written.
  std::optional<std::string> describe_loss() const;

  // For when no process can write any more.
  void finish(Callback written);

 private:
  struct Stream {
    int fd = 0;  // Which of the rank's.
    int rank = 0;
    bool shown = true;
    bool is_hidden = false;         // It would be shown, but for the show-ranks option.
    std::optional<int> task_file;   // Takes the console's place.
    bool is_raw = false;            // It has no label, and no other rank writes there, so lines do not matter.
    std::unique_ptr<Watch> source;  // Null after the end.
    bool paused = false;
    LineSplitter lines;         // Of what is shown.
    LineSplitter copied_lines;  // Of everything, if some lines are copied.
    std::unique_ptr<Timer> unfinished_timer;
    bool timer_is_set = false;
    RankLogs::Log* log = nullptr;
    std::string tail;
    SignLatch signs;
  };

  FileDescriptor open_stream(const PlannedRank& planned, int fd);
  bool must_wait() const;
  void wait_for_more(Stream& stream);
  bool read(Stream& stream);
  void drain(Stream& stream);
  void take(Stream& stream, std::string_view bytes);
  void reveal(int rank);
  void show_unfinished_soon(Stream& stream);
  void copy(const Stream& stream, std::string_view lines);
  void pass_on(Stream& stream, std::string_view bytes, Callback written = nullptr);
  void pass_on_last_line(Stream& stream);
  void show(Stream& stream, std::string lines, Callback written = nullptr);
  void rescue(Stream& stream, std::string_view bytes, bool is_last, Callback shown);
  void go_on();

  EventLoop& loop_;
  WriterThread& writer_;
  const Launch& launch_;
  Sinks sinks_;
  Files files_;
  bool is_only_rank_;  // Of the job.
  bool is_interactive_;
  std::deque<Stream> streams_;
  std::deque<Stream*> paused_;
  std::array<RankLogs::Log*, 2> copies_{};  // Of the lines that match --duplicate-stdout-filters and its twin.
  std::size_t unwritten_ = 0;
  bool had_output_ = false;
  std::size_t lost_bytes_ = 0;
  int first_error_ = 0;
  Callback finished_;
  std::function<void(int)> prompt_observer_;
};

}  // namespace dlrun
