#include "Harness.h"
#include "Weights/NameMatching.h"
#include "tcc/Support/Convert.h"

#include <catch2/catch.hpp>

#include <cmath>
#include <numeric>

using namespace tcc;
using namespace tcc::test;
using Catch::Contains;

namespace {

template <typename To, typename From>
std::vector<To> convert(DType to, DType from, const std::vector<From> &values) {
  std::string bytes = bytesOf(values), scratch;
  return valuesOf<To>(
      denseAs(to, {TensorLayout::dense(from, {std::ssize(values)}), bytes}, scratch));
}

using Names = std::vector<std::string>;

runtime::NameMatches matchAll(const Names &model, const Names &checkpoint) {
  std::vector<runtime::NamedTensor> tensors;
  for (const std::string &name : model)
    tensors.push_back({{name}});
  return runtime::matchNames(tensors, checkpoint);
}

/// For each of the model's names, the checkpoint's, or "".
Names match(const Names &model, const Names &checkpoint) {
  Names found;
  runtime::NameMatches matches = matchAll(model, checkpoint);
  for (const Names &names : matches.names)
    found.push_back(names.empty() ? "" : names[0]);
  return found;
}

} // namespace

TEST_CASE("16-bit floats round once, to nearest even, over their whole range") {
  auto [type, one, infinity] = GENERATE(table<DType, uint16_t, uint16_t>(
      {{DType::F16, 0x3c00, 0x7c00}, {DType::BF16, 0x3f80, 0x7f80}}));
  std::vector<uint16_t> finite(infinity);
  std::iota(finite.begin(), finite.end(), 0);
  std::vector<double> exact = convert<double>(DType::F64, type, finite);
  CHECK(exact[one] == 1);
  CHECK(exact[1] == (type == DType::F16 ? 0x1p-24 : 0x1p-133));
  exact.push_back(type == DType::F16 ? 0x1p16 : 0x1p128); // Where the next value would be.

  std::vector<double> values = {-0.0, 1e300, -HUGE_VAL, 1e-300};
  std::vector<int> expected = {0x8000, infinity, 0x8000 | infinity, 0};
  for (int bits = 0; bits < infinity; ++bits) {
    double middle = (exact[bits] + exact[bits + 1]) / 2;
    values.insert(values.end(), {exact[bits], std::nextafter(middle, 0), middle,
                                 std::nextafter(middle, HUGE_VAL)});
    expected.insert(expected.end(), {bits, bits, bits + bits % 2, bits + 1});
  }
  CHECK(std::ranges::equal(convert<uint16_t>(type, DType::F64, values), expected));
  CHECK(std::isnan(
      convert<float>(DType::F32, type, convert<uint16_t>(type, DType::F32, Floats{NAN}))[0]));
}

TEST_CASE("integers and bools convert only exactly") {
  CHECK(convert<uint8_t>(DType::Bool, DType::F32, Floats{0, 1}) == std::vector<uint8_t>{0, 1});
  CHECK_THROWS_WITH(convert<int64_t>(DType::I64, DType::F32, Floats{0.5}), Contains("0.5"));
  CHECK_THROWS_WITH(convert<int8_t>(DType::I8, DType::I32, std::vector{128}),
                    Contains("does not fit in i8"));
}

TEST_CASE("a wrapper's prefix is found on either side") {
  CHECK(match({"model.transformer.wte.weight", "model.transformer.h.0.ln.weight",
               "model.lm_head.weight"},
              {"wte.weight", "h.0.ln.weight", "h.0.attn.bias"}) ==
        Names{"wte.weight", "h.0.ln.weight", ""});
  CHECK(match({"fc.weight", "fc.bias"}, {"module.fc.weight", "module.fc.bias"}) ==
        Names{"module.fc.weight", "module.fc.bias"});
  CHECK(match({"net.a.w", "net.b.w"}, {"bert.a.w", "bert.b.w", "cls.w"}) ==
        Names{"bert.a.w", "bert.b.w"});
  CHECK(match({"model.model.norm.w", "model.head.w"}, {"model.norm.w", "head.w"}) ==
        Names{"model.norm.w", "head.w"});
  CHECK(match({"body.a.w", "body.b.w", "head.w"}, {"a.w", "b.w", "head.w"}) ==
        Names{"a.w", "b.w", "head.w"});
}

TEST_CASE("no layer is taken for another") {
  CHECK(match({"h.0.w", "h.0.b"}, {"h.1.w", "h.1.b"}) == Names{"", ""});
  CHECK(match({"fc.w", "fc.b", "norm.g"}, {"other.w", "other.b"}) == Names{"", "", ""});
  CHECK(match({"w", "b"}, {"w", "extra.b"}) == Names{"w", ""});
  CHECK_THROWS_WITH(match({"student.w", "teacher.w"}, {"w"}),
                    Contains("'student.*'") && Contains("'teacher.*'"));
  CHECK_THROWS_WITH(match({"w", "b"}, {"w", "ema.w", "ema.b"}), Contains("in two ways"));
}

TEST_CASE("wrappers are seen through, unless they tell two names apart") {
  CHECK(match({"a._orig_mod.w", "b.w"}, {"a.w", "b.module.module.w"}) ==
        Names{"a.w", "b.module.module.w"});
  CHECK(match({"a.w", "a.module.w"}, {"a.module.w"}) == Names{"", "a.module.w"});
  CHECK(match({"a.w"}, {"a.module.w", "a.w"}) == Names{"a.w"});
}

TEST_CASE("extra layers are told from other unused tensors") {
  Names model = {"net.h.0.w", "net.h.1.fc1.w", "net.rnn.weight_l0"};
  auto isExtra = [&](const std::string &name) {
    return matchAll(model, {"h.0.w", "h.1.fc1.w", "rnn.weight_l0", name}).ofExtraLayers ==
           Names{name};
  };
  for (const char *name : {"h.2.w", "h.10.other.w", "h.1.fc2.w", "rnn.weight_l1"})
    CHECK(isExtra(name));
  for (const char *name : {"h.0.attn.w", "h.2.mask", "aux1.w", "vision.h.2.w"})
    CHECK_FALSE(isExtra(name));
}

TEST_CASE("a finite value must not round to infinity") {
  auto check = [](DType to, float value) {
    std::string bytes = bytesOf(Floats{0, 1e30F, value});
    requireNoOverflow(to, {{DType::F32, {2}, {2}}, bytes});
  };
  for (float value : {65519.0F, -HUGE_VALF, NAN})
    CHECK_NOTHROW(check(DType::F16, value));
  CHECK_THROWS_WITH(check(DType::F16, -65520), Contains("-65520 overflows f16"));
  CHECK_THROWS_WITH(check(DType::BF16, 3.4e38F), Contains("overflows bf16"));
  CHECK_THROWS_WITH(check(DType::F8E4M3, 500), Contains("overflows f8e4m3"));
}

TEST_CASE("later sources fill and override earlier ones") {
  Harness h;
  std::string views =
      pt2Tensor("head", "w", {2, 3}, {1, 2}, 1) + "," + pt2Tensor("table", "w", {4}, {0}, 6) + "," +
      pt2Tensor("bias", "w", {2}, {1}) + "," + pt2Tensor("calls", "meta", {}, {}, 0, 5);
  std::vector<std::filesystem::path> files = {
      h.folder.write("m.pt2",
                     pt2Of(views, {{"w", bytesOf(Floats{0, 1, 2, 3, 4, 5, 6})}, {"meta", ""}})),
      h.folder.save("w", {tensor<uint16_t>("module.bias", {2}, {0x3f80, 0x4000}, DType::BF16),
                          tensor<int32_t>("module.calls", {}, {5}, DType::I32)})};
  CHECK_THAT(messageOf(h.load(files), TCC_BAD_WEIGHTS), Contains("only part of the model"));
  succeed(h.load(files, TCC_WEIGHTS_PARTIAL));
  CHECK(h.held("weight") == Floats{1, 3, 5, 2, 4, 6});
  CHECK(h.held("table") == Floats{6, 6, 6, 6});
  CHECK(h.held("bias") == Floats{1, 2});
  CHECK(h.held<int64_t>("calls")[0] == 5);
}

TEST_CASE("a folder's shards load through their index") {
  Harness h;
  h.folder.write("pytorch_model.bin", "");
  auto refusal = [&] { return messageOf(h.load({h.folder.path}), TCC_BAD_WEIGHTS); };
  CHECK_THAT(refusal(), Contains("pytorch_model.bin is empty"));
  std::vector<TensorToWrite> all = sampleWeights();
  h.folder.save("a.safetensors", {all[0], all[1]});
  h.folder.save("b.safetensors", {all[2], all[3]});
  CHECK_THAT(refusal(), Contains("several sets of weights"));
  h.folder.write("model.safetensors.index.json", R"({"weight_map": {"weight": "a.safetensors",
      "bias": "a.safetensors", "table": "b.safetensors", "calls": "b.safetensors"}})");
  succeed(h.load({h.folder.path}));
  CHECK(h.held("table") == Floats{5, 6, 7, 8});
  std::filesystem::remove(h.folder.path / "b.safetensors");
  CHECK_THAT(refusal(), Contains("b.safetensors: No such file"));
}

TEST_CASE("every missing tensor is listed with its remedy") {
  Tables t;
  t.program.ports =
      t.keep<abi::Port>({t.port(TCC_ROLE_PARAMETER, "embed", TCC_F32, {2}),
                         t.port(TCC_ROLE_PARAMETER, "head", TCC_F32, {2}),
                         t.port(TCC_ROLE_BUFFER, "mean", TCC_F32, {3}),
                         t.port(TCC_ROLE_BUFFER, "inv_freq", TCC_F32, {4}, TCC_PORT_NOT_PERSISTENT),
                         t.port(TCC_ROLE_CONSTANT, "unread", TCC_F32, {4})});
  t.program.copies = t.keep<abi::Copy>({{inPort(2, 12), inPort(3, 12)}});
  t.program.entries =
      t.keep<abi::Entry>({{"forward", {}, t.keep<abi::Step>({{abi::StepKind::Copy, 0}})}});
  Harness h(t);
  CHECK_THAT(messageOf(h.load({}), TCC_BAD_WEIGHTS), Contains("--weights"));
  CHECK_THAT(
      messageOf(h.load({h.folder.save("w", {tensor("embed", {2}, {1, 2})})}), TCC_BAD_WEIGHTS),
      Contains("head [2]") && Contains("mean [3]") && Contains("--tie=head=embed") &&
          Contains("inv_freq [4]") && Contains("constants[NAME]") && !Contains("unread"));
}

TEST_CASE("a load that fails changes nothing") {
  auto [faulty, message] = GENERATE(table<TensorToWrite, std::string>({
      {tensor("bias", {1, 2}, {0, 0}), "shape [1, 2] there and [2] in the model"},
      {tensor<int8_t>("bias", {2}, {0, 0}, DType::I8), "quantized"},
      {tensor<double>("bias", {2}, {0, 1e39}, DType::F64), "overflows f32"},
      {tensor("calls", {}, {0.5}), "0.5 does not fit in i64"},
      {tensor("head", {2, 3}, Floats(6, 1)), "ties it to 'head', which has other values"},
  }));
  Harness h;
  h.prepare();
  CHECK_THAT(
      messageOf(h.load({h.folder.save("w", {tensor("weight", {2, 3}, Floats(6, 0)), faulty})}),
                TCC_BAD_WEIGHTS),
      Contains(message));
  CHECK(h.held("weight") == Floats{1, 2, 3, 4, 5, 6});
}

TEST_CASE("another model's checkpoint is refused, even when nothing is missing") {
  Harness h;
  h.prepare();
  CHECK_THAT(messageOf(h.load({h.folder.save("w", {tensor("gain", {1}, {1})})}), TCC_BAD_WEIGHTS),
             Contains("holds none of the model's tensors"));
}
