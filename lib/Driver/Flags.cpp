#include "Flags.h"

#include "FlagValues.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Runtime/Hyperparameters.h"
#include "tcc/Support/Error.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <cmath>
#include <iostream>

namespace tcc {
namespace {

Command commandOf(const std::vector<std::string> &words) {
  using enum Command;
  for (auto [name, command] : {std::pair("check", Check),
                               {"run", Run},
                               {"tune", Tune},
                               {"inspect", Inspect},
                               {"doctor", Doctor}})
    if (!words.empty() && words.front() == name)
      return command;
  return Compile;
}

std::vector<std::string> splitList(const std::string &text) {
  return CLI::detail::split(text, ',');
}

SizeLimit parseSizeLimit(const std::string &text, int64_t least) {
  size_t colon = text.rfind(':'), equals = text.rfind('=');
  require(equals != std::string::npos && colon > 0 && colon < equals, "'", text,
          "' is not an input, a dimension and a size, as in input_ids:1=2048");
  return {text.substr(0, colon),
          parseNumber<int64_t>(text.substr(colon + 1, equals - colon - 1), 0),
          parseNumber<int64_t>(text.substr(equals + 1), least)};
}

/// "NAME=FILE" or "FILE". A file whose own name has a '=' is taken whole.
ModelFile parseModelFile(const std::string &text) {
  size_t equals = text.find('=');
  if (std::error_code ignored; equals == std::string::npos || text.find('/') < equals ||
                               std::filesystem::exists(Pt2Archive::fileOf(text), ignored))
    return {text};
  require(equals > 0 && equals + 1 < text.size(), "'", text,
          "' is not an entry's name and a file, as in decode=decode.pt2");
  return {text.substr(equals + 1), text.substr(0, equals)};
}

/// The flags of one command, and the options that they fill.
class Parser {
public:
  explicit Parser(Command command) : command(command) {
    describeCommand();
    if (command == Command::Doctor) {
      addToolchainFlags();
      addSelfTestFlags();
      return;
    }
    addModelFlags();
    addCodeFlags();
    addTrainingFlags();
    addHyperparameterFlags();
    addFloat8Flags();
    addQuantizationFlags();
    addParallelFlags();
    if (command == Command::Compile)
      addOutputFlags();
    if (command == Command::Run)
      addRunFlags();
    if (command == Command::Tune)
      addTuneFlags();
    addGeneralFlags();
  }

  std::optional<Request> parse(const Arguments &arguments) {
    size_t skipped = command == Command::Compile ? 0 : 1;
    std::vector<std::string> reversed(arguments.own.rbegin(),
                                      arguments.own.rend() - static_cast<ptrdiff_t>(skipped));
    app.allow_extras();
    try {
      app.parse(reversed);
    } catch (const CLI::Success &answer) {
      app.exit(answer);
      return std::nullopt;
    } catch (const CLI::ParseError &error) {
      fail(error.what());
    }
    rejectExtras();
    if (command == Command::Doctor)
      return Request{.command = command, .options = options, .selfTest = settleSelfTest()};
    settleModels();
    if (!isCompiledLibrary(options.firstModel()))
      requireFlagsAgree();
    else
      require(options.train.rateGlobs.empty(),
              "the groups of a compiled library are fixed; use --hyperparameter=group1.lr=X");
    if (command == Command::Compile)
      settleOutputs();
    if (command == Command::Tune) {
      require(!options.output.empty(), "no output was given; add -o FILE.json");
      require(!isCompiledLibrary(options.firstModel()) && !hasEnding(options.firstModel(), ".o"),
              "tcc tune compiles the model many times, so give it the .pt2 file");
    }

    options.otherInputs = arguments.responseFiles;
    std::ranges::copy_if(options.link, std::back_inserter(options.otherInputs),
                         [](Text word) { return !word.starts_with('-'); });
    if (!options.tuning.empty())
      options.otherInputs.push_back(options.tuning);
    options.useMlirFlags = !arguments.mlirFlags.empty();
    if (options.useMlirFlags)
      applyMlirFlags(arguments.mlirFlags);
    Request request{command, options, how, verbose};
    for (const CLI::Option *flag : compileOnly)
      if (flag->count() > 0)
        request.compileOnlyFlags.push_back(flag->get_name());
    return request;
  }

private:
  using Text = const std::string &;

  /// `take` sees each occurrence in turn, so the last wins unless it collects them.
  CLI::Option *value(const char *name, const char *form, const char *help,
                     const std::function<void(Text)> &take) {
    CLI::callback_t takeAll = [=](const CLI::results_t &texts) {
      try {
        std::ranges::for_each(texts, take);
      } catch (const Error &error) {
        fail(splitList(name).back(), ": ", error.what());
      }
      return true;
    };
    return app.add_option(name, takeAll, help)->type_name(form)->take_all()->group(group);
  }
  CLI::Option *path(const char *name, const char *help, std::filesystem::path &into) {
    return value(name, "FILE", help, [&into](Text text) { into = text; });
  }
  CLI::Option *flag(const char *name, const char *help, bool &into) {
    return app.add_flag(name, into, help)->group(group);
  }

  void describeCommand() {
    app.get_formatter()->column_width(32);
    group = "Options";
    if (command == Command::Doctor) {
      app.name("tcc doctor")->description("Says what tcc finds, and how to get what is missing.");
      return;
    }
    app.add_option("MODEL", modelWords,
                   command == Command::Run ? "A .pt2 or .mlir file, or a compiled NAME.so"
                   : command == Command::Inspect
                       ? "A .pt2 or .mlir file, or a compiled NAME.o or NAME.so"
                       : "A .pt2 file from torch.export.save, or a .mlir from --emit")
        ->type_name("");
    if (command == Command::Check) {
      app.name("tcc check")
          ->description("Lists what keeps a model from compiling with these flags.");
    } else if (command == Command::Run) {
      app.name("tcc run")->description("Compiles a model and runs it on the tensors of a file.");
    } else if (command == Command::Tune) {
      app.name("tcc tune")
          ->description("Times candidates on this GPU, and writes a file for --tuning.");
    } else if (command == Command::Inspect) {
      app.name("tcc inspect")->description("Prints a signature, state, architectures and memory.");
    } else {
      app.name("tcc")->description(
          "Compiles an exported PyTorch model for NVIDIA GPUs and for CPUs.");
      app.footer(
          "Other commands, each with its own --help:\n"
          "  tcc check MODEL               List what keeps it from compiling\n"
          "  tcc run MODEL --inputs=FILE   Compile and run\n"
          "  tcc tune MODEL -o FILE        Find the fastest code on this GPU\n"
          "  tcc inspect MODEL|OBJECT      Print its signature, state and memory\n"
          "  tcc doctor [--test]           Check the tools and libraries, and test the GPU\n"
          "  tcc operators [NAME...]       List the ATen operators\n\n"
          "Several .pt2 files become the entries of one object, and share state by name:\n"
          "  tcc prefill=a.pt2 decode=b.pt2 -o llm.o\n\n"
          "@FILE reads arguments from FILE. MLIR's --mlir-print-ir-* and --mlir-timing work.");
    }
  }

  void addModelFlags() {
    group = "Model";
    compileOnly.push_back(
        value("--tie", "A=B", "Two parameters that are one tensor", [&](Text text) {
          size_t equals = text.find('=');
          require(equals != std::string::npos && equals > 0 && equals + 1 < text.size(), "'", text,
                  "' is not two parameter names joined by '='");
          options.ties.emplace_back(text.substr(0, equals), text.substr(equals + 1));
        }));
    compileOnly.push_back(value(
        "--max-size", "INPUT:DIM=N", "An upper bound for a dynamic size; INPUT may be ENTRY.INPUT",
        [&](Text text) { options.maxSizes.push_back(parseSizeLimit(text, 1)); }));
    compileOnly.push_back(value("--min-size", "INPUT:DIM=N|1|0",
                                "Vouch that the graph holds down to this size", [&](Text text) {
                                  options.minSizes.push_back(
                                      text == "0" || text == "1"
                                          ? SizeLimit{"", 0, parseNumber<int64_t>(text, 0)}
                                          : parseSizeLimit(text, 0));
                                }));
    compileOnly.push_back(
        value("--trust-gradient", "FILE:LINE", "Vouch for the file's gradient at a Python line",
              [&](Text text) {
                size_t colon = text.rfind(':');
                require(colon != std::string::npos && colon > 0, "'", text,
                        "' is not a file and a line, as in model.py:12");
                options.trustedLines.push_back(
                    {text.substr(0, colon),
                     static_cast<unsigned>(parseNumber<int32_t>(text.substr(colon + 1), 1))});
              }));
    compileOnly.push_back(value("--custom-pure", "OP", "A custom op that writes to no argument",
                                [&](Text text) { options.customPure.push_back(text); }));
    compileOnly.push_back(value("--custom-backward", "OP",
                                "A custom op whose backward you link too",
                                [&](Text text) { options.customBackward.push_back(text); }));
    if (command != Command::Check)
      compileOnly.push_back(value("--link", "FILE", "Defines custom ops, for NAME.so and tcc run",
                                  [&](Text text) { options.link.push_back(text); }));
    if (command != Command::Check)
      value("--weights", "FILE|FOLDER", "Weights to run with; later ones override earlier ones",
            [&](Text text) { how.weights.emplace_back(text); });
  }

  void addCodeFlags() {
    group = "Code";
    compileOnly.insert(
        compileOnly.end(),
        {value("--mode", "infer|grad|train",
               "Forward (default); also backward; a whole training step",
               [&](Text text) {
                 options.mode = parseChoice<Mode>(
                     text, {{"infer", Mode::Infer}, {"grad", Mode::Grad}, {"train", Mode::Train}});
               }),
         value("--freeze", "GLOB", "Parameters that get no gradient",
               [&](Text text) { options.freeze.push_back(text); }),
         value("--memory-budget", "BYTES|min", "Recompute until the peak fits, such as 41GiB",
               [&](Text text) { options.memoryBudget = text == "min" ? 0 : parseBytes(text); }),
         flag("--offload", "Also meet the budget with the host's memory", options.offloads),
         value("--grad-outputs", "N,...", "The outputs that take a gradient (default: all)",
               [&](Text text) {
                 options.gradOutputs.emplace();
                 for (Text number : splitList(text))
                   options.gradOutputs->push_back(parseNumber<int64_t>(number, 0));
               }),
         value("--arch", "cpu|sm_NN,...", "Devices (default: sm_80,sm_90; sm_89,sm_90 for float8)",
               [&](Text text) {
                 std::vector<std::string> names = splitList(text);
                 options.forCpu = std::erase(names, "cpu") > 0;
                 options.archs.clear();
                 for (Text name : names)
                   options.archs.push_back(Arch::parse(name));
                 require(options.forCpu || !names.empty(),
                         "there is no architecture to compile for");
               }),
         flag("--sanitize", "Let AddressSanitizer check the CPU code", options.sanitizes),
         flag("--tf32", "Let float32 matmuls round their inputs to TF32", options.tf32),
         flag("--exact-rounding", "Keep every rounding of eager PyTorch", options.exactRounding),
         flag("--allow-atomics", "Let tuning choose code whose last bits vary between runs",
              options.allowAtomics)});
    if (command != Command::Tune)
      compileOnly.insert(
          compileOnly.end(),
          {path("--tuning", "Use the choices that tcc tune wrote", options.tuning),
           path("--report", "Write launches, saved values and totals as JSON, or .html",
                options.report)});
    value("--seed", "N", "Where random numbers start (default: 0)",
          [&](Text text) { how.seed = options.seed = parseNumber<uint64_t>(text, 0); });
    addToolchainFlags();
  }

  void addToolchainFlags() {
    path("--ptxas", "NVIDIA's assembler (default: search)", options.toolchain.ptxas);
    path("--libdevice", "NVIDIA's libdevice.10.bc (default: search)", options.toolchain.libdevice);
    compileOnly.push_back(flag("--ptxas-unoptimized",
                               "Assemble with -O0, to rule out a fault of ptxas",
                               options.toolchain.ptxasUnoptimized));
  }

  void addTrainingFlags() {
    group = "Training";
    TrainOptions &train = options.train;
    trainingOnly = {
        value("--optimizer", "adamw|sgd", "The update rule (default: the file's, or adamw)",
              [&](Text text) {
                train.optimizer = parseChoice<Optimizer>(
                    text, {{"adamw", Optimizer::AdamW}, {"sgd", Optimizer::Sgd}});
                train.replacesOptimizer = true;
              }),
        flag("--nesterov", "Nesterov's momentum, for sgd", train.nesterov),
        value("--no-decay", "GLOB", "Parameters without weight decay",
              [&](Text text) { train.noDecay.push_back(text); }),
        flag("--accumulate", "Add an entry point that keeps a micro-batch's gradients",
             train.accumulate),
        value("--optimizer-state", "parameter|f32|8bit",
              "The type of the moments (default: parameter)",
              [&](Text text) {
                train.stateType =
                    parseChoice<StateType>(text, {{"parameter", StateType::OfParameter},
                                                  {"f32", StateType::F32},
                                                  {"8bit", StateType::EightBits}});
              }),
        flag("--stochastic-rounding", "Round the updates of bf16 parameters at random",
             train.roundsStochastically),
        flag("--master-weights", "Update f32 copies of bf16 and f16 parameters",
             train.masterWeights),
        value("--loss-scale", "X", "Where dynamic loss scaling starts; 0 turns it off",
              [&](Text text) {
                double scale = parseReal(text);
                require(scale >= 0 && std::isfinite(static_cast<float>(scale)), "'", text,
                        "' is not a finite scale of at least 0");
                train.lossScale = scale;
              }),
        value("--keep-outputs", "N,...", "Outputs to return beside the loss", [&](Text text) {
          for (Text number : splitList(text))
            train.keepOutputs.push_back(parseNumber<int64_t>(number, 0));
        })};
    compileOnly.insert(compileOnly.end(), trainingOnly.begin(), trainingOnly.end());
    compileOnly.push_back(
        value("--weigh-by", "N|each|equal|sum",
              "What weighs a micro-batch or a rank (default: infer it)", [&](Text text) {
                using enum BatchWeight::Kind;
                if (!text.empty() && std::isdigit(static_cast<unsigned char>(text.front())))
                  train.batchWeight = {Numbered, parseNumber<int64_t>(text, 1)};
                else
                  train.batchWeight = {parseChoice<BatchWeight::Kind>(
                      text, {{"each", Each}, {"equal", Equal}, {"sum", Sum}})};
              }));
  }

  /// These give a new object its first values, and override those of one that `tcc run` loads.
  void addHyperparameterFlags() {
    auto set = [this](Text name, Text text) {
      double number = parseReal(text);
      runtime::checkHyperparameter(name, number);
      how.hyperparameters[name] = options.train.hyperparameters[name] = number;
    };
    auto add = [&](const char *spelling, const char *name, const char *help) {
      trainingOnly.push_back(value(spelling, "X", help, [=](Text text) { set(name, text); }));
    };
    trainingOnly.push_back(
        value("--lr", "X|GLOB=X", "Learning rate (default: 0.001), or that of a group",
              [=, this](Text text) {
                size_t equals = text.rfind('=');
                if (equals == std::string::npos)
                  return set("lr", text);
                std::vector<std::string> &globs = options.train.rateGlobs;
                globs.push_back(text.substr(0, equals));
                set(runtime::inGroup(globs.size(), "lr"), text.substr(equals + 1));
              }));
    trainingOnly.push_back(value("--betas", "A,B", "Of adamw (default: 0.9,0.999)", [=](Text text) {
      std::vector<std::string> both = splitList(text);
      require(both.size() == 2, "'", text, "' is not two numbers joined by ','");
      set("beta1", both[0]);
      set("beta2", both[1]);
    }));
    add("--eps", "eps", "Of adamw (default: 1e-8)");
    add("--weight-decay", "weight_decay", "Default: 0.01 for adamw, 0 for sgd");
    add("--momentum", "momentum", "Of sgd (default: none)");
    add("--clip-norm", "clip_norm", "The most that the norm of all gradients may be");
    add("--ema", "ema_decay", "Keep a moving average of the weights, with this decay");
    trainingOnly.push_back(value("--hyperparameter", "NAME=X",
                                 "Any of the optimizer's, such as group1.lr=0.01", [=](Text text) {
                                   size_t equals = text.rfind('=');
                                   require(equals != std::string::npos && equals > 0, "'", text,
                                           "' is not a name and a number, as in momentum=0.9");
                                   set(text.substr(0, equals), text.substr(equals + 1));
                                 }));
  }

  void addFloat8Flags() {
    group = "float8";
    Float8Options &float8 = options.float8;
    compileOnly.insert(
        compileOnly.end(),
        {value("--fp8", "tensorwise|rowwise|delayed", "Linear layers in float8, by this recipe",
               [&](Text text) {
                 parseChoice<bool>(text,
                                   {{"tensorwise", true}, {"rowwise", true}, {"delayed", true}});
                 float8.recipe = text;
               }),
         value("--fp8-layers", "GLOB", "The layers to convert (default: those that gain)",
               [&](Text text) { float8.layers.push_back(text); }),
         flag("--fp8-cold-start", "Delayed scales start at 1, and never wait for a maximum",
              float8.coldStart)});
  }

  void addQuantizationFlags() {
    group = "Quantization";
    compileOnly.insert(
        compileOnly.end(),
        {value("--quantize", "int8|int4", "Keep the weights of linear layers in so many bits",
               [&](Text text) {
                 options.quantizedBits = parseChoice<int64_t>(text, {{"int8", 8}, {"int4", 4}});
               }),
         value("--quantize-layers", "GLOB", "The layers to quantize (default: all linear ones)",
               [&](Text text) { options.quantizedLayers.push_back(text); })});
  }

  void addParallelFlags() {
    group = "Many GPUs";
    ParallelOptions &parallel = options.train.parallel;
    compileOnly.push_back(
        flag("--data-parallel", "Train all ranks as one large batch", parallel.isOn));
    trainingOnly.push_back(flag("--shard-optimizer", "Also divide the optimizer's state among them",
                                parallel.shardsOptimizer));
    compileOnly.push_back(trainingOnly.back());
    trainingOnly.push_back(flag("--shard-parameters", "Divide the parameters and gradients as well",
                                parallel.shardsParameters));
    parallelOnly = {value("--min-ranks", "N", "Plan memory for at least N ranks (default: 1)",
                          [&](Text text) { parallel.fewestRanks = parseNumber<int32_t>(text, 1); }),
                    value("--bucket-size", "BYTES",
                          "Gradients that are sent together (default: 25MiB)",
                          [&](Text text) { parallel.bucketBytes = parseBytes(text); })};
    compileOnly.push_back(trainingOnly.back());
    compileOnly.insert(compileOnly.end(), parallelOnly.begin(), parallelOnly.end());
  }

  void requireFlagsAgree() {
    require(!options.gradOutputs || options.mode == Mode::Grad, "--grad-outputs needs --mode=grad");
    require(options.freeze.empty() || options.mode != Mode::Infer,
            "--freeze needs --mode=grad or --mode=train");
    for (const CLI::Option *flag : trainingOnly)
      require(flag->count() == 0 || options.mode == Mode::Train, flag->get_name(),
              " needs --mode=train");
    TrainOptions &train = options.train;
    auto has = [&](const char *name) { return train.hyperparameters.contains(name); };
    if (train.optimizer == Optimizer::Sgd)
      require(!has("beta1") && !has("eps"), "--betas and --eps need --optimizer=adamw");
    else
      require(app.count("--momentum") == 0, "--momentum needs --optimizer=sgd");
    require(!train.nesterov || (train.optimizer == Optimizer::Sgd && has("momentum")),
            "--nesterov needs --optimizer=sgd and --momentum");
    require(!train.roundsStochastically || !train.masterWeights,
            "--master-weights loses no small update, so it goes without --stochastic-rounding");
    train.accumulate |= how.microBatches > 1;

    const Float8Options &float8 = options.float8;
    require(float8.layers.empty() || !float8.recipe.empty(), "--fp8-layers needs --fp8");
    require(!float8.coldStart || float8.recipe == "delayed",
            "--fp8-cold-start needs --fp8=delayed");
    require(options.quantizedLayers.empty() || options.quantizedBits != 0,
            "--quantize-layers needs --quantize");
    require(options.quantizedBits == 0 || float8.recipe.empty(),
            "--quantize and --fp8 both change the linear layers; give only one");
    require(!options.offloads || options.mode == Mode::Train, "--offload needs --mode=train");
    require(!options.offloads || options.memoryBudget,
            "--offload needs --memory-budget, which says how much may stay on the device");
    require(!options.offloads || !options.forCpu,
            "--offload moves tensors from a GPU to the host, so it is not for the CPU");
    // A sharded parameter's state is sharded with it.
    train.parallel.shardsOptimizer &= !train.parallel.shardsParameters;
    train.parallel.isOn |= train.parallel.shardsOptimizer || train.parallel.shardsParameters;
    require(!train.parallel.isOn || !options.forCpu,
            "--data-parallel is for GPUs, so --arch cannot have cpu");
    require(!train.parallel.isOn || options.mode != Mode::Infer,
            "--data-parallel needs --mode=grad or --mode=train");
    require(train.batchWeight.kind == BatchWeight::Kind::Inferred || train.parallel.isOn ||
                options.mode == Mode::Train,
            "--weigh-by needs --mode=train or --data-parallel");
    for (const CLI::Option *flag : parallelOnly)
      require(flag->count() == 0 || train.parallel.isOn, flag->get_name(),
              " needs --data-parallel");
  }

  void addOutputFlags() {
    group = "Output";
    path("-o,--output", "NAME.o or NAME.so, which also writes NAME.h", options.output);
    value("--name", "NAME", "The prefix of the C symbols (default: that of -o)",
          [&](Text text) { options.name = text; });
    value("--emit", "aten|prim|kernel|plan|ptx|asm", "Stop at that stage, and write text",
          [&](Text text) {
            options.emit = parseChoice<Form>(text, {{"aten", Form::Aten},
                                                    {"prim", Form::Prim},
                                                    {"kernel", Form::Kernel},
                                                    {"plan", Form::Plan},
                                                    {"ptx", Form::Ptx},
                                                    {"asm", Form::Ptx}});
          });
    flag("--no-locations", "Leave source lines out of that text", noLocations);
    flag("--write-depfile", "Also -MD. Write the inputs as a Make rule to NAME.d", wantsDepfile);
    path("--depfile", "Also -MF. Write that rule to FILE", options.depfile);
  }

  CLI::Option *addDeviceFlag(tcc_backend &into) {
    return value("--device", "auto|cuda|cpu|sim", "Where to run (default: TCC_DEVICE, or auto)",
                 [&into](Text text) {
                   into = parseChoice<tcc_backend>(text, {{"auto", TCC_BACKEND_AUTO},
                                                          {"cuda", TCC_BACKEND_CUDA},
                                                          {"cpu", TCC_BACKEND_CPU},
                                                          {"sim", TCC_BACKEND_SIM}});
                 });
  }

  void addSelfTestFlags() {
    group = "Self-test";
    flag("--test", "Run small models on the device, and compare them with the CPU", wantsSelfTest);
    selfTestOnly = {addDeviceFlag(selfTest.backend),
                    path("-o,--output", "The report (default: tcc-doctor.json)", selfTest.report),
                    value("--only", "GLOB", "The rungs to run (default: all)",
                          [&](Text text) { selfTest.only.push_back(text); }),
                    value("--time-limit", "SECONDS", "For each rung (default: 60)", [&](Text text) {
                      selfTest.secondsAllowed = parseNumber<uint16_t>(text, 1);
                    })};
    value("--rung", "NAME", "Run one rung in this process, as under a debugger",
          [&](Text text) { selfTest.rung = text; });
  }

  std::optional<SelfTestOptions> settleSelfTest() {
    if (!selfTest.rung.empty()) {
      require(!wantsSelfTest && selfTest.only.empty(), "--rung goes without --test and --only");
      return selfTest;
    }
    for (const CLI::Option *flag : selfTestOnly)
      require(flag->count() == 0 || wantsSelfTest, flag->get_name(), " needs --test");
    if (selfTest.report.empty())
      selfTest.report = "tcc-doctor.json";
    return wantsSelfTest ? std::optional(selfTest) : std::nullopt;
  }

  void addRunFlags() {
    group = "Run";
    value("--entry", "NAME", "The entry to run (default: the first)",
          [&](Text text) { how.entry = text; });
    path("--inputs", "Inputs and output gradients, as safetensors or .npz", how.inputs);
    path("--outputs", "Where results go, as safetensors", how.outputs);
    addLoadingFlags();
    value("--steps", "N", "How many times to run (default: 1)",
          [&](Text text) { how.steps = parseNumber<int64_t>(text, 1); });
    value("--micro-batches", "N", "How many calls make one training step (default: 1)",
          [&](Text text) { how.microBatches = parseNumber<int64_t>(text, 1); });
    path("--resume", "A checkpoint to start from", how.resume);
    path("--checkpoint", "Where a checkpoint goes after the last step", how.checkpoint);
    value("--save-adapter", "DIR", "Where the LoRA adapter goes after the last step, for PEFT",
          [&](Text text) { how.adapter = text; });
    // As a flag it never takes the next word, which may be the model.
    app.add_option(
           "--profile",
           [&](const CLI::results_t &texts) {
             how.profile = &std::cout;
             how.profileFile = texts.back() == "true" ? "" : texts.back();
             return true;
           },
           "Print time by module and source line; --profile=FILE.json writes it too")
        ->expected(0)
        ->take_all()
        ->group(group);
  }

  void addTuneFlags() {
    group = "Tuning";
    path("-o,--output", "The file to write, and to resume from", options.output);
    path("--inputs", "Typical inputs, as safetensors or .npz (default: random)", how.inputs);
    value("--entry", "NAME", "The entry that takes them (default: the first)",
          [&](Text text) { how.entry = text; });
    addLoadingFlags();
  }

  void addLoadingFlags() {
    flag("--partial-weights", "Let --weights cover part of the model, or have more layers",
         how.partialWeights);
    flag("--separate-weights", "Matrices that load equal values are not tied", how.separateWeights);
    addDeviceFlag(how.backend);
  }

  void addGeneralFlags() {
    group = "Options";
    value("-j,--jobs", "N", "Threads (default: one for each core)",
          [&](Text text) { options.threads = parseNumber<uint16_t>(text, 1); });
    flag("-v,--verbose", "Log each stage and its time", verbose);
    app.set_version_flag("--version", "tcc " TCC_VERSION);
  }

  void rejectExtras() {
    std::vector<std::string> extras = app.remaining();
    std::erase(extras, "--");
    for (Text word : modelWords)
      require(commandOf({word}) == Command::Compile, "'", word, "' must come before the flags");
    for (Text extra : extras)
      require(!extra.starts_with("-"), "unknown flag ", extra.substr(0, extra.find('=')));
    require(extras.empty() || command != Command::Doctor, "tcc doctor takes no file");
    modelWords.insert(modelWords.end(), extras.begin(), extras.end());
  }

  void settleModels() {
    require(!modelWords.empty() && !modelWords.front().empty(), "no model was given");
    for (Text word : modelWords) {
      const ModelFile &model = options.models.emplace_back(parseModelFile(word));
      bool isCompiled = isCompiledLibrary(model.path) || hasEnding(model.path, ".o");
      require(!isCompiled || (modelWords.size() == 1 && model.entry.empty()), model.path.string(),
              " is compiled, so it cannot become an entry; give it alone, or name the output "
              "with -o");
    }
  }

  void settleOutputs() {
    options.printLocations = !noLocations;
    bool isLibrary = hasEnding(options.output, ".so");
    bool isBinary = isLibrary || hasEnding(options.output, ".o");
    if (options.emit < Form::Object) {
      require(!isBinary, "--emit writes text, so -o cannot name ", options.output.string());
      require(options.report.empty() || options.emit >= Form::Plan,
              "--report needs --emit=plan or a later stage");
      if (options.output == "-")
        options.output.clear();
    } else if (options.output == "/dev/null") {
      options.output.clear(); // It has no place for a header beside it.
    } else if (options.output.empty()) {
      require(!options.report.empty(), "no output was given; add -o NAME.o, or use tcc check");
    } else {
      require(isBinary, "-o must name a .o or .so file, unless --emit is given");
      options.emit = isLibrary ? Form::SharedLibrary : Form::Object;
    }
    require(!options.output.empty() || (!wantsDepfile && options.depfile.empty()),
            "a depfile needs -o to name its target");
    if (wantsDepfile && options.depfile.empty())
      options.depfile = std::filesystem::path(options.output).replace_extension(".d");
  }

  Command command;
  CLI::App app;
  std::string group;
  /// The flags that mean nothing to a compiled library.
  std::vector<const CLI::Option *> compileOnly;
  std::vector<const CLI::Option *> trainingOnly, parallelOnly, selfTestOnly;
  std::vector<std::string> modelWords;
  CompileOptions options;
  RunOptions how;
  SelfTestOptions selfTest;
  bool wantsSelfTest = false;
  bool verbose = false;
  bool noLocations = false;
  bool wantsDepfile = false;
};

} // namespace

std::optional<Request> parseFlags(const Arguments &arguments) {
  return Parser(commandOf(arguments.own)).parse(arguments);
}

} // namespace tcc
