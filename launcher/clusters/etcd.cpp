// The same command on each node, and an etcd through which they elect their coordinator.
#include "clusters/etcd.hpp"

#include "clusters/detectors.hpp"
#include "dlrun/base/error.hpp"
#include "dlrun/base/text.hpp"

namespace dlrun {
namespace {

constexpr int kEtcdPort = 2379;

// Takes it off the endpoint. Empty if it leaves the protocol open, as Paddle's etcd:// does.
std::string take_scheme(std::string_view& endpoint) {
  const auto end = endpoint.find("://");
  if (end == std::string_view::npos) return "";
  const std::string scheme = lower_case(endpoint.substr(0, end));
  if (scheme != "http" && scheme != "https" && scheme != "etcd") {
    throw usage_error("{} is not an address of etcd; give HOST[:PORT], with http://, https:// or no scheme",
                      quote(endpoint));
  }
  endpoint.remove_prefix(end + 3);
  return scheme == "etcd" ? "" : scheme;
}

}  // namespace

std::vector<EtcdEndpoint> parse_etcd_endpoints(const std::string& text, const EtcdSettings& settings) {
  if (text.find('@') != std::string::npos) {  // The message must not repeat a password.
    throw usage_error("etcd's address takes no user or password; give --rdzv-conf user=NAME,password_file=FILE");
  }
  const bool has_files = !settings.ca_file.empty() || !settings.certificate_file.empty();
  const bool asks_for_tls = settings.protocol.empty()
                                ? has_files || lower_case(text).find("https://") != std::string::npos
                                : settings.protocol == "https";
  std::vector<EtcdEndpoint> endpoints;
  bool any_uses_tls = false;
  for (std::string_view endpoint : split(text, ',')) {
    endpoint = trim(endpoint);
    if (endpoint.empty()) continue;
    const std::string scheme = take_scheme(endpoint);
    if (!scheme.empty() && !settings.protocol.empty() && scheme != settings.protocol) {
      throw usage_error("{}://{} and --rdzv-conf protocol={} disagree; give only one of them", scheme,
                        printable(endpoint), settings.protocol);
    }
    if (endpoint.ends_with('/')) endpoint.remove_suffix(1);
    endpoints.push_back({parse_endpoint(endpoint, kEtcdPort), scheme.empty() ? asks_for_tls : scheme == "https"});
    any_uses_tls |= endpoints.back().uses_tls;
  }
  if (endpoints.empty()) {
    throw usage_error("--rdzv-backend=etcd needs etcd's address; give --rdzv-endpoint=HOST[:PORT]");
  }
  if (has_files && !any_uses_tls) {
    throw usage_error("--rdzv-conf names a certificate, which http does not use; write https, or leave it out");
  }
  return endpoints;
}

std::string name_etcd(const std::vector<EtcdEndpoint>& endpoints) {
  std::vector<std::string> names;
  names.reserve(endpoints.size());
  for (const auto& [address, uses_tls] : endpoints) names.push_back(format_endpoint(address.host, address.port));
  return "etcd at " + join(names, ",");
}

namespace clusters {

std::optional<Cluster> detect_etcd(const ClusterQuery& query) {
  if (query.rdzv_backend != "etcd") return std::nullopt;
  const auto endpoints = parse_etcd_endpoints(query.rdzv_endpoint, query.etcd);
  if (query.rdzv_id.empty()) {
    throw usage_error("jobs that share an etcd are told apart by name; give all nodes of this one the same --rdzv-id");
  }
  const NodeRange nodes = query.nnodes.value_or(NodeRange());
  check_node_rank(query, nodes);
  return Cluster{.description = "started node by node, meeting through " + name_etcd(endpoints),
                 .job_id = query.rdzv_id,
                 .nodes = nodes,
                 .start = Rendezvous{.place = {.index = query.node_rank}}};
}

}  // namespace clusters
}  // namespace dlrun
