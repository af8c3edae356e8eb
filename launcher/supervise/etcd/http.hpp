// One HTTP request and its answer, over any Stream. Used in the main process.
#pragma once

#include <string>

#include "supervise/etcd/stream.hpp"

namespace dlrun {

struct HttpPost {
  std::string host;
  std::string path;
  std::string authorization;  // May be empty.
  std::string body;
};

struct HttpAnswer {
  int status = 0;
  std::string body;
  bool keeps_connection = false;
};

// Throws StreamError.
HttpAnswer http_post(Stream& stream, const HttpPost& post, Clock::time_point deadline);

}  // namespace dlrun
