#include "supervise/agent/node_runner.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/evidence.hpp"
#include "dlrun/diagnosis/suspects.hpp"
#include "dlrun/frameworks/table.hpp"
#include "dlrun/job/interface.hpp"
#include "dlrun/job/rank_files.hpp"
#include "dlrun/job/slurm_environment.hpp"
#include "dlrun/placement/read_node.hpp"
#include "dlrun/program/nested_launcher.hpp"
#include "io/child_process.hpp"
#include "io/proc_files.hpp"
#include "supervise/output/console.hpp"
#include "supervise/protocol/frames.hpp"

namespace dlrun {
namespace {

using namespace std::chrono_literals;

constexpr Duration kJoinPollInterval = 20ms;
constexpr Duration kTimeToRemoveFiles = 1s;

// Of a failing rank that the show-ranks option hides. One that has only lost a peer has little to tell.
constexpr std::size_t kShownErrorLines = 200;
constexpr std::size_t kShownErrorLinesOfVictim = 3;

}  // namespace

NodeRunner::NodeRunner(EventLoop& loop, WriterThread& writer, const Launch& launch, NodeSetting setting,
                       RankOutput::Sinks sinks)
    : loop_(loop), writer_(writer), launch_(launch), setting_(std::move(setting)), sinks_(std::move(sinks)) {
  if (setting_.lacks_input) requests_.emplace(loop_, [this](int rank) { ask_for_input(rank); });
}

Ready NodeRunner::prepare(const Prepare& order) {
  check_.reset();
  if (setting_.place.refusal) throw Error(*setting_.place.refusal);
  if (std::ssize(placement_.ranks) != order.node_rank_count) {
    check_program(launch_.program, launch_.environment(), setting_.host);
    cgroups_.reset();
    NodeRequest request = node_request(launch_, setting_.place);
    if (!request.sharing_was_said) request.idle_advice = advice_on_idle_gpus(launch_, order.node_rank_count);
    placement_ = place_ranks(request, order.node_rank_count);
    const bool has_gpus = !placement_.ranks.at(0).gpus.empty();
    const bool has_peers = order.node_rank_count > 1 && !framework_needs(launch_.options()).shares_node;
    if (has_peers && (has_gpus || launch_.environment().contains(slurm::kHandedOver))) {
      refuse_hidden_launcher(
          resolve_command(launch_.program, launch_.environment()), launch_.options(),
          parse_number(lookup(launch_.environment(), "SLURM_STEP_NUM_NODES").value_or("")).value_or(1));
    }
    for (const auto& text : placement_.notices) sinks_.notice(text);
    const auto cache_notice = prepare_cache_directory(launch_.options(), setting_.host);
    if (cache_notice) sinks_.notice(*cache_notice);
    lacks_cache_directory_ = cache_notice.has_value();
    if (!setting_.place.one_rank) cgroups_ = RankCgroups::create(placement_.ranks, launch_.environment());
  }
  ports_.clear();
  Ready ready;
  for (int i = 0; i < order.ports_to_find; ++i)
    ready.ports.push_back(ports_.emplace_back(find_free_port(launch_.options())).port);
  if (order.port_to_check != 0) {
    ports_.push_back(
        {order.port_to_check, claim_port(order.port_to_check, setting_.host, launch_.options().flag("master-port"))});
  }
  return ready;
}

void NodeRunner::check(const Check& order, const Answer& answer) {
  check_ = std::make_unique<NodeCheck>(loop_, node_request(launch_, setting_.place), placement_, order, answer);
}

// Whether the ranks' output must pass through us. If not, the job's only rank writes to our streams itself.
bool NodeRunner::needs_output(const Job& job) const {
  const OutputRules& rules = launch_.output;
  return job.world_size > 1 || !sinks_.console_is_ours || rules.label || rules.needs_log_directory() ||
         !rules.shown_local_ranks.empty() || !job.options.log_dir.empty() || job.options.hang_timeout > 0ms ||
         job.options.max_restarts > 0;
}

std::vector<PlannedRank> NodeRunner::plan(const Job& job, const Start& order) {
  const auto interface = choose_interface(job.options, setting_.host, peers_in(order));
  return plan_ranks(
      launch_, job, order,
      {setting_.place, placement_, interface ? interface->name : "", heartbeat_ ? heartbeat_->directory() : "",
       probes_.files(), lacks_cache_directory_, accelerate_ ? accelerate_->variables() : Environment(),
       requests_ ? requests_->socket_name() : ""});
}

bool NodeRunner::load(const Start& order, const Callback& loaded) {
  return task_streams_.are_complete(loaded) && load_heartbeat(loaded) && load_logs(order, loaded) &&
         load_accelerate_config(order, loaded) && load_modules(order, loaded);
}

bool NodeRunner::load_heartbeat(const Callback& loaded) {
  if (launch_.options().hang_timeout == 0ms) return true;
  if (!heartbeat_) heartbeat_.emplace(loop_, launch_.environment(), sinks_.notice);
  // An attempt that was stopped while loading may have left its own request under way.
  if (!heartbeat_->is_preparing() && !std::exchange(heartbeat_was_asked_, true)) heartbeat_->prepare(loaded);
  return !heartbeat_->is_preparing();
}

// Only the job's first start waits for its logs, to refuse a directory that is bad from the beginning.
bool NodeRunner::load_logs(const Start& order, const Callback& loaded) {
  if (run_directory(launch_, order.run_name).empty()) return true;
  if (!logs_were_asked_) {
    const auto paths = log_paths(launch_.output, plan(describe_job(launch_, order), order));
    logs_were_asked_ = true;
    logs_.open(paths, order.earlier_starts == 0 ? loaded : nullptr);
  }
  if (logs_.is_opening()) return false;
  logs_.check_opened();
  return true;
}

bool NodeRunner::load_accelerate_config(const Start& order, const Callback& loaded) {
  if (launch_.options().accelerate_config.empty()) return true;
  if (!accelerate_) {
    const Job job = describe_job(launch_, order);
    RankProcess first = describe_process(plan(job, order).at(0), {launch_.environment()});
    accelerate_.emplace(job, probes_.files(), std::move(first.spec.environment), loaded);
  }
  if (!accelerate_->is_ready()) return false;
  std::ranges::for_each(accelerate_->notices(), sinks_.notice);
  return true;
}

bool NodeRunner::load_modules(const Start& order, const Callback& loaded) {
  if (launch_.options().preload.empty()) return true;
  if (!preloading_) preloading_.emplace(loop_, launch_.options(), loaded, sinks_.notice);
  std::vector<RankProcess> processes;
  for (const auto& rank : plan(describe_job(launch_, order), order)) {
    if (rank.plan.wrapped.empty()) processes.push_back(describe_process(rank, {launch_.environment()}));
  }
  return processes.empty() || preloading_->load(processes);
}

void NodeRunner::start(const Start& order, const Answer& answer) {
  const Job job = describe_job(launch_, order);
  const auto ranks = plan(job, order);
  if (job.options.explain && job.attempt == 0) sinks_.console({STDERR_FILENO, -1, explain_plans(job, ranks)}, [] {});
  if (needs_output(job)) {
    output_ = std::make_unique<RankOutput>(loop_, writer_, launch_, sinks_, RankOutput::Files{logs_, task_streams_},
                                           job.world_size == 1);
    if (requests_) output_->observe_prompts([this](int rank) { requests_->note_prompt(rank); });
  }
  answer_ = answer;
  if (job.options.hang_timeout > 0ms) {
    const auto take_output = [this] { return output_->take_activity() || ranks_.has_reporting_tool(); };
    activity_ = std::make_unique<ActivityWatch>(loop_, *heartbeat_, probes_, job.options, take_output);
  }
  for (const PlannedRank& planned : ranks) {
    if (planned.log_directory.empty()) error_files_.push_back(planned.rank.error_file);
  }
  if (setting_.place.copy_stdin && ranks.size() > 1) input_ = std::make_unique<InputCopier>(loop_);
  for (FoundPort& port : ports_) port.listener.reset();
  earlier_oom_kills_ = count_oom_kills();
  probes_.clear();

  ranks_.start(ranks, {.environment = launch_.environment(),
                       .output = output_.get(),
                       .input = input_.get(),
                       .cgroups = cgroups_.get(),
                       .foreground_group = setting_.owns_terminal ? ::getpgid(::getppid()) : 0,
                       .preloading = preloading_ ? &*preloading_ : nullptr,
                       .requests = requests_ ? &*requests_ : nullptr});
  const Environment& environment = launch_.environment();
  const bool is_in_slurm = slurm::is_in_job(environment);
  probes_.note_started(ranks_.ranks_by_pid(),
                       {.run = order.run_name,
                        .name = is_in_slurm ? slurm::step_name(environment) : order.run_id,
                        .slurm_job = is_in_slurm ? environment.at("SLURM_JOB_ID") : "",
                        .world_size = job.world_size,
                        .host = setting_.host},
                       [answer](JobEvidence node) {
                         answer(Evidence{Evidence::kOfLoneRanks, std::move(node)});
                       });
  if (job.start_rule && order.first_rank == 0) {
    report_connections({*job.start_rule, job.master.port, static_cast<int>(job.nodes.size())}, answer);
  }
}

// Until the rule lets all nodes start.
void NodeRunner::report_connections(ConnectionCount count, const Answer& answer) {
  if (count.rule.nodes_to_start(count.reported) >= count.node_count) return;
  if (const auto connections = count_connections(count.port); connections > count.reported) {
    count.reported = connections;
    answer(Joined{*connections});
  }
  joins_timer_.after(kJoinPollInterval, [this, count, answer] { report_connections(count, answer); });
}

void NodeRunner::report_activity(const Answer& answer) {
  if (activity_) {
    activity_->report(answer);
  } else {
    answer(Activity());
  }
}

void NodeRunner::report_evidence(const AskEvidence& order, const Answer& answer) {
  probes_.ask({.sample = Duration(order.sample_ms)}, [this, answer, question = order.question](JobEvidence node) {
    for (RankEvidence& rank : node.ranks) rank.sign = output_ ? output_->sign(rank.rank) : Sign::kNone;
    Message message{.body = Evidence{question, std::move(node)}};
    // The coordinator would close our link on a message that is too large.
    if (encode_message(message).size() > kMaxMessageSize / 2) message.body = Evidence{question};
    answer(std::move(message.body));
  });
}

// The prompt goes first. Showing it may drain the rank's output, so this must not run inside the reading of that.
void NodeRunner::ask_for_input(int rank) {
  loop_.post([this, rank] {
    if (!output_) return;
    output_->show_prompt(rank);
    answer_(AskInput{rank});
  });
}

void NodeRunner::deliver(const Input& input) {
  if (requests_) requests_->deliver(input);
}

void NodeRunner::reap(const std::function<void(RankExit)>& ended) {
  reap_children([&](pid_t child, int status) {
    if (check_) check_->note_ended(child, status);
    if (accelerate_) accelerate_->note_ended(child, status);
    if (preloading_) preloading_->note_ended(child, status);
    // A profiler may exit with 0 whatever has become of its program.
    const std::set<pid_t> programs = ranks_.programs_under_tool(child);
    const bool may_hide_failure = status == 0 && !programs.empty() && !ranks_.is_stopping();
    if (may_hide_failure && probes_.has_raised(ranks_.ranks_by_pid().at(child), programs)) status = W_EXITCODE(1, 0);
    auto rank = ranks_.note_ended(child, status, output_.get());
    if (!rank) return;
    complete_exit(*rank);
    ended(*std::move(rank));
  });
}

void NodeRunner::complete_exit(RankExit& ended) {
  const int code = exit_code_of_wait_status(ended.wait_status);
  ended.out_of_memory = code == 128 + SIGKILL && count_oom_kills() > earlier_oom_kills_;
  ended.last_words = probes_.note_ended(ended.rank, ended.wait_status);
  if (preloading_ && !ranks_.is_stopping()) preloading_->note_rank_ended(ended.rank);
  if (!output_) return;
  ended.last_words.sign = output_->sign(ended.rank);
  const bool has_raised = !ended.last_words.exception.empty() || !final_traceback(ended.last_errors).empty();
  if (code == 0 || (ranks_.is_stopping() && (!has_raised || code == 128 + SIGINT))) return;
  output_->show_hidden_errors(ended.rank,
                              sign_of(ended.last_words) == Sign::kNone ? kShownErrorLines : kShownErrorLinesOfVictim);
}

void NodeRunner::clear(const Callback& cleared) {
  input_.reset();
  joins_timer_.cancel();
  if (requests_) requests_->clear();
  std::set<pid_t> spared = preloading_ ? preloading_->end_attempt() : std::set<pid_t>();
  if (accelerate_) spared.insert(accelerate_->process());
  leftovers_.kill({.spared = std::move(spared),
                   .rank_inputs = ranks_.inputs(),
                   .output_is_slow = [this] { return output_ && output_->unwritten() > 0; },
                   .killed = [this, cleared] { finish_output(cleared); }});
}

void NodeRunner::finish_output(const Callback& cleared) {
  activity_.reset();
  remove_error_files();
  heartbeat_was_asked_ = logs_were_asked_ = false;
  const auto written = [this, cleared] {
    earlier_loss_ = describe_loss();
    output_.reset();
    cleared();
  };
  if (output_) {
    output_->finish(written);
  } else {
    logs_.finish(written);
  }
}

void NodeRunner::remove_error_files() {
  const auto paths = std::exchange(error_files_, {});
  if (paths.empty() || cleaner_.is_stalled()) return;
  cleaner_.run([paths] {
    for (const std::string& path : paths) ::unlink(path.c_str());
  });
}

std::optional<std::string> NodeRunner::describe_loss() const {
  if (earlier_loss_) return earlier_loss_;
  if (logs_.lost_bytes() > 0) {
    return fmt::format("{} bytes of output on {} were lost with their log", logs_.lost_bytes(), setting_.host);
  }
  if (!output_) return std::nullopt;
  if (output_->unwritten() > 0) return describe_unwritten(output_->unwritten(), "its reader has stalled");
  return output_->describe_loss();
}

void NodeRunner::abandon() {
  ranks_.signal(SIGKILL, true);
  check_.reset();
  preloading_.reset();
  kill_descendants();
  activity_.reset();
  cgroups_.reset();
  const auto deadline = Clock::now() + kTimeToRemoveFiles;
  remove_error_files();
  if (heartbeat_) heartbeat_->remove(deadline);
  cleaner_.wait_until(deadline);
}

}  // namespace dlrun
