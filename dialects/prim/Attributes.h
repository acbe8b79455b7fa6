// The attributes that the dialect puts on other ops. Attributes.td describes their values.
#pragma once

#include "Discardable.h"
#include "prim/Prim.h"

#include "mlir/IR/BuiltinOps.h"

namespace tcc::prim {

inline constexpr Discardable<mlir::ModuleOp, TargetAttr> targetAttribute{"prim.target"};
inline constexpr Discardable<mlir::ModuleOp, StageAttr> stageAttribute{"prim.stage"};
inline constexpr Discardable<mlir::ModuleOp, ReplicationAttr> replicationAttribute{
    "prim.replicated"};
inline constexpr DiscardableList<mlir::ModuleOp, SettingAttr> settingsAttribute{"prim.settings"};
/// See Tuning.h.
inline constexpr Discardable<mlir::ModuleOp, TuningAttr> tuningAttribute{"prim.tuning"};
inline constexpr DiscardableList<mlir::ModuleOp, TunableAttr> tunablesAttribute{"prim.tunables"};
/// What the partition weighs memory with; see `chooseSavedValues`.
inline constexpr Discardable<mlir::ModuleOp, mlir::FloatAttr> memoryPriceAttribute{
    "prim.memory_price"};
/// The file was exported without weights, so it cannot say which parameters are one tensor.
inline constexpr Discardable<mlir::ModuleOp, mlir::UnitAttr> untoldTiesAttribute{
    "prim.untold_ties"};
/// The file was imported without gradients: the error that asking for them would give, and where.
inline constexpr Discardable<mlir::ModuleOp, mlir::NameLoc> lostGradientAttribute{
    "prim.lost_gradient"};

inline constexpr Discardable<mlir::func::FuncOp, EntryAttr> entryAttribute{"prim.entry"};
inline constexpr DiscardableList<mlir::func::FuncOp, GuardAttr> guardsAttribute{"prim.guards"};
/// The entry's ranks add their gradients up, where others average them.
inline constexpr Discardable<mlir::func::FuncOp, mlir::UnitAttr> sumsGradientsAttribute{
    "prim.sums_gradients"};

/// On a product with a reciprocal, until composites are decomposed: the whole number that the model
/// divided by. It tells a mean that is written by hand from a scaled sum.
inline constexpr Discardable<MulOp, mlir::IntegerAttr> divisorAttribute{"prim.divisor"};

// Only the report reads these.
inline constexpr DiscardableList<mlir::ModuleOp, mlir::StringAttr> notesAttribute{"prim.notes"};
inline constexpr DiscardableList<mlir::ModuleOp, RecomputedAttr> recomputedAttribute{
    "prim.recomputed"};
inline constexpr DiscardableList<mlir::ModuleOp, Float8LayerAttr> float8LayersAttribute{
    "prim.float8_layers"};
inline constexpr DiscardableList<mlir::func::FuncOp, SavedAttr> savedAttribute{"prim.saved"};

bool hasReached(mlir::ModuleOp program, Stage stage);
/// Does nothing if the program is further already.
void markReached(mlir::ModuleOp program, Stage stage);

/// A decision about the whole program, which the report passes on to the user.
void addNote(mlir::ModuleOp program, const llvm::Twine &text);
/// Adds a word to the value of `flag`. A flag that is not given has none.
void addSetting(mlir::ModuleOp program, llvm::StringRef flag, llvm::StringRef word);

} // namespace tcc::prim
