#include "dlrun/probe/node_report.hpp"

#include "dlrun/probe/records.hpp"

namespace dlrun {

DLRUN_RECORD(NodeReport, failed_rank, node)
DLRUN_RECORD(SrunsReply, culprit, line)

std::string encode(const NodeReport& report) { return to_json(report).pack(); }
std::string encode(const SrunsReply& reply) { return to_json(reply).pack(); }
NodeReport decode_node_report(std::string_view record) { return from_json<NodeReport>(Json::unpack(record)); }
SrunsReply decode_sruns_reply(std::string_view record) { return from_json<SrunsReply>(Json::unpack(record)); }

}  // namespace dlrun
