#include "supervise/etcd/job_keys.hpp"

#include "dlrun/base/record.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {
namespace {

constexpr int kFormatVersion = 1;

using Texts = std::vector<std::string>;

std::string to_text(Json json) {
  json.set("version", kFormatVersion);
  return json.dump();
}

std::string encode(const Leader& leader) {
  return to_text(Json::Object{{"addresses", to_json(leader.contact.addresses)},
                              {"port", leader.contact.port},
                              {"lease_ms", leader.lease_time.count()}});
}

std::string encode(const JobState& state) {
  Json::Object json{
      {"run_name", state.run_name},           {"coordinator", state.coordinator_host},
      {"starts", state.progress.starts},      {"restarts_used", state.progress.restarts_used},
      {"ranks_may_run", state.ranks_may_run}, {"hosts", Json::Array(state.hosts.begin(), state.hosts.end())},
      {"may_run_again", state.may_run_again}};
  if (state.verdict) {
    json.emplace_back("exit_code", state.verdict->exit_code);
    json.emplace_back("report", to_json(state.verdict->report));
  }
  return to_text(std::move(json));
}

std::optional<Leader> decode_leader(const Json& json) {
  Leader leader{{from_json<Texts>(json["addresses"]), from_json<int>(json["port"]), ""},
                Duration(from_json<int>(json["lease_ms"]))};
  if (leader.contact.addresses.empty() || leader.lease_time < kShortestLease) return std::nullopt;
  return leader;
}

std::optional<JobState> decode_state(const Json& json) {
  const auto hosts = from_json<Texts>(json["hosts"]);
  JobState state{.run_name = json["run_name"].as<std::string>(),
                 .coordinator_host = json["coordinator"].as<std::string>(),
                 .progress = {from_json<int>(json["starts"]), from_json<int>(json["restarts_used"])},
                 .ranks_may_run = json["ranks_may_run"].as<bool>(),
                 .hosts = {hosts.begin(), hosts.end()},
                 .may_run_again = json["may_run_again"].as<bool>()};
  if (json.contains("exit_code"))
    state.verdict = Verdict{from_json<int>(json["exit_code"]), from_json<Texts>(json["report"])};
  // The run's name becomes that of a directory.
  if (state.run_name.empty() || state.run_name.find_first_of("./") != std::string::npos) return std::nullopt;
  return state;
}

template <typename Value>
std::optional<Value> decode(const Etcd::Entry& entry, std::optional<Value> (*read)(const Json&)) {
  if (entry.revision == 0) return std::nullopt;
  std::optional<Value> value;
  try {
    const Json json = Json::parse(entry.value);
    if (from_json<int>(json["version"]) == kFormatVersion) value = read(json);
  } catch (const Error&) {
    value.reset();
  }
  if (value) return value;
  throw usage_error("etcd's key {} was not written by this release of dlrun; give another --rdzv-id", quote(entry.key));
}

}  // namespace

JobKeys::JobKeys(const Launch& launch, const Etcd& etcd)
    : etcd_(etcd),
      leader_key_(fmt::format("{}/{}/coordinator", launch.etcd_prefix, launch.query.rdzv_id)),
      state_key_(fmt::format("{}/{}/job", launch.etcd_prefix, launch.query.rdzv_id)),
      verdict_lifetime_(std::max(launch.join_timeout, launch.lease_time)) {}

JobKeys::Snapshot JobKeys::read() const {
  const auto entries = etcd_.read({leader_key_, state_key_});
  return {entries[0], entries[1], decode(entries[0], decode_leader), decode(entries[1], decode_state)};
}

std::optional<Etcd::Entry> JobKeys::claim(const Snapshot& seen, const Leader& leader, const JobState& state) const {
  Etcd::Entry entry{leader_key_, encode(leader), etcd_.grant(leader.lease_time)};
  const auto revision = etcd_.write_if({seen.leader_entry, seen.state_entry}, {entry, {state_key_, encode(state)}});
  if (revision) {
    entry.revision = *revision;
    return entry;
  }
  // We may have lost only to our own write, if a member of etcd took it and then died.
  const Etcd::Entry winner = etcd_.read({leader_key_})[0];
  return winner.revision != 0 && winner.lease == entry.lease ? std::optional(winner) : std::nullopt;
}

bool JobKeys::save(const Etcd::Entry& leader_entry, const JobState& state) const {
  const Etcd::Lease lease = state.verdict ? etcd_.grant(verdict_lifetime_) : 0;
  // A write that timed out may still take effect. Each depends on the state before it, so it cannot undo a later one.
  for (int tries = 0; tries < 3; ++tries) {
    const auto seen = etcd_.read({leader_key_, state_key_});
    if (seen[0].revision != leader_entry.revision) return false;
    if (etcd_.write_if(seen, {{state_key_, encode(state), lease}})) return true;
  }
  throw EtcdUnavailable(etcd_.name() + " (the job's key keeps changing)");
}

}  // namespace dlrun
