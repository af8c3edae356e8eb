#include "supervise/preload/preloading.hpp"

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/program/python_command.hpp"
#include "supervise/preload/shared_start.hpp"

namespace dlrun {
namespace {

std::optional<std::string> find_early_obstacle(const std::vector<RankProcess>& ranks) {
  for (const RankProcess& rank : ranks) {
    if (rank.spec.argv != ranks[0].spec.argv) return "the ranks have different command lines";
    if (rank.placement.cpus == ranks[0].placement.cpus) continue;
    if (auto binding = find_thread_binding(rank.spec.environment)) return binding;
  }
  return std::nullopt;
}

}  // namespace

Preloading::Preloading(EventLoop& loop, const Options& options, Callback loaded, Notify notify)
    : loop_(loop), options_(options), notify_(std::move(notify)), importer_(loop, options, std::move(loaded)) {}

bool Preloading::load(const std::vector<RankProcess>& ranks) {
  const std::vector<std::string>& argv = ranks.at(0).spec.argv;
  own_variables_ = find_own_variables(ranks);
  if (!wrapped_ && !names_python(argv.at(0))) {
    wrapped_.emplace(loop_, options_,
                     WrappedRanks::Notices{[this](const std::string& reason) { say_turned_off(reason); },
                                           [this](const ImportProcess& importer) { say_left_out(importer); }});
  }
  if (!forks_ranks()) return true;
  if (importer_.is_importing()) return false;
  if (!importer_.missing_module().empty()) {
    throw usage_error("{} names {}, but {} on {} has no such module", options_.flag("preload"),
                      quote(importer_.missing_module()), printable(argv[0]), local_host_name());
  }
  check_interpreter(argv, options_);
  if (const auto obstacle = importer_.obstacle() ? importer_.obstacle() : find_early_obstacle(ranks)) {
    is_off_ = true;
    importer_.end();
    say_turned_off(*obstacle);
    return true;
  }
  Import wanted = import_for(ranks[0], own_variables_);
  if (!importer_.suits(wanted)) {
    importer_.start(std::move(wanted));
    return false;
  }
  say_left_out(importer_);
  return true;
}

void Preloading::say_turned_off(const std::string& reason) const {
  notify_(
      fmt::format("{} is off: {}; starting the ranks the ordinary way", options_.flag("preload"), printable(reason)));
}

void Preloading::say_left_out(const ImportProcess& importer) const {
  if (importer.left_out().empty()) return;
  notify_(fmt::format("{}=auto leaves to each rank {}", options_.flag("preload"), printable(importer.left_out())));
}

void Preloading::expect_python(int rank, RankProcess& process) {
  if (wrapped_) wrapped_->expect(rank, process, own_variables_);
}

std::map<pid_t, pid_t> Preloading::forked_for() const {
  return wrapped_ ? wrapped_->forked_for() : std::map<pid_t, pid_t>();
}

void Preloading::note_ended(pid_t child, int wait_status) {
  importer_.note_ended(child, wait_status);
  if (wrapped_) wrapped_->note_ended(child, wait_status);
}

void Preloading::note_rank_ended(int rank) {
  if (wrapped_) wrapped_->note_rank_ended(rank);
}

std::set<pid_t> Preloading::end_attempt() { return wrapped_ ? wrapped_->end_attempt() : std::set{importer_.pid()}; }

}  // namespace dlrun
