// Writes the logs of a node's ranks, and gives back what they cannot keep. Runs in the agent process.
//
// Output waits in memory for a FileThread. If that stalls, the console takes over, but the logs still catch up if the
// file system comes back before the backlog is full. A log that fails or overflows ends there.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/awake_timer.hpp"
#include "io/file_thread.hpp"

namespace dlrun {

class RankLogs {
 public:
  struct Log;

  // Takes bytes that would otherwise be lost, in order. After the last, the stream's later bytes are the caller's to
  // show. Until then, more come only after `shown`.
  using Rescue = std::function<void(std::string_view bytes, bool is_last, Callback shown)>;

  // `notice` is called at most once.
  RankLogs(EventLoop& loop, std::function<void(const std::string& text)> notice);

  // Begins to make an attempt's logs. With `opened`, that is called once they are there or have taken too long, and a
  // failure until then is left to check_opened().
  void open(const std::vector<std::string>& paths, Callback opened);
  bool is_opening() const { return static_cast<bool>(opened_); }
  void check_opened() const;

  Log& find(const std::string& path) { return *logs_.at(path); }

  // For a stream that is not on the console. `rescue` may be called at once, and is not called after finish() is over.
  void set_rescue(Log& log, Rescue rescue);

  void append(Log& log, std::string_view bytes);

  // While it is, append nothing that can wait. It ends soon whatever the file system does, and then `room` is called.
  bool is_full() const { return is_full_; }
  void when_room(Callback room) { room_ = std::move(room); }

  // Closes the attempt's logs. Calls back when each byte is in its log or has been rescued.
  void finish(Callback finished);

  // Those that were in a log alone, and went with it.
  std::size_t lost_bytes() const { return lost_bytes_; }

 private:
  void advance(Log& log);
  void run(Log& log, void (*work)(Log&), void (RankLogs::*done)(Log&));
  void on_opened(Log& log);
  void on_written(Log& log);
  void on_read_back(Log& log);
  void on_closed(Log& log);
  void fail(Log& log, bool is_gone);
  void end(Log& log);
  void hand_to_console(Log& log);
  void take_over(const std::string& reason);
  void limit_wait(AwakeTimer& timer, Duration limit, void (RankLogs::*give_up)());
  void overflow();
  void give_up_closing();
  void settle();
  void say_once(const std::string& reason);

  EventLoop& loop_;
  std::function<void(const std::string& text)> notice_;
  FileThread thread_;
  std::map<std::string, std::shared_ptr<Log>> logs_;  // The current attempt's, by path.
  std::size_t backlog_ = 0;
  std::size_t lost_bytes_ = 0;
  bool is_full_ = false;
  std::optional<std::string> refusal_;
  bool has_no_ranks_ = false;  // The attempt was stopped while it waited for its logs.
  Callback opened_;
  Callback room_;
  Callback finished_;
  AwakeTimer wait_timer_{loop_};  // For opening and for closing.
  AwakeTimer full_timer_{loop_};
};

}  // namespace dlrun
