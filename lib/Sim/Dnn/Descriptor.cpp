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

/// Attention also has `extras`: its scale, its subgraph, and the ids of that one's input and
/// output.
struct FusedNames {
  cudnnBackendDescriptorType_t type;
  std::vector<Name> tensors, extras;
};

const FusedNames &namesOf(Fused::Routine routine) {
#define TCC_FWD(name) CUDNN_ATTR_OPERATION_SDPA_FWD_##name
#define TCC_BWD(name) CUDNN_ATTR_OPERATION_SDPA_BWD_##name
#define TCC_MOE(name) CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_##name##_DESC
  static const std::array names = {
      FusedNames{
          CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
          {TCC_FWD(QDESC), TCC_FWD(KDESC), TCC_FWD(VDESC), TCC_FWD(ODESC), TCC_FWD(STATSDESC)},
          {TCC_FWD(SCALEDESC), TCC_FWD(SUBGRAPH), TCC_FWD(SUBGRAPH_INPUT_UID),
           TCC_FWD(SUBGRAPH_OUTPUT_UID)}},
      FusedNames{CUDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR,
                 {TCC_BWD(QDESC), TCC_BWD(KDESC), TCC_BWD(VDESC), TCC_BWD(ODESC),
                  TCC_BWD(STATSDESC), TCC_BWD(DODDESC), TCC_BWD(DQDESC), TCC_BWD(DKDESC),
                  TCC_BWD(DVDESC)},
                 {TCC_BWD(SCALEDESC), TCC_BWD(SUBGRAPH), TCC_BWD(SUBGRAPH_INPUT_UID),
                  TCC_BWD(SUBGRAPH_OUTPUT_UID)}},
      FusedNames{CUDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_DESCRIPTOR,
                 {TCC_MOE(TOKEN), TCC_MOE(WEIGHT), TCC_MOE(FIRST_TOKEN_OFFSET), TCC_MOE(OUTPUT)},
                 {}}};
#undef TCC_FWD
#undef TCC_BWD
#undef TCC_MOE
  return names.at(routine);
}

constexpr std::array kFusedRoutines = {Fused::Attention, Fused::AttentionBackward,
                                       Fused::GroupedMatmul};

std::map<Name, ElementType> attributesOf(const FusedNames &names) {
  std::map<Name, ElementType> known;
  if (names.extras.empty())
    known = {{CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MODE, CUDNN_TYPE_MOE_GROUPED_MATMUL_MODE},
             {CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MATH_PREC, CUDNN_TYPE_DATA_TYPE}};
  for (Name tensor : names.tensors)
    known[tensor] = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  for (size_t index = 0; index < names.extras.size(); ++index)
    known[names.extras[index]] = index < 2 ? CUDNN_TYPE_BACKEND_DESCRIPTOR : CUDNN_TYPE_INT64;
  return known;
}

/// The attributes that can be set, with their types. A float may also be a double.
std::map<Name, ElementType> attributesOf(cudnnBackendDescriptorType_t type) {
  constexpr ElementType kDescriptor = CUDNN_TYPE_BACKEND_DESCRIPTOR;
  for (const OperationNames &names : kOperations)
    if (names.type == type)
      return {{names.tensors[X], kDescriptor}, {names.tensors[W], kDescriptor},
              {names.tensors[Y], kDescriptor}, {names.window, kDescriptor},
              {names.alpha, CUDNN_TYPE_FLOAT}, {names.beta, CUDNN_TYPE_FLOAT}};
  for (Fused::Routine routine : kFusedRoutines)
    if (namesOf(routine).type == type)
      return attributesOf(namesOf(routine));
  switch (type) {
  case CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR:
    return {{CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, kDescriptor},
            {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC, kDescriptor},
            {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, kDescriptor},
            {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE, CUDNN_TYPE_POINTWISE_MODE}};
  case CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR:
    return {{CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE},
            {CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64}};
  case CUDNN_BACKEND_TENSOR_DESCRIPTOR:
    return {{CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
            {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64},
            {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN},
            {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN}};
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
    return {{CUDNN_ATTR_ENGINECFG_ENGINE, kDescriptor},
            {CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, kDescriptor}};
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
  if (type == CUDNN_TYPE_BOOLEAN)
    return read(uint8_t{});
  constexpr std::array wide = {CUDNN_TYPE_INT64, CUDNN_TYPE_DOUBLE, CUDNN_TYPE_HANDLE,
                               CUDNN_TYPE_VOID_PTR, CUDNN_TYPE_BACKEND_DESCRIPTOR};
  return std::ranges::count(wide, type) > 0 ? read(int64_t{}) : read(int32_t{});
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

Fused Descriptor::interpretFused(Fused::Routine routine) const {
  const FusedNames &names = namesOf(routine);
  Fused fused{routine};
  for (Name name : names.tensors)
    if (name != CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC || attributes.contains(name))
      fused.tensors.push_back(referred<Tensor>(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
  if (routine == Fused::GroupedMatmul) {
    demand(one(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MODE) ==
                   CUDNN_MOE_GROUPED_MATMUL_MODE_NONE &&
               one(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MATH_PREC) == CUDNN_DATA_FLOAT,
           kUnsupported, "the simulator's grouped matmul takes sorted rows, and sums in f32");
  } else {
    if (attributes.contains(names.extras[0]))
      fused.scale = referred<Tensor>(names.extras[0], CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    if (attributes.contains(names.extras[1])) {
      const CausalMask &mask = fused.mask.emplace(
          referred<CausalMask>(names.extras[1], CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR));
      demand(one(names.extras[2]) == mask.scores.id && one(names.extras[3]) == mask.masked.id, kBad,
             "the ids are not those of the subgraph's input and output");
    }
  }
  fused.validate();
  return fused;
}

Engine Descriptor::interpretConfiguration() const {
  std::vector<Knob> knobs;
  for (int64_t knob : list(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES))
    knobs.push_back(at(std::bit_cast<void *>(knob)).as<Knob>(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR));
  return configure(referred<Engine>(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR),
                   knobs);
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
      return Operation(interpretOperation(result));
  for (Fused::Routine routine : kFusedRoutines)
    if (namesOf(routine).type == type)
      return Operation(interpretFused(routine));
  switch (type) {
  case CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR:
    demand(one(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE) == CUDNN_POINTWISE_CMP_GE,
           kUnsupported, "the simulator's only mask is the causal one");
    return CausalMask{referred<Tensor>(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC,
                                       CUDNN_BACKEND_TENSOR_DESCRIPTOR),
                      referred<Tensor>(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC,
                                       CUDNN_BACKEND_TENSOR_DESCRIPTOR),
                      referred<Tensor>(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC,
                                       CUDNN_BACKEND_TENSOR_DESCRIPTOR)};
  case CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR:
    return Knob{one<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE),
                one(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE)};
  case CUDNN_BACKEND_ENGINECFG_DESCRIPTOR:
    return interpretConfiguration();
  case CUDNN_BACKEND_TENSOR_DESCRIPTOR: {
    Tensor tensor{one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
                  list(CUDNN_ATTR_TENSOR_DIMENSIONS), list(CUDNN_ATTR_TENSOR_STRIDES),
                  one(CUDNN_ATTR_TENSOR_UNIQUE_ID), one(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)};
    for (auto [name, place] : {std::pair(CUDNN_ATTR_TENSOR_IS_BY_VALUE, Tensor::Host),
                               {CUDNN_ATTR_TENSOR_IS_VIRTUAL, Tensor::Virtual}})
      if (attributes.contains(name) && one(name))
        tensor.place = place;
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
    if (operation.type == CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR)
      return operation.meaning;
    const auto *held = std::get_if<Operation>(&operation.meaning);
    demand(held && operation.type != type, kBad, "a graph must hold an operation");
    if (const auto *convolution = std::get_if<Convolution>(held))
      convolution->checkSupported();
    return *held;
  }
  case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
    return rankEngines(referred<Operation>(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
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
      if constexpr (std::is_class_v<T>) {
        // The caller provides descriptors, which come back finalized.
        Descriptor &target = at(static_cast<void **>(elements)[index]);
        demand(target.type == (name == CUDNN_ATTR_ENGINECFG_ENGINE ? CUDNN_BACKEND_ENGINE_DESCRIPTOR
                               : name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES
                                   ? CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR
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
  case CUDNN_ATTR_ENGINECFG_KNOB_CHOICES:
    return deliver(CUDNN_TYPE_BACKEND_DESCRIPTOR,
                   std::span(as<Engine>(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).knobs));
  case CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE:
    return deliver(CUDNN_TYPE_KNOB_TYPE,
                   std::span(&as<Knob>(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR).type, 1));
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
