#pragma once

#include "Hooks.h"

/// The arithmetic of the tensor cores, for a whole warp at once.
///
/// A fragment of 16-bit elements is a tile of 8 by 8: lane 4r + c holds columns 2c and 2c + 1 of
/// row r, the first in its lower half. So in memory a fragment is that tile in row-major order.
namespace tcc::sim {

void transposeTile(const Fragment &source, Fragment &destination);

/// D = A B + C. Products are exact, and are added in f32 in the order of k.
void multiplyTiles(const MatrixStep &step, Fragment *fragments);

} // namespace tcc::sim
