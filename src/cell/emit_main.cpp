#include <iostream>

#include "cell/emit.hpp"

int main() { std::cout << recurra::cell::emit_stock_cells(); }
