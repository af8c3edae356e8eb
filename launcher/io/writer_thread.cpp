#include "io/writer_thread.hpp"

#include <cerrno>

namespace dlrun {

WriterThread::~WriterThread() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void WriterThread::write(int fd, std::string bytes, Done done) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back({fd, std::move(bytes), std::move(done)});
  }
  if (!thread_.joinable()) thread_ = std::thread([this] { work(); });
  changed_.notify_one();
}

void WriterThread::work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return closing_ || !tasks_.empty(); });
    if (closing_) return;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    const int error = write_all(task.fd, task.bytes) ? 0 : errno;
    ++finished_writes_;
    loop_.post([error, task = std::move(task)]() mutable { task.done(error, std::move(task.bytes)); });
  }
}

}  // namespace dlrun
