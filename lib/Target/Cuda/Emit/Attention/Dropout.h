// The weights that dropout keeps. kernel.attention's description fixes which they are.
#pragma once

#include "Block.h"

namespace tcc::emit::attention {

class Dropout {
public:
  /// Reads the random state, if there is one.
  explicit Dropout(Block &block);

  /// Whether each of the warp's weights is kept. Without dropout the entries are null.
  Fragments kept(const Step &step);
  /// What the kept weights are multiplied by.
  double factor() const { return probability == 1 ? 0 : 1 / (1 - probability); }

private:
  /// The 16-bit draws of the square at this query and key, as the warp's scores are laid out.
  Square draw(const Step &step, const Expr &query, const Expr &key);

  Block &block;
  double probability;
  mlir::Value seed, offset;
};

} // namespace tcc::emit::attention
