#pragma once

#include "Dnn/Engines.h"

#include <variant>

/// What a cudnnHandle_t points to.
struct cudnnContext {
  /// The handle's device, which must be current.
  static tcc::sim::Device &deviceOf(const cudnnContext *handle);

  int device;
  CUstream stream = nullptr;
};

namespace tcc::sim::dnn {

/// A descriptor of the graph API. It collects attributes until it is finalized, and from then on
/// can only be read or used.
class Descriptor {
public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);
  static Descriptor &at(cudnnBackendDescriptor_t handle);

  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t elementType, int64_t count,
           const void *elements);
  void finalize();
  /// Writes at most `capacity` elements. Returns how many it wrote, or for a capacity of 0 has.
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t elementType,
              int64_t capacity, void *elements) const;

  /// What a finalized descriptor of the `expected` type stands for.
  template <typename T> const T &as(cudnnBackendDescriptorType_t expected) const {
    requireFinalized(expected);
    return std::get<T>(meaning);
  }

  std::weak_ptr<void> lifetime() const { return life; }

private:
  using Meaning = std::variant<std::monostate, Tensor, Window, CausalMask, Operation,
                               std::vector<Engine>, Engine, Knob, Pointers>;

  void requireFinalized(cudnnBackendDescriptorType_t expected) const;
  Meaning interpret() const;
  Convolution interpretOperation(Role result) const;
  Fused interpretFused(Fused::Routine routine) const;
  Engine interpretConfiguration() const;
  Pointers interpretPointers() const;
  const Numbers &list(cudnnBackendAttributeName_t name) const;
  template <typename T = int64_t> T one(cudnnBackendAttributeName_t name) const;
  template <typename T>
  const T &referred(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t expected) const;

  cudnnBackendDescriptorType_t type;
  /// Each element in 64 bits, with a float as a double.
  std::map<cudnnBackendAttributeName_t, Numbers> attributes;
  Meaning meaning;
  std::shared_ptr<void> life = std::make_shared<char>();
};

} // namespace tcc::sim::dnn
