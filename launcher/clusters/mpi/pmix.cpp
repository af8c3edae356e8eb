// PMIx, as Open MPI's daemons serve it. The library is loaded in a child, so that neither its threads nor its memory
// stay with us.
#include "clusters/broadcast.hpp"

#if __has_include(<pmix.h>)

#include <dlfcn.h>
#include <pmix.h>

#include "dlrun/base/error.hpp"
#include "dlrun/base/unprivileged_child.hpp"

namespace dlrun::clusters {
namespace {

constexpr const char* kLineKey = "dlrun.invitation";

template <typename Function>
Function* find_function(void* library, const char* name) {
  void* const address = ::dlsym(library, name);
  if (address == nullptr) throw failure("the PMIx library lacks {}", name);
  return reinterpret_cast<Function*>(address);
}

struct Session {
  void* library = nullptr;
  pmix_proc_t self{};

  template <typename Function, typename... Args>
  void call(const char* name, Args... args) const {
    const pmix_status_t status = find_function<Function>(library, name)(args...);
    if (status != PMIX_SUCCESS) throw failure("{} failed with status {}", name, status);
  }

  // The child exits soon, so the value is never freed.
  const pmix_value_t& get(pmix_rank_t owner, const char* key, pmix_data_type_t type) const {
    pmix_proc_t process = self;
    process.rank = owner;
    pmix_value_t* value = nullptr;
    call<decltype(PMIx_Get)>("PMIx_Get", &process, key, nullptr, 0U, &value);
    if (value == nullptr || value->type != type) throw failure("PMIx has no fit value for {}", key);
    return *value;
  }
};

// `work` must return some text.
std::optional<std::string> in_session(Duration timeout, const std::function<std::string(const Session&)>& work) {
  const auto connect_and_work = [&]() -> std::string {
    Session session{.library = ::dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL)};
    if (session.library == nullptr) return "";
    if (find_function<decltype(PMIx_Init)>(session.library, "PMIx_Init")(&session.self, nullptr, 0) != PMIX_SUCCESS) {
      return "";
    }
    std::string result = work(session);
    session.call<decltype(PMIx_Finalize)>("PMIx_Finalize", nullptr, 0U);
    return result;
  };
  try {
    const std::string result =
        run_unprivileged("the exchange through PMIx", {std::nullopt, timeout, 1 << 16}, connect_and_work);
    return result.empty() ? std::nullopt : std::optional(result);
  } catch (const Error& error) {
    throw failure("{} on {}; check that each process of mpirun runs dlrun and finds libpmix.so.2, or {}", error.what(),
                  local_host_name(), kGiveEndpoint);
  }
}

}  // namespace

// Each host has one first process. PMIX_NUM_NODES would count more than the hosts that the job runs on.
std::optional<int> count_hosts_through_pmix() {
  const auto count = in_session(std::chrono::minutes(1), [](const Session& session) {
    const std::uint32_t size = session.get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32).data.uint32;
    int hosts = 0;
    for (pmix_rank_t rank = 0; rank < size; ++rank) {
      if (session.get(rank, PMIX_LOCAL_RANK, PMIX_UINT16).data.uint16 == 0) ++hosts;
    }
    return std::to_string(hosts);
  });
  return count ? std::optional(std::stoi(*count)) : std::nullopt;
}

std::optional<std::string> broadcast_through_pmix(const std::optional<std::string>& line, Duration timeout) {
  return in_session(timeout, [&](const Session& session) -> std::string {
    if (line) {
      std::string text = *line;
      pmix_value_t value{.type = PMIX_STRING, .data = {.string = text.data()}};
      session.call<decltype(PMIx_Put)>("PMIx_Put", PMIX_GLOBAL, kLineKey, &value);
    }
    session.call<decltype(PMIx_Commit)>("PMIx_Commit");
    const pmix_info_t collect{.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data = {.flag = true}}};
    session.call<decltype(PMIx_Fence)>("PMIx_Fence", nullptr, 0U, &collect, 1U);
    return line ? *line : session.get(0, kLineKey, PMIX_STRING).data.string;
  });
}

}  // namespace dlrun::clusters

#else

namespace dlrun::clusters {

std::optional<int> count_hosts_through_pmix() { return std::nullopt; }

std::optional<std::string> broadcast_through_pmix(const std::optional<std::string>& /*line*/, Duration /*timeout*/) {
  return std::nullopt;
}

}  // namespace dlrun::clusters

#endif
