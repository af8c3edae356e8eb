// Ways to get one line from process 0 of a starter to all its other processes: see Rendezvous::broadcast.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "clusters/cluster.hpp"

namespace dlrun::clusters {

// The remedy wherever a broadcast fails.
inline constexpr std::string_view kGiveEndpoint = "give --rdzv-endpoint=HOST:PORT, where HOST runs process 0";

// A connection to MPICH's Hydra, in the PMI-1 protocol. Hydra kills the job if it closes before finalize().
class Pmi {
 public:
  explicit Pmi(const Environment& environment);

  int rank() const { return rank_; }
  int size() const { return size_; }
  int count_hosts() const;
  std::string broadcast(const std::optional<std::string>& line, Duration timeout) const;
  void finalize() const;

 private:
  using Fields = Environment;

  Fields read_reply(Duration timeout) const;
  Fields ask(const std::string& request, Duration timeout) const;
  std::string get(const std::string& key) const;

  FileDescriptor dialled_;
  int socket_ = -1;
  int rank_ = 0;
  int size_ = 0;
  std::string store_;
};

// From a value such as "(vector,(0,2,4),(2,1,3))". Nothing if it is malformed.
std::optional<int> count_hosts_in_mapping(std::string_view mapping, int process_count);

// These give nothing if there is no PMIx library, or if it cannot reach the starter.
std::optional<int> count_hosts_through_pmix();
std::optional<std::string> broadcast_through_pmix(const std::optional<std::string>& line, Duration timeout);

// Through a file that only this user can read. Whoever gave the line removes it later.
std::string broadcast_through_file(const std::string& path, const std::optional<std::string>& line, Duration timeout);

// Through the store of torchrun's agent.
void use_torch_store(Rendezvous& rendezvous, const Endpoint& store);

}  // namespace dlrun::clusters
