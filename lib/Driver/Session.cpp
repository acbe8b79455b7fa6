#include "Session.h"

#include "Messages.h"
#include "prim/Locations.h"
#include "tcc/Driver/Registration.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Support/Error.h"

#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace tcc {
namespace {

class AfterEachPass : public PassInstrumentation {
public:
  explicit AfterEachPass(std::function<void(StringRef)> notify) : notify(std::move(notify)) {}

  void runAfterPass(Pass *pass, Operation *op) override {
    if (isa<ModuleOp>(op) && !pass->getArgument().empty())
      notify(pass->getArgument());
  }

private:
  std::function<void(StringRef)> notify;
};

const char *nameOf(DiagnosticSeverity severity) {
  if (severity == DiagnosticSeverity::Error)
    return "error";
  return severity == DiagnosticSeverity::Warning ? "warning" : "note";
}

} // namespace

Session::Session(const CompileOptions &options, std::ostream &messages)
    : subject(options.models.size() == 1 ? options.firstModel().string() : "tcc"), options(options),
      messages(messages), threads(llvm::hardware_concurrency(options.threads)),
      mlirContext(MLIRContext::Threading::DISABLED) {
  DialectRegistry registry;
  registerDialects(registry);
  mlirContext.appendDialectRegistry(registry);
  if (threads.getMaxConcurrency() > 1)
    mlirContext.setThreadPool(threads);
  mlirContext.printOpOnDiagnostic(false);
  mlirContext.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    report(diagnostic);
    for (const Diagnostic &note : diagnostic.getNotes())
      report(note);
  });
  if (options.useMlirFlags)
    applyDefaultTimingManagerCLOptions(timing);
  total = timing.getRootScope();
}

void Session::report(const Diagnostic &diagnostic) {
  std::string where = subject;
  if (auto lines = sourceLines(diagnostic.getLocation()); !lines.empty()) {
    where = lines.front().getFilename().str();
    if (lines.front().getLine() != 0)
      where += concatenate(":", lines.front().getLine());
  }
  // MLIR words a broken invariant of an op in this way. Only text can bring one from outside.
  static const llvm::Regex ofVerifier(
      "^'[a-z]+[.][a-z_.]+' op |^operand #[0-9]+ does not dominate");
  if (!hasEnding(options.firstModel(), ".mlir") && ofVerifier.match(diagnostic.str())) {
    brokenInvariant = brokenInvariant.empty() ? where + ": " + diagnostic.str() : brokenInvariant;
    return;
  }
  // An object for two targets goes through the passes twice.
  if (diagnostic.getSeverity() == DiagnosticSeverity::Warning && options.forCpu &&
      !warnings.insert(where + diagnostic.str()).second)
    return;
  if (brokenInvariant.empty())
    printMessage(messages, where, nameOf(diagnostic.getSeverity()), diagnostic.str());
}

void Session::giveUp() const {
  if (!brokenInvariant.empty())
    throw std::logic_error(brokenInvariant);
  throw AlreadyReported();
}

void Session::finishStage(StringRef name) {
  auto now = std::chrono::steady_clock::now();
  name.consume_front("tcc-");
  if (options.onStage)
    options.onStage(name, std::chrono::duration<double>(now - stageStart).count());
  stageStart = now;
}

void Session::stage(StringRef name, function_ref<void()> work) {
  TimingScope scope = total.nest(name);
  work();
  finishStage(name);
}

void Session::runPasses(ModuleOp module, function_ref<void(PassManager &)> populate,
                        StringRef name) {
  PassManager passes(&mlirContext);
  if (options.useMlirFlags && failed(applyPassManagerCLOptions(passes)))
    throw AlreadyReported();
  passes.enableTiming(total);
  if (name.empty())
    passes.addInstrumentation(
        std::make_unique<AfterEachPass>([this](StringRef pass) { finishStage(pass); }));
  populate(passes);
  if (failed(passes.run(module)))
    giveUp();
  if (!name.empty())
    finishStage(name);
}

} // namespace tcc
