#include "spank/node/report_to_srun.hpp"

#include <sys/socket.h>

#include <csignal>

#include "dlrun/base/error.hpp"
#include "dlrun/base/network.hpp"
#include "dlrun/base/text.hpp"
#include "dlrun/base/unprivileged_child.hpp"
#include "dlrun/probe/node_evidence.hpp"
#include "dlrun/probe/node_report.hpp"
#include "spank/node/error_file.hpp"

namespace dlrun::spank {
namespace {

constexpr Duration kConnectTimeout = std::chrono::seconds(1);

}  // namespace

bool report_to_srun(const NodeState& node, const TaskRecord& ended) {
  (void)std::signal(SIGPIPE, SIG_IGN);
  const std::string path = fmt::format("/proc/self/fd/{}", kKeptDescriptor);
  const Journal before(path);
  for (const TaskRecord& task : node.tasks) {
    const auto noted = before.ranks().find(task.rank);
    const bool is_new = task.has_ended && noted != before.ranks().end() && !noted->second.wait_status;
    if (is_new) note_exit(kKeptDescriptor, task.rank, task.wait_status);
  }
  Journal journal(path);
  // A copy, since the journal is given away below.
  const std::string contact = journal.ranks().at(ended.rank).start.srun;
  const auto words = split_words(contact);
  NodeReport report;
  if (ended.wait_status != 0) report.failed_rank = ended.rank;
  report.node = report.failed_rank ? collect_evidence(std::move(journal), {}) : read_exits(journal);

  const FileDescriptor srun =
      connect_to(std::string(words.at(0)), parse_number(words.at(1)).value_or(0), Clock::now() + kConnectTimeout);
  if (!srun || !write_all(srun.get(), std::string(words.at(2)) + encode(report))) return false;
  ::shutdown(srun.get(), SHUT_WR);
  if (!report.failed_rank) return true;
  const SrunsReply reply = decode_sruns_reply(read_to_end(srun.get(), 1 << 20).value_or(""));
  for (const TaskRecord& task : node.tasks) {
    if (task.rank == reply.culprit && task.has_error_file)
      append_to_error_file(task, fmt::format("dlrun: {}\n", reply.line));
  }
  return true;
}

}  // namespace dlrun::spank
