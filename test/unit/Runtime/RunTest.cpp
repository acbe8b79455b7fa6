#include "tcc/Run/Run.h"
#include "Harness.h"

#include <catch2/catch.hpp>

using namespace tcc;
using namespace tcc::test;
using Catch::Contains;

namespace {

struct SampleRun {
  void run(std::vector<TensorToWrite> inputs) {
    options.inputs = folder.save("in", std::move(inputs));
    runLibrary(options, notes);
  }
  template <typename T = float> std::vector<T> result(const std::string &name) const {
    return valuesOf<T>(SafetensorsFile(options.outputs).tensors().at(name).view.storage);
  }

  Folder folder;
  RunOptions options{.library = TCC_SAMPLE_LIBRARY,
                     .weights = {folder.save("weights", sampleWeights())},
                     .outputs = folder.path / "out",
                     .backend = TCC_BACKEND_SIM};
  std::ostringstream notes;
  TensorToWrite x = tensor("x", {1, 3}, {1, 2, 3});
  TensorToWrite ids = tensor<int64_t>("ids", {1}, {2}, DType::I64);
};

struct TrainingRun : SampleRun {
  TrainingRun() {
    options.library = TCC_TRAINING_LIBRARY;
    options.weights = {folder.save("weights", trainingWeights())};
  }
  void train(int64_t id = 3) {
    run({tensor("x", {1, 2}, {1, 2}), tensor<int64_t>("ids", {1}, {id}, DType::I64),
         tensor<int64_t>("ticks", {}, {0}, DType::I64)});
  }
};

} // namespace

TEST_CASE_METHOD(SampleRun, "a run writes outputs, changed state and gradients under every name") {
  options.steps = 3;
  run({x, ids, tensor("grad.output.0", {1, 2}, {1, 0})});
  CHECK(SafetensorsFile(options.outputs).tensors().size() == 6);
  CHECK(result("output.0") == Floats{24, 52});
  CHECK(result("output.1") == Floats{7});
  CHECK(result<int64_t>("state.calls")[0] == 103);
  CHECK(result("grad.input.x") == Floats{1, 2, 3});
  CHECK(result("grad.state.weight") == Floats{1, 2, 3, 0, 0, 0});
  CHECK(result("grad.state.head") == result("grad.state.weight"));
  CHECK(notes.str().empty());
}

TEST_CASE_METHOD(SampleRun,
                 "an absent output gradient is refused, and a needless one is mentioned") {
  CHECK_THROWS_WITH(run({x, ids, tensor("grad.output.1", {1}, {1})}),
                    Contains("every gradient would be zero; add 'grad.output.0'"));
  CHECK_THAT(notes.str(), Contains("'grad.output.1' is ignored"));
}

TEST_CASE_METHOD(SampleRun, "a run that picks its own device says which") {
  options.backend = TCC_BACKEND_AUTO;
  options.outputs.clear();
  run({x, ids});
  CHECK_THAT(notes.str(), Contains("in the simulator") || Contains("on the GPU"));
}

TEST_CASE_METHOD(SampleRun, "a run that fails says why and writes nothing") {
  CHECK_THROWS_WITH(runLibrary(options, notes), Contains("needs --inputs"));
  CHECK_THROWS_WITH(run({tensor("y", {1}, {1}), tensor("ids", {1}, {1})}),
                    Contains("'x' is missing") && Contains("'y' is not a name") &&
                        Contains("'ids' is f32, but the model takes i64"));
  CHECK_THROWS_WITH(run({tensor("x", {3}, {1, 2, 3}), ids}), Contains("takes 2 dimensions"));
  CHECK_THROWS_WITH(run({tensor("x", {2, 3}, Floats(6)), ids}),
                    Contains("input 'ids' has shape [1], but the model takes [2]"));
  CHECK_THROWS_WITH(run({x, ids, tensor("grad.output.0", {2}, {1, 0})}),
                    Contains("'grad.output.0' has shape [2], but the model takes [1, 2]"));
  CHECK_THROWS_WITH(run({x, tensor<int64_t>("ids", {1}, {-1}, DType::I64)}),
                    Contains("model.py:7: an index is out of range"));
  CHECK_FALSE(exists(options.outputs));

  options.outputs = options.weights[0];
  CHECK_THROWS_WITH(run({x, ids}), Contains("which is also an input"));
  options = {.library = options.inputs};
  CHECK_THROWS_WITH(run({x, ids}), Contains("as a model from `tcc MODEL -o NAME.so`"));
}

TEST_CASE_METHOD(TrainingRun,
                 "a training run writes the last loss, kept outputs and what changed") {
  options.steps = 2;
  train();
  std::vector<std::string> names;
  SafetensorsFile written(options.outputs);
  for (const auto &named : written.tensors())
    names.push_back(named.first);
  CHECK(names == std::vector<std::string>{"input.ticks", "output.0", "output.3", "state.head",
                                          "state.seen", "state.weight"});
  CHECK(result("output.0") == Floats{8});
  CHECK(result<double>("output.3")[0] == 0.1);
  CHECK(result("state.weight") == Floats{4, 8, 9, 16});
  CHECK(result<int64_t>("input.ticks")[0] == 2);
}

TEST_CASE_METHOD(TrainingRun, "all but the last micro-batch of a step only accumulate") {
  options.microBatches = 3;
  train();
  CHECK(result("state.weight") == Floats{4, 8, 9, 16});
  CHECK(result<int64_t>("state.seen")[0] == 11);

  options.library = TCC_SAMPLE_LIBRARY;
  CHECK_THROWS_WITH(run({x, ids}), Contains("3 micro-batches needs"));
}

TEST_CASE_METHOD(TrainingRun, "a run resumes from its checkpoint, under any new hyper-parameters") {
  options.hyperparameters = {{"lr", 0.5}};
  options.seed = 9;
  options.steps = 3;
  options.checkpoint = folder.path / "unbroken";
  train();

  options.steps = 1;
  options.checkpoint = folder.path / "broken";
  train();
  options.steps = 2;
  options.hyperparameters = {};
  options.resume = options.checkpoint;
  options.weights = {folder.save("constants", {tensor("mix", {2, 2}, {1, 0, 0, 1}),
                                               tensor<int64_t>("seen", {}, {0}, DType::I64)})};
  train();
  CHECK(MappedFile(options.checkpoint).bytes() == MappedFile(folder.path / "unbroken").bytes());
  CHECK(result<double>("output.3")[0] == 0.5);

  options.hyperparameters = {{"lr", 0.25}};
  train();
  CHECK(result<double>("output.3")[0] == 0.25);
}

TEST_CASE_METHOD(TrainingRun, "a training run that fails writes no checkpoint") {
  options.checkpoint = folder.path / "checkpoint";
  CHECK_THROWS_WITH(train(4), Contains("an index is out of range"));
  options.hyperparameters = {{"eps", 1}};
  CHECK_THROWS_WITH(train(), Contains("no hyper-parameter 'eps'"));
  CHECK_FALSE(exists(options.checkpoint));

  options.checkpoint = folder.path / "." / "out";
  CHECK_THROWS_WITH(train(), Contains("two outputs are both called"));
  options.checkpoint = options.weights[0];
  CHECK_THROWS_WITH(train(), Contains("which is also an input"));
  options.checkpoint = folder.path / "absent" / "checkpoint";
  CHECK_THROWS_WITH(train(), Contains("cannot write"));
}
