#include "io/file_thread.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "dlrun/base/error.hpp"

namespace dlrun {
namespace {

// Closing a file on NFS or FUSE waits for the server, and every child closes what it inherits. So this thread's files
// must not be in the table that fork copies. Linux before 5.9 cannot do that, and shares them.
void keep_only_descriptor(int kept) {
  constexpr unsigned kUnshare = 2;  // CLOSE_RANGE_UNSHARE
  if (::syscall(kCloseRangeCall, kept + 1, ~0U, kUnshare) == 0 && kept > 0) ::syscall(kCloseRangeCall, 0, kept - 1, 0);
}

}  // namespace

struct FileThread::Queue {
  void serve(int finished) {
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    keep_only_descriptor(finished);
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return is_abandoned || !work.empty(); });
      if (is_abandoned) return;
      Callback next = std::move(work.front());
      work.pop_front();
      lock.unlock();
      std::exchange(next, nullptr)();
      lock.lock();
      if (!is_abandoned) ::eventfd_write(finished, 1);
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Callback> work;
  bool is_abandoned = false;
};

FileThread::FileThread(EventLoop& loop, Callback stalled) : loop_(loop), stalled_(std::move(stalled)) {}

FileThread::~FileThread() {
  if (!queue_) return;
  const std::lock_guard lock(queue_->mutex);
  queue_->is_abandoned = true;
  queue_->changed.notify_one();
}

void FileThread::start() {
  FileDescriptor counter(::eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE));
  if (!counter) throw system_failure("make an event descriptor");
  finished_.emplace(loop_, std::move(counter));
  finished_->when_readable([this] { finish_one(); });
  auto queue = std::make_shared<Queue>();
  std::thread([queue, finished = finished_->fd()] { queue->serve(finished); }).detach();
  queue_ = std::move(queue);
}

void FileThread::run(Callback work, Callback done) {
  if (!queue_) start();
  if (!is_busy()) watch_for_stall();
  waiting_.push_back(std::move(done));
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->work.push_back(std::move(work));
  }
  queue_->changed.notify_one();
}

void FileThread::finish_one() {
  eventfd_t one = 0;
  const bool has_finished = ::eventfd_read(finished_->fd(), &one) == 0;
  finished_->when_readable([this] { finish_one(); });
  if (!has_finished) return;
  const Callback done = std::move(waiting_.front());
  waiting_.pop_front();
  is_stalled_ = false;
  if (is_busy()) {
    watch_for_stall();
  } else {
    stall_timer_.cancel();
  }
  if (done) done();
}

void FileThread::watch_for_stall() {
  stall_timer_.after(kFileTimeout, [this] {
    is_stalled_ = true;
    if (const Callback stalled = stalled_) stalled();
  });
}

void FileThread::wait_until(Clock::time_point deadline) {
  eventfd_t one = 0;
  while (is_busy() && !is_stalled_ && wait_until_ready(finished_->fd(), POLLIN, deadline)) {
    if (::eventfd_read(finished_->fd(), &one) == 0) waiting_.pop_front();
  }
}

}  // namespace dlrun
