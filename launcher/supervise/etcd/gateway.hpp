// Sends requests to etcd's JSON gateway: to a member that answers, over a connection that stays open, and with a token
// that it renews. Runs in the main process, and may be used from several threads at once.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "clusters/etcd.hpp"
#include "dlrun/base/json.hpp"
#include "supervise/etcd/http.hpp"
#include "supervise/etcd/tls.hpp"

namespace dlrun {

class EtcdGateway {
 public:
  // The settings' password is the one to use. `prefix` is that of our keys, for messages. Contacts nobody.
  EtcdGateway(std::vector<EtcdEndpoint> endpoints, EtcdSettings settings, std::string prefix);

  std::string name() const { return name_etcd(endpoints_); }

  // Blocks and throws as Etcd's calls do. The request may take effect more than once. `method` is such as "kv/txn".
  Json call(const std::string& method, const Json& request);

 private:
  struct Reply;

  // What one call leaves for the next. A thread takes it for the time of its call, so that no other waits for it.
  struct Session {
    std::size_t member = 0;
    std::unique_ptr<Stream> connection;  // To that member.
    std::optional<std::string> token;    // Empty if etcd asks for none.
    bool nobody_answered = false;
  };

  Session take_session();
  void leave_session(Session session);
  Reply ask_any_member(Session& session, const std::string& method, const Json& request);
  Reply ask_as_user(Session& session, const std::string& method, const Json& request, Clock::time_point deadline);
  Reply ask(Session& session, const std::string& method, const Json& request, Clock::time_point deadline);
  HttpAnswer post(Session& session, const HttpPost& request, Clock::time_point deadline);
  std::string describe_refusal(const Reply& reply) const;

  const std::vector<EtcdEndpoint> endpoints_;
  const EtcdSettings settings_;
  const std::string prefix_;
  std::optional<TlsClient> tls_;
  std::mutex mutex_;  // For the next.
  Session session_;
};

}  // namespace dlrun
