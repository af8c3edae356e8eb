// Carries a run from one allocation into the next. It follows the job's end time, has the ranks save before it, and
// requeues the job. Runs in the main process, beside the coordinator; every call to Slurm is on a thread.
//
//   watching, while the ranks run or save -> deciding -> requeueing -> done
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "io/file_thread.hpp"
#include "supervise/protocol/job_event.hpp"
#include "supervise/requeue/allocation_events.hpp"
#include "supervise/requeue/outcome.hpp"
#include "supervise/requeue/requeue_plan.hpp"

namespace dlrun {

class Requeuer {
 public:
  struct Effects {
    std::function<void(const std::string&)> say;
    std::function<void(int signal, bool they_have_it)> let_ranks_save;
    std::function<void(int signal)> relay;
    std::function<void(const JobEvent&, const Callback& written)> record;  // Also flushes the console.
  };

  Requeuer(EventLoop& loop, RequeuePlan plan, Effects effects);

  void on_event(const JobEvent& event);
  void on_signal(int signal, bool may_be_slurms);

  // Of a stop signal to the main process. Slurm sends one when we requeue, and that must not cut the requeue short.
  bool holds_back(int signal, bool is_slurms);

  // The ranks have ended, and their report is out. Calls back with the code to exit with, unless Slurm kills us first.
  void conclude(Verdict verdict, std::function<void(int exit_code)> done);

 private:
  enum class Phase { kWatching, kDeciding, kRequeueing, kDone };

  struct Arrival {
    slurm::WallTime time;
    bool may_be_slurms = false;
  };

  void look(slurm::BatchJob (*ask)(const Environment&), Callback then);
  void look_and_follow();
  void follow_job();
  void note_warning();
  void ask_to_save();
  void leave(const Verdict& verdict);
  AllocationEnd describe_end(Verdict verdict) const;
  void announce(Verdict verdict);
  void act();
  void requeue();
  void after_requeue(const std::string& trouble);
  void finish();
  void keep_output(Callback kept = nullptr);
  void keep_output_regularly();

  EventLoop& loop_;
  RequeuePlan plan_;  // With the job as it was at the last look.
  Effects effects_;
  AllocationEvents events_;
  Phase phase_ = Phase::kWatching;
  std::map<int, Arrival> signals_;  // The last of each kind.
  std::string why_asked_;
  bool has_sent_signal_ = false;  // Or Slurm has sent one that makes ours needless.
  bool ranks_have_ended_ = false;
  bool is_looking_ = false;
  bool is_terminated_ = false;
  bool has_said_silence_ = false;
  bool has_said_output_trouble_ = false;
  Outcome outcome_;
  std::function<void(int)> done_;
  FileThread slurm_thread_{loop_};
  FileThread output_thread_{loop_};
  Timer look_timer_{loop_};
  Timer output_timer_{loop_};
  Timer step_timer_{loop_};  // Bounds the wait of the current step of leaving.
  Callback next_step_;
};

}  // namespace dlrun
