// Connections over TLS, through the host's own OpenSSL. It is loaded only when a TlsClient is made, so other runs do
// not pay for it or need it. Used in the main process.
#pragma once

#include <memory>
#include <mutex>

#include "clusters/etcd.hpp"
#include "supervise/etcd/stream.hpp"

struct ssl_ctx_st;

namespace dlrun {

// It may be used from several threads at once.
class TlsClient {
 public:
  // Throws an Error if OpenSSL is missing, or if one of the settings' files cannot be used.
  explicit TlsClient(EtcdSettings settings);

  // Checks the server's certificate and name. Throws StreamError.
  std::unique_ptr<Stream> connect(const Endpoint& server, Clock::time_point deadline);

  // Reads the files again, since a job may outlast its certificates. False if they cannot be used.
  bool reload();

 private:
  std::shared_ptr<ssl_ctx_st> context();

  EtcdSettings settings_;
  std::mutex mutex_;  // For the next.
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace dlrun
