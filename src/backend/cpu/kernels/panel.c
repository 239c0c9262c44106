#include "backend/cpu/kernels/panel.h"

size_t panel_bytes(tensor_type type, uint32_t columns, uint32_t width)
{
    if (!type_traits_of(type)->split)
        return type_bytes(type, columns) * width;
    block_coding coding = block_coding_of(type);
    return columns / (uint32_t)coding.values * panel_block_bytes(coding) * width;
}
