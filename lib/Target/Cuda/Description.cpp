// Every figure of a GPU that the compiler uses. They are NVIDIA's published ones, rounded; tcc has
// timed none.
#include "Description.h"

#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"

#include <array>

using namespace mlir;

namespace tcc {
namespace {

constexpr int64_t kibi = 1024, mebi = kibi * kibi;

struct ArchFigures {
  int number;
  /// See Arch::ptxArch.
  int ptx;
  int64_t sharedBytesPerBlock;
  /// Only on Hopper is cuBLASLt's GELU expected to be faster than a kernel.
  bool fusesGelu = false;
};

constexpr std::array<ArchFigures, 11> archTable = {{
    {80, 80, 163 * kibi},
    {86, 86, 99 * kibi},
    {87, 86, 163 * kibi},
    {88, 86, 99 * kibi},
    {89, 89, 99 * kibi},
    {90, 90, 227 * kibi, /*fusesGelu=*/true},
    {100, 90, 227 * kibi},
    {103, 90, 227 * kibi},
    {110, 90, 227 * kibi},
    {120, 90, 99 * kibi},
    {121, 90, 99 * kibi},
}};

const ArchFigures &figuresOf(Arch arch) {
  const auto *row =
      llvm::find_if(archTable, [&](const ArchFigures &f) { return f.number == arch.number; });
  require(row != archTable.end(), arch.name(), " is not a supported architecture");
  return *row;
}

} // namespace

Arch Arch::parse(std::string_view name) {
  constexpr int firstWithSpecificCode = 90;
  std::string choices;
  for (const ArchFigures &row : archTable) {
    for (Arch arch : {Arch{row.number}, Arch{row.number, row.number >= firstWithSpecificCode}})
      if (arch.name() == name)
        return arch;
    choices += (choices.empty() ? "" : ", ") + Arch{row.number}.name();
  }
  fail("'", name, "' is not a supported architecture; choose from ", choices, " and cpu");
}

std::string Arch::name() const { return concatenate("sm_", number, specific ? "a" : ""); }

bool Arch::runsOn(int device) const { return abi::cubinRunsOn(number, specific, device); }

Arch Arch::ptxArch() const { return {figuresOf(*this).ptx}; }

std::vector<Arch> defaultArchs(bool needsFloat8) { return {{needsFloat8 ? 89 : 80}, {90}}; }

prim::TargetAttr cuda::describe(MLIRContext *context, ArrayRef<std::string> names) {
  std::set<Arch> archs;
  for (const std::string &name : names)
    archs.insert(Arch::parse(name));
  auto sortedNames = llvm::map_to_vector(
      archs, [&](Arch arch) -> Attribute { return StringAttr::get(context, arch.name()); });

  // An object also runs on every later GPU, from its PTX, so their limits count too.
  int64_t sharedBytesPerBlock = std::numeric_limits<int64_t>::max();
  for (const ArchFigures &row : archTable)
    if (archs.empty() || row.number >= archs.begin()->ptxArch().number)
      sharedBytesPerBlock = std::min(sharedBytesPerBlock, row.sharedBytesPerBlock);
  // The default architectures start at sm_89 for a program that needs float8.
  bool hasFloat8 = llvm::all_of(archs, std::mem_fn(&Arch::hasFloat8));
  bool fusesGelu =
      !archs.empty() && llvm::all_of(archs, [](Arch arch) { return figuresOf(arch).fusesGelu; });

  // An architecture's cards differ more among themselves than from the next one's, so all get the
  // same counts and rates, and with them the same order in every sum. The counts are an A100's, the
  // smaller of the two that large models run on, and the rates an H100's, on which memory traffic
  // weighs most.
  return prim::TargetAttr::get(
      context, targetName, ArrayAttr::get(context, sortedNames),
      /*cores=*/108,
      /*threads_per_core=*/1024, // What the registers hold, at 64 for each.
      /*vector_bytes=*/16,
      /*registers_per_core=*/64 * kibi,
      /*registers_per_thread=*/255,
      /*shared_bytes_per_core=*/164 * kibi, sharedBytesPerBlock,
      /*cache_bytes=*/40 * mebi,
      /*gigabytes_per_second=*/3000,
      /*bytes_in_flight_per_core=*/32 * kibi, // A core's bandwidth times about a microsecond.
      /*float8_gigaflops=*/1'800'000,
      /*half_gigaflops=*/900'000,
      /*single_gigaflops=*/60'000,
      /*launch_nanoseconds=*/3000,
      /*matmul_workspace_bytes=*/32 * mebi, // What cuBLASLt's manual recommends for Hopper.
      hasFloat8, fusesGelu);
}

std::set<Arch> cuda::archsOf(prim::TargetAttr description) {
  std::set<Arch> archs;
  for (StringRef name : description.getArchs().getAsValueRange<StringAttr>())
    archs.insert(Arch::parse(name));
  return archs;
}

void cuda::verify(prim::TargetAttr description) {
  prim::TargetAttr usual = describe(description.getContext(), {});
  auto requireAtMost = [](StringRef figure, int64_t value, int64_t most, const std::string &owner) {
    require(value <= most, "the target's ", figure.str(), " is ", value, ", but ", owner, " has ",
            most);
  };
  requireAtMost("vector_bytes", description.getVectorBytes(), usual.getVectorBytes(), "a GPU");
  requireAtMost("registers_per_thread", description.getRegistersPerThread(),
                usual.getRegistersPerThread(), "a GPU");
  std::set<Arch> archs = archsOf(description);
  if (archs.empty())
    requireAtMost("shared_bytes_per_block", description.getSharedBytesPerBlock(),
                  usual.getSharedBytesPerBlock(), "the weakest GPU");
  for (Arch arch : archs) {
    requireAtMost("shared_bytes_per_block", description.getSharedBytesPerBlock(),
                  figuresOf(arch).sharedBytesPerBlock, arch.name());
    require(!description.getFloat8Matmul() || arch.hasFloat8(),
            "the target has float8_matmul, but ", arch.name(), " lacks it");
  }
}

} // namespace tcc
