#include "dlrun/probe/records.hpp"

namespace dlrun {
namespace {

// These give DLRUN_RECORD types of its own to define, so that the header needs none of its templates.
struct RankFields : RankEvidence {};
struct JobFields : JobEvidence {};

}  // namespace

template <>
struct Converter<Sign> {
  static Json write(Sign sign) { return static_cast<int>(sign); }
  static Sign read(const Json& json) { return static_cast<Sign>(std::clamp(from_json<int>(json), 0, 2)); }
};

DLRUN_RECORD(StackFrame, file, line, function)
DLRUN_RECORD(Collective, operation, elements, type)
DLRUN_RECORD(GroupRecord, name, size, first, stride, queued, finished, age_ms, usual_pause_ms, kinds, calls)
DLRUN_RECORD(ChildProcess, pid, worker, stack, is_stopped, wait_status)
DLRUN_RECORD(Samples, interval_us, stacks, order, in_collective)
DLRUN_RECORD(RankFields, rank, host, pid, is_stopped, in_debugger, has_exited, wait_status, stack, holds_gil,
             calls_wait, exception, sign, has_met, trains_alone, progress, groups, children, samples, script_has_ended)
DLRUN_RECORD(JobFields, run, name, world_size, ranks, silent_hosts)

Json Converter<RankEvidence>::write(const RankEvidence& rank) { return to_json(RankFields{rank}); }
RankEvidence Converter<RankEvidence>::read(const Json& json) { return from_json<RankFields>(json); }
Json Converter<JobEvidence>::write(const JobEvidence& job) { return to_json(JobFields{job}); }
JobEvidence Converter<JobEvidence>::read(const Json& json) { return from_json<JobFields>(json); }

}  // namespace dlrun
