#include "supervise/session/lease_thread.hpp"

#include <sys/mman.h>

namespace dlrun {
namespace {

std::shared_ptr<LeaseDeadline> make_shared_deadline() {
  void* memory = ::mmap(nullptr, sizeof(LeaseDeadline), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw system_failure("share memory with the agent");
  return {new (memory) LeaseDeadline(),
          [](LeaseDeadline* lease_deadline) { ::munmap(lease_deadline, sizeof(LeaseDeadline)); }};
}

}  // namespace

LeaseThread::LeaseThread(const JobKeys& job, ElectionResult elected, bool is_elastic)
    : lease_deadline_(make_shared_deadline()), keeper_(job, std::move(elected), is_elastic, *lease_deadline_, *this) {}

void LeaseThread::start() {
  thread_ = std::thread([this] { follow_deadline(); });
}

void LeaseThread::on_event(const JobEvent& event) {
  const std::scoped_lock lock(mutex_);
  keeper_.on_event(event);
  changed_.notify_all();
}

bool LeaseThread::on_stop_signal(int signal) {
  const std::scoped_lock lock(mutex_);
  return keeper_.on_stop_signal(signal);
}

bool LeaseThread::may_start_ranks() const {
  const std::scoped_lock lock(mutex_);
  return keeper_.may_start_ranks();
}

bool LeaseThread::must_step_down() const {
  const std::scoped_lock lock(mutex_);
  return keeper_.must_step_down();
}

bool LeaseThread::agent_lost_leader() const {
  const std::scoped_lock lock(mutex_);
  return keeper_.agent_lost_leader();
}

void LeaseThread::resign() {
  join();
  const std::scoped_lock lock(mutex_);
  keeper_.resign();
  while (const auto deadline = keeper_.deadline()) {
    std::this_thread::sleep_until(*deadline);
    keeper_.on_deadline();
  }
}

const LeaseKeeper& LeaseThread::end(const std::string& host) {
  join();
  if (const auto error = keeper_.stop_error()) {
    resign();
    throw Error(*error);
  }
  keeper_.say_why_ranks_stopped(host);
  return keeper_;
}

void LeaseThread::follow_deadline() {
  const std::scoped_lock lock(mutex_);
  while (!is_joining_) {
    const auto deadline = keeper_.deadline();
    if (!deadline) {
      changed_.wait(mutex_);
    } else if (Clock::now() < *deadline) {
      changed_.wait_until(mutex_, *deadline);
    } else {
      keeper_.on_deadline();
    }
  }
}

void LeaseThread::join() {
  {
    const std::scoped_lock lock(mutex_);
    is_joining_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void LeaseThread::call_unlocked(const std::function<void()>& call) {
  std::exception_ptr error;
  mutex_.unlock();
  try {
    call();
  } catch (...) {
    error = std::current_exception();
  }
  mutex_.lock();
  changed_.notify_all();
  if (error) std::rethrow_exception(error);
}

}  // namespace dlrun
