#include "Report.h"

#include "LiveBytes.h"
#include "kernel/AttentionTiling.h"
#include "kernel/Variant.h"
#include "prim/Locations.h"
#include "prim/Notes.h"
#include "tcc/Partition/Recomputed.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"
#include "tcc/Transforms/Float8.h"

#include "llvm/Support/JSON.h"

using llvm::StringRef;

namespace tcc {
namespace {

using plan::Signature;

/// Raised when a key changes its meaning or goes. New keys do not raise it.
constexpr int64_t reportVersion = 1;

llvm::json::Value text(StringRef bytes) {
  return llvm::json::isUTF8(bytes) ? bytes.str() : llvm::json::fixUTF8(bytes);
}

/// The sums over all steps.
struct Totals {
  Expr launches, libraryCalls, copies, kernelBytes, libraryBytes, copyBytes, matmulFlops;
  Expr float8Products, collectives, collectiveBytes;
};

/// Whether a step has work, as 0 or 1: the runtime skips one that has none.
int64_t runs(const Expr &work) { return work.typical() > 0 ? 1 : 0; }

int64_t resultElements(plan::MatmulOp matmul) {
  return product(matmul.getSizes().drop_back()).typical();
}

Expr bytesOfOperands(plan::Step step) {
  Expr bytes;
  for (mlir::Value buffer : step->getOperands())
    bytes = bytes + plan::bytesOf(buffer);
  return bytes;
}

/// The bytes of the whole tensors, which is what the time of a collective grows with.
Expr bytesExchanged(plan::CollectiveOp collective) {
  bool gathers = collective.getKind() == prim::CollectiveKind::AllGather;
  Expr bytes;
  for (mlir::Value buffer : gathers ? collective.getOutputs() : collective.getInputs())
    bytes = bytes + plan::bytesOf(buffer);
  return bytes;
}

class ReportWriter {
public:
  ReportWriter(llvm::raw_ostream &stream, const Signature &signature, const DeviceCode &code)
      : json(stream, /*IndentSize=*/2), signature(signature), code(code),
        kernels(signature.program) {}

  void write(llvm::ArrayRef<Arch> archs) {
    json.object([&] {
      json.attribute("version", reportVersion);
      json.attribute("mode", signature.trains()        ? "train"
                             : signature.hasBackward() ? "grad"
                                                       : "infer");
      json.attributeArray("archs", [&] {
        for (Arch arch : archs)
          json.value(arch.name());
      });
      json.attributeObject("sizes", [&] {
        for (const Signature::Symbol &symbol : signature.symbols)
          json.attribute(symbol.atom->name, Expr::fromAtom(symbol.atom).typical());
      });
      json.attributeObject("input_shapes", [&] {
        for (auto [index, tensor] : llvm::enumerate(signature.tensors))
          if (tensor.port.role == prim::Role::Input && llvm::json::isUTF8(tensor.port.name))
            numbers(signature.qualifiedName(index), tensor.type.getSizes());
      });
      writeTotals();
      writeMemory();
      if (!signature.hasOnePrimary())
        json.attributeArray("entries", [&] { writeEntries(); });
      json.attributeArray("notes", [&] {
        for (mlir::Attribute note : notesOf(program()))
          if (auto words = llvm::dyn_cast<mlir::StringAttr>(note))
            json.value(text(words.getValue()));
      });
      json.attributeArray("fp8_layers", [&] { writeFloat8Layers(); });
      json.attributeArray("saved", [&] { writeSaved(); });
      json.attributeArray("recomputed", [&] { writeRecomputed(); });
      json.attributeArray("kernels", [&] { writeKernels(); });
      json.attributeArray("steps", [&] { writeSteps(); });
    });
  }

private:
  kernel::FuncOp kernelOf(plan::LaunchOp launch) {
    return kernels.lookup<kernel::FuncOp>(launch.getKernel());
  }

  void number(StringRef key, const Expr &value) { json.attribute(key, value.typical()); }

  /// On one line, since these are short and many.
  void numbers(StringRef key, ShapeRef values) {
    json.attributeBegin(key);
    json.rawValue(
        toString(llvm::map_to_vector(values, [](const Expr &e) -> Expr { return e.typical(); })));
    json.attributeEnd();
  }

  void add(Totals &totals, plan::Step step) {
    if (auto launch = llvm::dyn_cast<plan::LaunchOp>(*step)) {
      kernel::FuncOp kernel = kernelOf(launch);
      kernel::AttentionOp attention = kernel.getAttention();
      Expr &count = attention ? totals.libraryCalls : totals.launches;
      Expr &bytes = attention ? totals.libraryBytes : totals.kernelBytes;
      count = count + runs(kernel.getNumBlocks());
      bytes = bytes + kernel.getBytes() * runs(kernel.getNumBlocks());
      totals.matmulFlops = totals.matmulFlops + (attention ? attention.getFlops() : 0);
    } else if (auto matmul = llvm::dyn_cast<plan::MatmulOp>(*step)) {
      totals.libraryCalls =
          totals.libraryCalls + matmul.getNumCalls() * runs(resultElements(matmul));
      totals.libraryBytes = totals.libraryBytes + matmul.getBytes() * runs(resultElements(matmul));
      totals.matmulFlops = totals.matmulFlops + matmul.getFlops();
    } else if (auto scaled = llvm::dyn_cast<plan::ScaledMatmulOp>(*step)) {
      int64_t calls = runs(scaled.getFlops());
      totals.libraryCalls = totals.libraryCalls + calls;
      totals.libraryBytes = totals.libraryBytes + bytesOfOperands(step) * calls;
      totals.matmulFlops = totals.matmulFlops + scaled.getFlops();
      totals.float8Products = totals.float8Products + calls;
    } else if (auto collective = llvm::dyn_cast<plan::CollectiveOp>(*step)) {
      totals.collectives = totals.collectives + 1;
      totals.collectiveBytes = totals.collectiveBytes + bytesExchanged(collective);
    } else if (auto convolution = llvm::dyn_cast<plan::ConvolutionOp>(*step)) {
      int64_t calls = runs(convolution.getFlops());
      totals.libraryCalls = totals.libraryCalls + calls;
      totals.libraryBytes = totals.libraryBytes + convolution.getBytes() * calls;
      totals.matmulFlops = totals.matmulFlops + convolution.getFlops();
    } else if (llvm::isa<plan::CustomOp>(*step)) {
      totals.libraryCalls = totals.libraryCalls + 1;
      totals.libraryBytes = totals.libraryBytes + bytesOfOperands(step);
    } else if (llvm::isa<plan::CopyOp>(*step)) {
      Expr bytes = plan::bytesOf(step.getWrites().front());
      totals.copies = totals.copies + runs(bytes);
      totals.copyBytes = totals.copyBytes + 2 * bytes;
    }
  }

  void writeTotals() {
    Totals totals;
    for (Signature::Entry entry : signature.entries)
      for (plan::Step step : entry.function.getOps<plan::Step>())
        add(totals, step);
    int64_t spillBytes = 0;
    for (const auto &kernel : code.resources)
      spillBytes += kernel.getValue().spillBytes;

    number("launches", totals.launches);
    number("library_calls", totals.libraryCalls);
    number("copies", totals.copies);
    json.attribute("distinct_kernels", llvm::range_size(program().getOps<kernel::FuncOp>()));
    json.attribute("spill_bytes", spillBytes);
    number("kernel_bytes", totals.kernelBytes);
    number("library_bytes", totals.libraryBytes);
    number("copy_bytes", totals.copyBytes);
    number("matmul_flops", totals.matmulFlops);
    number("fp8_matmuls", totals.float8Products);
    number("collectives", totals.collectives);
    number("collective_bytes", totals.collectiveBytes);
  }

  /// The totals are over all entries, but a call runs one.
  void writeEntries() {
    for (Signature::Entry entry : signature.entries)
      json.object([&] {
        Totals totals;
        for (plan::Step step : entry.function.getOps<plan::Step>())
          add(totals, step);
        json.attribute("name", text(entry.name()));
        json.attribute("kind", stringifyEntryKind(entry.kind));
        json.attribute("primary", text(signature.entries[entry.primary].name()));
        number("launches", totals.launches);
        number("library_calls", totals.libraryCalls);
        number("kernel_bytes", totals.kernelBytes);
        number("library_bytes", totals.libraryBytes);
        number("matmul_flops", totals.matmulFlops);
        number("workspace_bytes", entry.memory.getWorkspace());
        number("saved_bytes", entry.memory.getSaved());
      });
  }

  void writeFloat8Layers() {
    for (const Float8Decision &decision : float8DecisionsOf(program()))
      json.object([&] {
        json.attribute("name", text(decision.layer));
        json.attribute("converted", decision.isConverted);
        json.attribute("reason", text(decision.reason));
      });
  }

  /// A training step keeps its saved values among the temporaries.
  llvm::SmallVector<prim::SavedDescription> savedWithinStep() const {
    prim::Entries steps = prim::entriesOfKind(program(), prim::EntryKind::Step);
    return steps.empty() ? llvm::SmallVector<prim::SavedDescription>()
                         : prim::savedWithin(steps.front());
  }

  void writeMemory() {
    llvm::MapVector<StringRef, Expr> parts = signature.memoryParts();
    Expr saved = parts.lookup("saved");
    for (const prim::SavedDescription &value : savedWithinStep())
      saved = saved + value.type.getNumBytes();
    Expr peak;
    for (const auto &[category, bytes] : parts)
      peak = peak + bytes;
    number("saved_bytes", saved);
    number("peak_bytes", peak);
    int64_t largest = peak.range().max;
    json.attribute("largest_peak_bytes",
                   largest == Interval::unbounded ? llvm::json::Value(nullptr) : largest);
    json.attributeObject("memory", [&] {
      for (const auto &[category, bytes] : parts)
        number(category, bytes);
    });
  }

  void writeSource(mlir::Location location) {
    json.attributeArray("source", [&] {
      for (mlir::FileLineColLoc line : sourceLines(location))
        json.value(text(concatenate(line.getFilename().str(), ":", line.getLine())));
    });
    json.attributeArray("modules", [&] {
      for (StringRef module : modulePaths(location))
        json.value(text(module));
    });
  }

  void writeSaved(StringRef name, const prim::SavedDescription &saved) {
    json.object([&] {
      json.attribute("name", text(name));
      json.attribute("dtype", StringRef(nameOf(saved.type.getDtype())));
      numbers("shape", saved.type.getSizes());
      number("bytes", saved.type.getNumBytes());
      json.attribute("reason", text(saved.reason));
      writeSource(saved.location);
    });
  }

  void writeSaved() {
    for (mlir::func::FuncOp entry : prim::primaryEntriesOf(program())) {
      std::string prefix = signature.hasOnePrimary() ? "" : entry.getName().str() + ".";
      for (auto saved : entry.getOps<plan::SavedOp>())
        writeSaved(prefix + saved.getLabel().str(),
                   {saved.getType(), saved.getReason().value_or("").str(), saved.getLoc()});
      for (auto [index, saved] : llvm::enumerate(prim::savedWithin(entry)))
        writeSaved(concatenate(prefix, "saved", index), saved);
    }
  }

  void writeRecomputed() {
    for (const Recomputed &line : recomputedIn(program()))
      json.object([&] {
        json.attribute("ops", text(line.ops));
        json.attribute("bytes", line.bytes);
        json.attribute("reason", line.isCostly
                                     ? "saving it would pass the memory budget"
                                     : "it fuses into backward, which costs less than saving it");
        json.attributeArray("source", [&] {
          if (!line.source.empty())
            json.value(text(line.source));
        });
      });
  }

  void writeSteps() {
    std::vector<int64_t> live = liveBytesOfSteps(signature);
    size_t index = 0;
    for (Signature::Entry entry : signature.entries)
      for (plan::Step step : entry.function.getOps<plan::Step>())
        json.object([&] {
          writeStep(entry.function.getName(), step);
          json.attribute("live_bytes", live[index++]);
        });
  }

  void describeKernel(kernel::FuncOp kernel) {
    json.attribute("kind", kernel.getKindName());
    json.attribute("kernel", kernel.getSymName());
    number("bytes", kernel.getBytes());
    if (kernel::AttentionOp attention = kernel.getAttention()) {
      json.attribute("part", stringifyAttentionPart(attention.getPart()));
      number("flops", attention.getFlops());
    }
    json.attribute("registers", code.resources.lookup(kernel.getSymName()).registers);
  }

  void writeKernels() {
    for (auto kernel : program().getOps<kernel::FuncOp>())
      json.object([&] {
        describeKernel(kernel);
        KernelResources resources = code.resources.lookup(kernel.getSymName());
        json.attribute("spill_bytes", resources.spillBytes);
        json.attribute("shared_bytes", resources.sharedBytes + kernel::dynamicSharedBytes(kernel));
        number("blocks", kernel::inProgramSizes(kernel, kernel.getNumBlocks()));
        if (std::optional<kernel::Variant> variant = kernel::Variant::of(kernel))
          json.attribute("variant_of", variant->general.getValue());
        json.attribute("threads", kernel.getNumThreads());
      });
  }

  /// It has the keys of any other product.
  void describeProduct(plan::ScaledMatmulOp matmul) {
    json.attribute("kind", "matmul");
    number("bytes", bytesOfOperands(matmul));
    number("flops", matmul.getFlops());
    json.attribute("dtype", StringRef(nameOf(matmul.getLhs().getType().getDtype())));
    json.attribute("rhs_dtype", StringRef(nameOf(matmul.getRhs().getType().getDtype())));
    number("batch", 1);
    for (auto [key, size] : llvm::zip_equal(std::array{"m", "n", "k"}, matmul.getSizes()))
      number(key, size);
    for (const char *key : {"bias", "accumulates", "gelu", "bias_gradient", "padded"})
      json.attribute(key, false);
    number("calls", 1);
  }

  void writeStep(StringRef entry, plan::Step step) {
    json.attribute("entry", entry);
    if (auto launch = llvm::dyn_cast<plan::LaunchOp>(*step)) {
      describeKernel(kernelOf(launch));
      json.attributeArray("notes", [&] {
        if (mlir::ArrayAttr notes = launch.getNotesAttr())
          for (StringRef note : notes.getAsValueRange<mlir::StringAttr>())
            json.value(text(note));
      });
    } else if (auto matmul = llvm::dyn_cast<plan::MatmulOp>(*step)) {
      json.attribute("kind", "matmul");
      number("bytes", matmul.getBytes());
      number("flops", matmul.getFlops());
      json.attribute("dtype", StringRef(nameOf(matmul.getLhs().getType().getDtype())));
      for (auto [key, size] : llvm::zip(std::array{"batch", "m", "n", "k"}, matmul.getSizes()))
        number(key, size);
      json.attribute("bias", static_cast<bool>(matmul.getBias()));
      json.attribute("accumulates", matmul.getAccumulates() || matmul.getSum());
      json.attribute("gelu", matmul.getGelu());
      json.attribute("bias_gradient", static_cast<bool>(matmul.getFactorSum()));
      json.attribute("padded", matmul.getResultStride().has_value());
      json.attribute("calls", matmul.getNumCalls());
    } else if (auto convolution = llvm::dyn_cast<plan::ConvolutionOp>(*step)) {
      json.attribute("kind", "convolution");
      number("bytes", convolution.getBytes());
      number("flops", convolution.getFlops());
      json.attribute("dtype", StringRef(nameOf(convolution.getFirst().getType().getDtype())));
      json.attribute("yields", prim::stringifyConvolutionRole(convolution.getYields()));
      numbers("input", convolution.getInputSizes());
      numbers("weight", convolution.getWeightSizes());
      numbers("output", convolution.getOutputSizes());
      json.attribute("channels_last", convolution.getChannelsLast());
    } else if (auto scaled = llvm::dyn_cast<plan::ScaledMatmulOp>(*step)) {
      describeProduct(scaled);
    } else if (auto collective = llvm::dyn_cast<plan::CollectiveOp>(*step)) {
      json.attribute("kind", "collective");
      number("bytes", bytesExchanged(collective));
      json.attribute("op", prim::stringifyCollectiveKind(collective.getKind()));
      json.attribute("tensors", collective.getNumWrites());
    } else if (auto wait = llvm::dyn_cast<plan::WaitOp>(*step)) {
      json.attribute("kind", "wait");
      number("bytes", 0);
      json.attribute("pending", wait.getPending());
    } else if (auto custom = llvm::dyn_cast<plan::CustomOp>(*step)) {
      json.attribute("kind", "custom");
      number("bytes", bytesOfOperands(step));
      json.attribute("op", text(custom.getCallee()));
    } else if (llvm::isa<plan::LoopOp, plan::RepeatOp>(*step)) {
      json.attribute("kind", llvm::isa<plan::LoopOp>(*step) ? "while" : "repeat");
      number("bytes", 0);
    } else {
      json.attribute("kind", "copy");
      number("bytes", 2 * plan::bytesOf(step.getWrites().front()));
    }
    writeSource(step.getLoc());
  }

  mlir::ModuleOp program() const { return signature.program; }

  llvm::json::OStream json;
  const Signature &signature;
  const DeviceCode &code;
  mlir::SymbolTable kernels;
};

} // namespace

std::string writeReport(const Signature &signature, const DeviceCode &code,
                        llvm::ArrayRef<Arch> archs) {
  std::string report;
  llvm::raw_string_ostream stream(report);
  ReportWriter(stream, signature, code).write(archs);
  return report + "\n";
}

} // namespace tcc
