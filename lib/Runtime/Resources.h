#pragma once

#include "Device.h"
#include "Shortcuts.h"

#include <typeindex>
#include <vector>

namespace tcc::runtime {

class Group;

/// What the steps of one model share.
class Resources {
public:
  Resources(std::shared_ptr<Device> device, std::shared_ptr<Group> group,
            const abi::Program &program, int64_t threads)
      : device(std::move(device)), group(std::move(group)), program(program), threads(threads) {}
  Resources(const Resources &) = delete;
  Resources &operator=(const Resources &) = delete;
  ~Resources() {
    device->cleanUp([&] {
      while (!objects.empty())
        objects.pop_back();
    });
  }

  /// The model's one `T`, such as a library with its handle and its plans. The first step to ask
  /// makes it, as `T(resources)`. It is made and destroyed within a Device::Scope.
  template <typename T> T &shared() {
    for (const auto &[type, object] : objects)
      if (type == typeid(T))
        return *static_cast<T *>(object.get());
    auto made = std::make_shared<T>(*this);
    objects.emplace_back(typeid(T), made);
    return *made;
  }

  const std::shared_ptr<Device> device;
  /// Null unless the program uses ranks.
  const std::shared_ptr<Group> group;
  const abi::Program &program;
  /// As in tcc_options.
  const int64_t threads;
  const Shortcuts shortcuts = Shortcuts::fromEnvironment();

private:
  std::vector<std::pair<std::type_index, std::shared_ptr<void>>> objects;
};

} // namespace tcc::runtime
