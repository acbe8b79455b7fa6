// Puts the runtime's own plans and descriptors to the real cuDNN and cuBLASLt, without a device.
//
//   library-judge list MODEL.so [SIZE...]   adds the model's calls of cuDNN to TCC_LIBRARY_LOG
//   library-judge judge DEVICE.json...      answers each line of such a log with a line of verdicts
#include "Cuda/BlasDescriptors.h"
#include "Cuda/DnnPlanner.h"
#include "Cuda/FusedPlan.h"
#include "Cuda/Libraries.h"
#include "Sizes.h"
#include "tcc/Support/Files.h"
#include "tcc/Support/Json.h"

#include <iostream>

using namespace tcc;
using namespace tcc::runtime;

namespace {

template <typename T> void read(Json json, T &into) {
  if constexpr (std::ranges::range<T>) {
    std::vector<Json> elements = json.elements();
    for (size_t index = 0; index < into.size(); ++index)
      read(elements.at(index), into[index]);
  } else if constexpr (std::is_same_v<T, DType>) {
    into = dtypeNamed(json.asString()).value();
  } else {
    into = static_cast<T>(json.asInt());
  }
}

template <typename Problem> Problem problemIn(Json line) {
  Problem problem{};
  problem.forEachField([&](const char *name, auto &field) { read(line[name], field); });
  return problem;
}

/// cuDNN plans for a card from a description of it, in place of a handle.
class Card {
public:
  Card(const Cudnn &dnn, const std::filesystem::path &description)
      : name(description.stem()), dnn(dnn), properties(dnn, CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR),
        planner(dnn, std::bind_front(&Card::nameDevice, this), /*allowsTensorCores=*/true) {
    std::string text(MappedFile(description).bytes());
    arch = static_cast<int>(JsonDocument(text, name).root()["deviceVer"].asInt() / 10);
    properties
        .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, text[0], std::ssize(text))
        .finalize();
  }

  /// The calls that the runtime would make, as JSON.
  std::string plan(const ConvolutionProblem &problem) {
    ByRole<uint64_t> addresses{};
    std::ranges::copy(problem.alignments, addresses.begin());
    std::string calls;
    planner.run(problem, addresses, /*captures=*/false, [&](const DnnPlanner::Call &call) {
      calls += concatenate(calls.empty() ? "" : ", ", "{\"images\": ", call.problem.batch(),
                           ", \"tensor_cores\": ", call.usesTensorCores, "}");
      return CUDNN_STATUS_SUCCESS;
    });
    return calls;
  }

  std::string plan(const FusedProblem &problem) {
    NameDevice naming = std::bind_front(&Card::nameDevice, this);
    return concatenate(
        "{\"tensor_cores\": ", planFused(dnn, naming, arch, problem)->usesTensorCores(), "}");
  }

  const std::string name;

private:
  void nameDevice(DnnDescriptor &descriptor) const {
    if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
      descriptor.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, properties);
    else if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, properties);
  }

  const Cudnn &dnn;
  int arch;
  DnnDescriptor properties;
  DnnPlanner planner;
};

std::string verdict(std::string_view judge, const std::function<std::string()> &calls) {
  try {
    return concatenate(quoteJson(judge), ": {\"calls\": [", calls(), "]}");
  } catch (const Error &error) {
    return concatenate(quoteJson(judge), ": {\"refusal\": ", quoteJson(error.what()), "}");
  }
}

/// A planted fault, which shows that the library can say no: each attribute gets the wrong width.
CublasLt withNarrowedAttributes(CublasLt lt) {
  static auto *set = lt.cublasLtMatmulDescSetAttribute;
  lt.cublasLtMatmulDescSetAttribute = [](auto descriptor, auto attribute, const void *value,
                                         size_t bytes) {
    return set(descriptor, attribute, value, bytes / 2);
  };
  return lt;
}

void judge(std::span<char *> descriptions) {
  CublasLt lt{{loadCublasLt(TCC_BACKEND_CUDA)}};
  Cudnn dnn{{loadCudnn(TCC_BACKEND_CUDA)}};
  std::deque<Card> cards;
  for (const char *description : descriptions)
    cards.emplace_back(dnn, description);
  for (std::string text; std::getline(std::cin, text);) {
    JsonDocument line(text, "the log");
    std::string verdicts;
    if (line.root()["library"].asString() == "cuBLASLt") {
      verdicts = verdict("cuBLASLt", [&] {
        constexpr uint64_t somewhere = abi::workspaceAlignment;
        CublasLt asked = line.root().find("narrow_attributes") ? withNarrowedAttributes(lt) : lt;
        MatmulDescriptors accepted(asked, problemIn<MatmulProblem>(line.root()),
                                   {somewhere, somewhere, somewhere, somewhere});
        return "";
      });
    } else {
      for (Card &card : cards)
        verdicts += (verdicts.empty() ? "" : ", ") + verdict(card.name, [&] {
                      return line.root().find("routine")
                                 ? card.plan(problemIn<FusedProblem>(line.root()))
                                 : card.plan(problemIn<ConvolutionProblem>(line.root()));
                    });
    }
    std::cout << "{" << verdicts << "}\n" << std::flush;
  }
}

void list(const char *model, std::span<char *> numbers) {
  abi::Program program =
      tablesOf(*SharedLibrary({model}).get<const tcc_program *>(abi::libraryProgramSymbol));
  std::vector<int64_t> symbols;
  for (const char *number : numbers)
    symbols.push_back(std::stoll(number));
  require(std::ssize(symbols) == program.symbols.count, "expected ", program.symbols.count,
          " sizes");
  Sizes sizes(program);
  sizes.bind(symbols.data());
  LibraryLog log;
  for (abi::Fused record : program.fusedCalls)
    log.add("cuDNN", FusedProblem::of(record, /*offer=*/0), "listed");
  for (int64_t index = 0; index < program.entries.count; ++index) {
    abi::Entry entry = entryOf(program, index);
    int64_t scratchBytes = sizes(entry.memory.libraryWorkspaceBytes);
    for (abi::Step step : entry.steps)
      if (step.kind == abi::StepKind::Convolution)
        log.add("cuDNN",
                ConvolutionProblem::of(program.convolutions[step.index], sizes, scratchBytes),
                "listed");
  }
}

} // namespace

int main(int count, char **arguments) try {
  std::span words(arguments, count);
  require(count >= 3, "usage: library-judge list MODEL.so [SIZE...] | judge DEVICE.json...");
  if (words[1] == std::string_view("list"))
    list(words[2], words.subspan(3));
  else
    judge(words.subspan(2));
  return 0;
} catch (const std::exception &error) {
  std::cerr << "library-judge: " << error.what() << "\n";
  return 1;
}
