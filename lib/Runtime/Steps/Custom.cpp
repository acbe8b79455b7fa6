// Describes a step's tensors and scalars to the user's function, and calls it.
#include "Failure.h"
#include "Resources.h"
#include "Step.h"

#include <bit>
#include <deque>

namespace tcc::runtime {
namespace {

/// Owns what a tcc_op_call points to.
class Description {
public:
  explicit Description(const Frame &frame) : frame(frame) {}

  const tcc_op_argument *argument(const abi::CustomValue &value) {
    auto &argument = describeTensor(arguments.emplace_back(), value);
    argument.name = value.name;
    argument.kind = static_cast<tcc_op_kind>(value.kind);
    argument.string = value.string;
    if (value.kind == TCC_OP_INT) {
      argument.integer = frame.sizes(value.size) + std::bit_cast<int64_t>(value.bits);
      argument.real = static_cast<double>(argument.integer);
    } else if (value.kind == TCC_OP_FLOAT) {
      argument.real = std::bit_cast<double>(value.bits);
    }
    return &argument;
  }

  const tcc_op_result *result(const abi::CustomValue &value) {
    return &describeTensor(results.emplace_back(), value);
  }

private:
  template <typename T> T &describeTensor(T &tensor, const abi::CustomValue &value) {
    if (value.kind != TCC_OP_TENSOR)
      return tensor;
    std::vector<int64_t> &shape = shapes.emplace_back();
    tensor.elements = 1;
    for (abi::Size size : value.shape)
      tensor.elements *= shape.emplace_back(frame.sizes(size));
    tensor.dtype = static_cast<tcc_dtype>(value.dtype);
    tensor.data = std::bit_cast<void *>(frame.addressOf(value.buffer));
    tensor.sizes = shape.data();
    tensor.rank = value.shape.count;
    return tensor;
  }

  const Frame &frame;
  std::deque<std::vector<int64_t>> shapes;
  std::deque<tcc_op_argument> arguments;
  std::deque<tcc_op_result> results;
};

class CustomStep : public Step {
public:
  explicit CustomStep(const StepSite &site) : record(site.program.customCalls[site.index]) {}

  const char *name() const override { return record.symbol; }
  std::vector<abi::Buffer> buffers() const override {
    std::vector<abi::Buffer> all;
    for (abi::Table<abi::CustomValue> values : {record.arguments, record.results})
      for (abi::CustomValue value : values)
        all.push_back(value.buffer);
    return all;
  }
  /// The user's function may do anything.
  bool canCapture() const override { return false; }

  void load(Resources &resources) override { device.shared = resources.device; }
  void run(const Frame &frame) override {
    Description description(frame);
    std::vector<const tcc_op_argument *> arguments;
    for (abi::CustomValue value : record.arguments)
      arguments.push_back(description.argument(value));
    std::vector<const tcc_op_result *> results;
    for (abi::CustomValue value : record.results)
      results.push_back(description.result(value));

    tcc_op_call described{.arguments = arguments.data(),
                          .argument_count = record.arguments.count,
                          .results = results.data(),
                          .result_count = record.results.count,
                          .stream = frame.stream,
                          .device = &device};
    if (int status = record.function(&described))
      failWith(TCC_DEVICE_ERROR, "the custom op ", record.symbol, " returned ", status);
  }

private:
  abi::CustomCall record;
  tcc_device device;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Custom>(const StepSite &site) {
  return std::make_unique<CustomStep>(site);
}

} // namespace tcc::runtime
