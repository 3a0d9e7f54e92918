#pragma once

#include <string>

namespace recurra::cell {

// The text of src/math/stock_cells.hpp: the programs of stock.hpp as C++, with backward derived from them.
std::string emit_stock_cells();

}  // namespace recurra::cell
