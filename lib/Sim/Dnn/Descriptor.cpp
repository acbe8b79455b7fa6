#include "Dnn/Descriptor.h"

#include <bit>
#include <cstring>

namespace tcc::sim::dnn {
namespace {

using Name = cudnnBackendAttributeName_t;
using ElementType = cudnnBackendAttributeType_t;

struct OperationNames {
  cudnnBackendDescriptorType_t type;
  std::array<Name, 3> tensors;
  Name window, alpha, beta;
};

#define TCC_OPERATION(type, prefix, x, w, y)                                                       \
  OperationNames {                                                                                 \
    CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, {prefix##x, prefix##w, prefix##y},    \
        prefix##CONV_DESC, prefix##ALPHA, prefix##BETA                                             \
  }
/// By the role of the result.
constexpr std::array kOperations = {
    TCC_OPERATION(BACKWARD_DATA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_, DX, W, DY),
    TCC_OPERATION(BACKWARD_FILTER, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_, X, DW, DY),
    TCC_OPERATION(FORWARD, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_, X, W, Y)};
#undef TCC_OPERATION

/// The attributes that can be set, with their types. A float may also be a double.
std::map<Name, ElementType> attributesOf(cudnnBackendDescriptorType_t type) {
  constexpr ElementType kDescriptor = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  for (const OperationNames &names : kOperations)
    if (names.type == type)
      return {{names.tensors[X], kDescriptor}, {names.tensors[W], kDescriptor},
              {names.tensors[Y], kDescriptor}, {names.window, kDescriptor},
              {names.alpha, CUDNN_TYPE_FLOAT}, {names.beta, CUDNN_TYPE_FLOAT}};
  switch (type) {
  case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
    return {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
            {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64}};
  case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR:
    return {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE},
            {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE},
            {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64}};
  case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
    return {{CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE},
            {CUDNN_ATTR_OPERATIONGRAPH_OPS, kDescriptor}};
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    return {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, kDescriptor},
            {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE}};
  case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
  case CUDNN_BACKEND_ENGINE_DESCRIPTOR:
    return {};
  case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
    return {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE},
            {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, kDescriptor}};
  case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
    return {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR},
            {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR}};
  default:
    throw Refusal(kUnsupported, concatenate("the simulator does not know descriptor type ", type));
  }
}

int64_t readElement(ElementType type, const void *elements, int64_t index) {
  auto read = [&]<typename T>(T value) {
    std::memcpy(&value, static_cast<const std::byte *>(elements) + index * sizeof(T), sizeof(T));
    return value;
  };
  if (type == CUDNN_TYPE_FLOAT)
    return std::bit_cast<int64_t>(static_cast<double>(read(float{})));
  bool isEnum = type == CUDNN_TYPE_DATA_TYPE || type == CUDNN_TYPE_CONVOLUTION_MODE ||
                type == CUDNN_TYPE_HEUR_MODE;
  return isEnum ? read(int32_t{}) : read(int64_t{});
}

} // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : type(type) { attributesOf(type); }

Descriptor &Descriptor::at(cudnnBackendDescriptor_t handle) {
  demand(handle != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "a descriptor is null");
  return *static_cast<Descriptor *>(handle);
}

void Descriptor::requireFinalized(cudnnBackendDescriptorType_t expected) const {
  demand(type == expected, kBad, "expected a descriptor of type ", expected, ", not ", type);
  demand(meaning.index() != 0, CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED, "a descriptor of type ", type,
         " is not finalized");
}

void Descriptor::set(Name name, ElementType elementType, int64_t count, const void *elements) {
  demand(meaning.index() == 0, CUDNN_STATUS_NOT_INITIALIZED, "the descriptor is finalized already");
  std::map<Name, ElementType> known = attributesOf(type);
  demand(known.contains(name), kBad, "the simulator knows no attribute ", name,
         " to set in a descriptor of type ", type);
  demand(known[name] == (elementType == CUDNN_TYPE_DOUBLE ? CUDNN_TYPE_FLOAT : elementType),
         CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "attribute ", name, " does not have type ",
         elementType);
  demand(count > 0 && elements, kBad, "attribute ", name, " is given no elements");
  Numbers values;
  for (int64_t index = 0; index < count; ++index) {
    values.push_back(readElement(elementType, elements, index));
    if (elementType == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      const Descriptor &other = at(std::bit_cast<void *>(values.back()));
      other.requireFinalized(other.type);
    }
  }
  attributes[name] = std::move(values);
}

const Numbers &Descriptor::list(Name name) const {
  auto found = attributes.find(name);
  demand(found != attributes.end(), kBad, "attribute ", name, " is not set");
  return found->second;
}

template <typename T> T Descriptor::one(Name name) const {
  const Numbers &values = list(name);
  demand(values.size() == 1, kBad, "attribute ", name, " must have one element");
  if constexpr (std::is_enum_v<T>)
    return static_cast<T>(values.front());
  else
    return std::bit_cast<T>(values.front());
}

template <typename T>
const T &Descriptor::referred(Name name, cudnnBackendDescriptorType_t expected) const {
  return at(one<void *>(name)).as<T>(expected);
}

Convolution Descriptor::interpretOperation(Role result) const {
  const OperationNames &names = kOperations[result];
  Convolution convolution{.result = result,
                          .window =
                              referred<Window>(names.window, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR),
                          .alpha = one<double>(names.alpha),
                          .beta = one<double>(names.beta)};
  for (Role role : {X, W, Y})
    convolution.tensors[role] =
        referred<Tensor>(names.tensors[role], CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  convolution.validate();
  return convolution;
}

Pointers Descriptor::interpretPointers() const {
  const Numbers &ids = list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const Numbers &addresses = list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  demand(ids.size() == addresses.size(), kBad, "each id needs one pointer");
  Pointers pointers{.workspace = one<uint64_t>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)};
  for (size_t index = 0; index < ids.size(); ++index)
    demand(pointers.byId.emplace(ids[index], addresses[index]).second,
           CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES, "the id ", ids[index], " is given twice");
  return pointers;
}

Descriptor::Meaning Descriptor::interpret() const {
  for (Role result : {X, W, Y})
    if (kOperations[result].type == type)
      return interpretOperation(result);
  switch (type) {
  case CUDNN_BACKEND_TENSOR_DESCRIPTOR: {
    Tensor tensor{one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
                  list(CUDNN_ATTR_TENSOR_DIMENSIONS), list(CUDNN_ATTR_TENSOR_STRIDES),
                  one(CUDNN_ATTR_TENSOR_UNIQUE_ID), one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)};
    tensor.validate();
    return tensor;
  }
  case CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR: {
    Window window{one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE),
                  one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE),
                  one(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS),
                  list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                  list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                  list(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS),
                  list(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
    window.validate();
    return window;
  }
  case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: {
    cudnnContext::deviceOf(one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE));
    const Descriptor &operation = at(one<void *>(CUDNN_ATTR_OPERATIONGRAPH_OPS));
    const auto *convolution = std::get_if<Convolution>(&operation.meaning);
    demand(convolution && operation.type != type, kBad, "a graph must hold an operation");
    convolution->checkSupported();
    return *convolution;
  }
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    return rankEngines(referred<Convolution>(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                             CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR),
                       one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE));
  case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: {
    // A real plan may load kernels.
    withDevice(cudnnContext::deviceOf(one<cudnnHandle_t>(CUDNN_ATTR_EXECUTION_PLAN_HANDLE)),
               [](Device &device) { device.checkSafeDuringCapture("building a plan of cuDNN"); });
    const auto &engine = referred<Engine>(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                                          CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    demand(engine.builds, kUnsupported, "this engine cannot be built");
    return engine;
  }
  case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
    return interpretPointers();
  default:
    throw Refusal(kUnsupported, "the simulator's engines come only from a heuristic");
  }
}

void Descriptor::finalize() {
  demand(meaning.index() == 0, kBad, "the descriptor is finalized already");
  meaning = interpret();
}

int64_t Descriptor::get(Name name, ElementType elementType, int64_t capacity,
                        void *elements) const {
  demand(capacity == 0 || (capacity > 0 && elements), kBad, "there is no room for the attribute");
  auto deliver = [&]<typename T>(ElementType expected, std::span<const T> values) {
    demand(elementType == expected, CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "attribute ", name,
           " does not have type ", elementType);
    int64_t count = std::min(capacity, std::ssize(values));
    for (int64_t index = 0; index < count; ++index) {
      if constexpr (std::is_same_v<T, Engine>) {
        // The caller provides descriptors, which come back finalized.
        Descriptor &target = at(static_cast<void **>(elements)[index]);
        demand(target.type == (name == CUDNN_ATTR_ENGINECFG_ENGINE
                                   ? CUDNN_BACKEND_ENGINE_DESCRIPTOR
                                   : CUDNN_BACKEND_ENGINECFG_DESCRIPTOR),
               kBad, "attribute ", name, " does not fit a descriptor of type ", target.type);
        target.meaning = values[index];
      } else {
        static_cast<T *>(elements)[index] = values[index];
      }
    }
    return capacity == 0 ? std::ssize(values) : count;
  };
  switch (name) {
  case CUDNN_ATTR_ENGINEHEUR_RESULTS:
    return deliver(CUDNN_TYPE_BACKEND_DESCRIPTOR,
                   std::span(as<std::vector<Engine>>(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)));
  case CUDNN_ATTR_ENGINECFG_ENGINE:
    return deliver(CUDNN_TYPE_BACKEND_DESCRIPTOR,
                   std::span(&as<Engine>(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR), 1));
  case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
    return deliver(CUDNN_TYPE_NUMERICAL_NOTE,
                   std::span(as<Engine>(CUDNN_BACKEND_ENGINE_DESCRIPTOR).notes));
  case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
    return deliver(
        CUDNN_TYPE_INT64,
        std::span(&as<Engine>(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR).workspaceBytes, 1));
  default:
    throw Refusal(kUnsupported, concatenate("the simulator cannot read attribute ", name));
  }
}

} // namespace tcc::sim::dnn
