#include "supervise/etcd/job_keys.hpp"

#include <nlohmann/json.hpp>

#include "dlrun/base/text.hpp"
#include "dlrun/diagnosis/verdict.hpp"

namespace dlrun {
namespace {

using Json = nlohmann::json;

constexpr int kEtcdPort = 2379;
constexpr int kFormatVersion = 1;

std::string to_text(Json json) {
  json["version"] = kFormatVersion;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string encode(const Leader& leader) {
  return to_text({{"addresses", leader.contact.addresses},
                  {"port", leader.contact.port},
                  {"lease_ms", leader.lease_time.count()}});
}

std::string encode(const JobState& state) {
  Json json{{"run_name", state.run_name},           {"coordinator", state.coordinator_host},
            {"starts", state.progress.starts},      {"restarts_used", state.progress.restarts_used},
            {"ranks_may_run", state.ranks_may_run}, {"hosts", state.hosts},
            {"may_run_again", state.may_run_again}};
  if (state.verdict) json.update({{"exit_code", state.verdict->exit_code}, {"report", state.verdict->report}});
  return to_text(std::move(json));
}

std::optional<Leader> decode_leader(const Json& json) {
  Leader leader{{json.at("addresses"), json.at("port"), ""}, Duration(json.at("lease_ms").get<int>())};
  if (leader.contact.addresses.empty() || leader.lease_time < kShortestLease) return std::nullopt;
  return leader;
}

std::optional<JobState> decode_state(const Json& json) {
  JobState state{.run_name = json.at("run_name"),
                 .coordinator_host = json.at("coordinator"),
                 .progress = {json.at("starts"), json.at("restarts_used")},
                 .ranks_may_run = json.at("ranks_may_run"),
                 .hosts = json.at("hosts"),
                 .may_run_again = json.at("may_run_again")};
  if (json.contains("exit_code")) state.verdict = Verdict{json.at("exit_code"), json.at("report")};
  // The run's name becomes that of a directory.
  if (state.run_name.empty() || state.run_name.find_first_of("./") != std::string::npos) return std::nullopt;
  return state;
}

template <typename Value>
std::optional<Value> decode(const Etcd::Entry& entry, std::optional<Value> (*from_json)(const Json&)) {
  if (entry.revision == 0) return std::nullopt;
  std::optional<Value> value;
  try {
    // We write no fraction, and reading a huge one as an integer would be undefined.
    const auto is_no_fraction = [](int /*depth*/, Json::parse_event_t /*event*/, Json& part) {
      return !part.is_number_float();
    };
    const Json json = Json::parse(entry.value, is_no_fraction);
    if (json.at("version") == kFormatVersion) value = from_json(json);
  } catch (const Json::exception&) {
    value.reset();
  }
  if (value) return value;
  throw usage_error("etcd's key {} was not written by this release of dlrun; give another --rdzv-id", quote(entry.key));
}

}  // namespace

JobKeys::JobKeys(const Launch& launch)
    : etcd_(parse_endpoint(launch.query.rdzv_endpoint, kEtcdPort)),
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
  if (!revision) return std::nullopt;
  entry.revision = *revision;
  return entry;
}

bool JobKeys::save(const Etcd::Entry& leader_entry, const JobState& state) const {
  const Etcd::Lease lease = state.verdict ? etcd_.grant(verdict_lifetime_) : 0;
  return etcd_.write_if({leader_entry}, {{state_key_, encode(state), lease}}).has_value();
}

}  // namespace dlrun
