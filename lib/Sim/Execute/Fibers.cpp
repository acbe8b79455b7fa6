#include "Execute/Fibers.h"

#include <sys/mman.h>
#include <unistd.h>

namespace tcc::sim {
namespace {

/// Translated code keeps most PTX registers on the stack. Untouched pages cost nothing.
constexpr size_t kStackBytes = 1 << 20;

/// Boost's own, linked statically, needs static TLS, for which dlopen may find no room.
struct GuardedStack {
  static boost::context::stack_context allocate() {
    void *start = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (start == MAP_FAILED)
      throw std::bad_alloc();
    mprotect(start, getpagesize(), PROT_NONE);
    return {.size = kStackBytes, .sp = static_cast<char *>(start) + kStackBytes};
  }

  static void deallocate(boost::context::stack_context &stack) noexcept {
    munmap(static_cast<char *>(stack.sp) - stack.size, stack.size);
  }
};

} // namespace

Fiber::Fiber()
    : context(std::allocator_arg, GuardedStack(),
              [this](boost::context::fiber &&caller) -> boost::context::fiber {
                scheduler = std::move(caller);
                for (;;) {
                  try {
                    entry(thread);
                  } catch (const std::exception &) {
                    failure = std::current_exception();
                  }
                  thread = nullptr;
                  suspend();
                }
              }) {}

std::unique_ptr<Fiber> FiberPool::take() {
  if (idle.empty())
    return std::make_unique<Fiber>();
  std::unique_ptr<Fiber> fiber = std::move(idle.back());
  idle.pop_back();
  return fiber;
}

} // namespace tcc::sim
