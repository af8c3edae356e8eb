#include "io/event_loop.hpp"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>

namespace dlrun {

struct EventLoop::Impl {
  asio::io_context context{1};
};

EventLoop::EventLoop() : impl_(std::make_unique<Impl>()) {}
EventLoop::~EventLoop() = default;

void EventLoop::run() {
  const auto keep_running = asio::make_work_guard(impl_->context);
  impl_->context.run();
  impl_->context.restart();
}

void EventLoop::stop() { impl_->context.stop(); }
void EventLoop::post(Callback callback) { asio::post(impl_->context, std::move(callback)); }

struct Watch::Impl : std::enable_shared_from_this<Impl> {
  Impl(asio::io_context& context, int fd) : descriptor(context, fd) { descriptor.non_blocking(true); }

  // An error counts as readiness: the read or write that follows will name it.
  void wait(asio::posix::descriptor_base::wait_type event, Callback callback) {
    descriptor.async_wait(event, [alive = weak_from_this(), callback = std::move(callback)](const asio::error_code&) {
      if (!alive.expired()) callback();
    });
  }

  asio::posix::stream_descriptor descriptor;
};

Watch::Watch(EventLoop& loop, FileDescriptor descriptor)
    : impl_(std::make_shared<Impl>(loop.impl_->context, descriptor.release())) {}
Watch::~Watch() = default;

int Watch::fd() const { return impl_->descriptor.native_handle(); }
FileDescriptor Watch::release() { return FileDescriptor(impl_->descriptor.release()); }
void Watch::when_readable(Callback callback) {
  impl_->wait(asio::posix::descriptor_base::wait_read, std::move(callback));
}
void Watch::when_writable(Callback callback) {
  impl_->wait(asio::posix::descriptor_base::wait_write, std::move(callback));
}

struct Timer::Impl {
  explicit Impl(asio::io_context& context) : timer(context) {}

  asio::steady_timer timer;
  unsigned generation = 0;  // Asio cannot cancel a wait that has already come due.
};

Timer::Timer(EventLoop& loop) : impl_(std::make_shared<Impl>(loop.impl_->context)) {}
Timer::~Timer() = default;

void Timer::at(Clock::time_point time, Callback callback) {
  impl_->timer.expires_at(time);
  impl_->timer.async_wait([weak = std::weak_ptr(impl_), generation = ++impl_->generation,
                           callback = std::move(callback)](const asio::error_code&) {
    const auto impl = weak.lock();
    if (impl && impl->generation == generation) callback();
  });
}

void Timer::cancel() {
  ++impl_->generation;
  impl_->timer.cancel();
}

}  // namespace dlrun
