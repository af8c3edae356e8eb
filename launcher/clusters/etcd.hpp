// How a user says where etcd is and how to log in to it.
#pragma once

#include <string>
#include <vector>

#include "dlrun/base/network.hpp"

namespace dlrun {

// From --rdzv-conf. Whatever was not given is empty.
struct EtcdSettings {
  std::string protocol;  // "http" or "https"
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  std::string user;
  std::string password;
  std::string password_file;
};

struct EtcdEndpoint {
  Endpoint address;
  bool uses_tls = false;
};

// Reads "[SCHEME://]HOST[:PORT],...". An endpoint with no scheme uses TLS if the settings or another endpoint ask for
// it. Throws a usage error, also where the endpoints and the settings contradict each other.
std::vector<EtcdEndpoint> parse_etcd_endpoints(const std::string& text, const EtcdSettings& settings);

// "etcd at HOST:PORT,HOST:PORT"
std::string name_etcd(const std::vector<EtcdEndpoint>& endpoints);

}  // namespace dlrun
