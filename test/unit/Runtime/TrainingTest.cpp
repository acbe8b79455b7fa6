#include "Harness.h"

#include <catch2/catch.hpp>

#include <cmath>

using namespace tcc;
using namespace tcc::test;
using Catch::Contains;
namespace fs = std::filesystem;

namespace {

struct Trainer : Harness {
  Trainer() : Harness(trainingModel()) {
    succeed(load({folder.save("weights", trainingWeights())}));
  }

  /// Returns the learning rate that the step saw.
  double step() const {
    void *rate = allocate(8);
    succeed(call(0, {put({1, 2}), put<int64_t>({0}), put<int64_t>({0}), allocate(4), rate}, 0,
                 nullptr));
    return get<double>(rate, 1)[0];
  }
  tcc_status set(const char *name, double value) const {
    return tcc_model_set_hyperparameter(model, name, value, nullptr);
  }
  fs::path save(const char *name = "checkpoint") const {
    succeed(tcc_model_save_checkpoint(model, (folder.path / name).c_str()));
    return folder.path / name;
  }
  tcc_status resume(const fs::path &path) const {
    return tcc_model_load_checkpoint(model, path.c_str());
  }
  std::string snapshot() const { return std::string(MappedFile(save("snapshot")).bytes()); }
};

/// A copy of a checkpoint without the tensor `dropped`, and with `added`.
fs::path altered(const fs::path &path, const std::string &dropped, std::vector<TensorToWrite> added,
                 const SafetensorsMetadata &metadata = {{"tcc.checkpoint", "1"}}) {
  SafetensorsFile file(path);
  for (const auto &[name, entry] : file.tensors())
    if (name != dropped)
      added.push_back({name, entry.view.layout.dtype, entry.view.layout.sizes,
                       [bytes = entry.view.storage] { return std::string(bytes); }});
  fs::path copy = path.parent_path() / "altered";
  writeSafetensors(copy, std::move(added), metadata);
  return copy;
}

Tables evaluationModel(const char *weightName) {
  Tables t;
  t.program.ports = t.keep<abi::Port>({t.port(TCC_ROLE_PARAMETER, weightName, TCC_F32, {2, 2})});
  return t;
}

} // namespace

TEST_CASE("optimizer state starts from its initial value, also when other state is external") {
  tcc_options options = TCC_OPTIONS_INIT;
  options.flags = GENERATE(0, TCC_EXTERNAL_STATE);
  Harness h(trainingModel(), options);
  CHECK(h.held("optimizer.gradient.weight") == Floats(4, 0));
  CHECK(h.held<uint16_t>("optimizer.scales") == std::vector<uint16_t>(6, 0x3fc0));
  CHECK(h.held<double>("beta1")[0] == 0.9);
}

TEST_CASE_METHOD(Trainer, "weights never reach optimizer state or hyper-parameters") {
  succeed(load({folder.save("more", {tensor("head", {2, 2}, {5, 6, 7, 8}), tensor("beta1", {}, {0}),
                                     tensor("optimizer.gradient.weight", {2, 2}, {1, 1, 1, 1})})}));
  CHECK(held("weight") == Floats{5, 6, 7, 8});
  CHECK(held("optimizer.gradient.weight") == Floats(4, 0));
  CHECK(held<double>("beta1")[0] == 0.9);
}

TEST_CASE_METHOD(Trainer,
                 "a hyper-parameter holds from the next call on, apart from the module's names") {
  CHECK(step() == 0.1);
  succeed(set("lr", 1.0 / 3));
  CHECK(step() == 1.0 / 3);
  double value = 0;
  succeed(tcc_model_get_hyperparameter(model, "lr", &value, nullptr));
  CHECK(value == 1.0 / 3);
  CHECK(held("lr") == Floats{77});
  CHECK(held("optimizer.step") == Floats{88});
}

TEST_CASE_METHOD(Trainer, "a wrong hyper-parameter is refused") {
  CHECK_THAT(messageOf(set("lr", -1)), Contains("'lr' is -1, but must be finite and at least 0"));
  CHECK_THAT(messageOf(set("lr", NAN)), Contains("'lr' is nan"));
  CHECK_THAT(messageOf(set("beta1", 1)), Contains("below 1"));
  CHECK_THAT(messageOf(set("rate", 1)), Contains("'rate'; it was compiled with beta1, lr"));
  CHECK_THAT(messageOf(tcc_model_set_hyperparameter(Harness().model, "lr", 1, nullptr)),
             Contains("--mode=train"));
  CHECK(step() == 0.1);
}

TEST_CASE("state is read to the host only whole, and once it has a value") {
  Harness h(trainingModel());
  Floats weight(4);
  CHECK_THAT(messageOf(tcc_model_read_state(h.model, "head", weight.data(), 16), TCC_NOT_READY),
             Contains("'weight' has no value"));
  fs::path path = h.folder.path / "checkpoint";
  CHECK_THAT(messageOf(tcc_model_save_checkpoint(h.model, path.c_str()), TCC_NOT_READY),
             Contains("has no value"));
  CHECK(fs::is_empty(h.folder.path));

  succeed(h.load({h.folder.save("weights", trainingWeights())}));
  CHECK_THAT(messageOf(tcc_model_read_state(h.model, "head", weight.data(), 12)),
             Contains("takes 16 bytes, not 12"));
  succeed(tcc_model_read_state(h.model, "head", weight.data(), 16));
  CHECK(weight == Floats{1, 2, 3, 4});
}

TEST_CASE_METHOD(Trainer, "other models share a training model's state") {
  tcc_options options = TCC_OPTIONS_INIT;
  options.share_state = model;
  succeed(set("beta1", 0.5));
  step();
  Harness evaluation(evaluationModel("head"), options), twin(trainingModel(), options);
  step();
  CHECK(evaluation.held("head") == Floats{4, 8, 9, 16});
  CHECK(twin.held("optimizer.gradient.weight") == Floats{2, 4, 4, 8});
  CHECK(twin.held<double>("beta1")[0] == 0.5);
}

TEST_CASE_METHOD(Trainer, "a checkpoint has the documented keys and version") {
  step();
  SafetensorsFile file(save());
  std::vector<std::string> keys;
  for (const auto &named : file.tensors())
    keys.push_back(named.first);
  CHECK(keys == std::vector<std::string>{".buffer.seen", ".hyperparameter.beta1",
                                         ".hyperparameter.lr", ".optimizer.gradient.weight",
                                         ".optimizer.scales", ".optimizer.step", ".random", "head",
                                         "lr", "optimizer.step", "weight"});
  CHECK(file.metadata() == SafetensorsMetadata{{"format", "pt"},
                                               {"tcc.checkpoint", "2"},
                                               {"tcc.setting.--optimizer", "sgd"}});
  CHECK(valuesOf<int64_t>(file.tensors().at(".optimizer.step").view.storage)[0] == 1);
}

TEST_CASE_METHOD(Trainer, "a resumed model goes on as the first does") {
  succeed(set("lr", 0.7));
  step();
  Trainer resumed;
  succeed(resumed.resume(save()));
  step();
  CHECK(resumed.step() == 0.7);
  CHECK(resumed.held("weight") == Floats{4, 8, 9, 16});
  CHECK(resumed.snapshot() == snapshot());
}

TEST_CASE_METHOD(Trainer, "a checkpoint that does not fit changes nothing") {
  fs::path good = save();
  step();
  std::string before = snapshot();
  auto refusal = [&](const fs::path &path, tcc_status status = TCC_BAD_WEIGHTS) {
    return messageOf(resume(path), status);
  };
  CHECK_THAT(refusal(altered(good, ".random", {})), Contains("'.random' is missing"));
  CHECK_THAT(refusal(altered(good, "", {tensor("extra", {}, {1})})),
             Contains("'extra' is not in the model"));
  CHECK_THAT(refusal(altered(good, "lr", {tensor("lr", {1}, {1})})),
             Contains("'lr' is f32[1] there and f32[] in the model"));
  CHECK_THAT(refusal(altered(good, "lr", {tensor<double>("lr", {}, {1}, DType::F64)})),
             Contains("'lr' is f64[] there"));
  CHECK_THAT(refusal(altered(good, "head", {tensor("head", {2, 2}, Floats(4))})),
             Contains("'head' differs from 'weight'"));
  CHECK_THAT(refusal(altered(good, ".hyperparameter.lr",
                             {tensor<double>(".hyperparameter.lr", {}, {-1}, DType::F64)})),
             Contains("'lr' is -1"));
  CHECK_THAT(refusal(altered(good, "", {}, {{"tcc.checkpoint", "4"}}), TCC_INCOMPATIBLE),
             Contains("format version 4"));
  CHECK_THAT(refusal(folder.path / "weights"), Contains("not a checkpoint"));

  std::string whole(MappedFile(good).bytes());
  CHECK_THAT(refusal(folder.write("short", whole.substr(0, whole.size() - 1))),
             Contains(".optimizer.scales") && Contains("truncated"));
  for (size_t length = 0; length < whole.size(); length += 17)
    CHECK(resume(folder.write("short", whole.substr(0, length))) == TCC_BAD_WEIGHTS);
  CHECK(snapshot() == before);
}

TEST_CASE_METHOD(Trainer, "a checkpoint that cannot be written says why") {
  fs::path path = folder.path / "absent" / "checkpoint";
  CHECK_THAT(messageOf(tcc_model_save_checkpoint(model, path.c_str()), TCC_CANNOT_WRITE),
             Contains(path.string()));
}

TEST_CASE_METHOD(Trainer,
                 "a checkpoint serves as weights, and its optimizer state is not taken for them") {
  step();
  Harness wrapped(evaluationModel("model.weight"));
  succeed(wrapped.load({save()}));
  CHECK(wrapped.held("model.weight") == Floats{2, 4, 5, 8});
}
